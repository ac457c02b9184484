import asyncio

import pytest
from scrapy.settings import Settings

from crawler import Skip
from crawler.errors import ConfigError, FleetError
from spiders import documents
from spiders.documents import read_pdf
from spiders.pages import Pages
from tests.spiders.pdfs import ENCRYPTION, PICTURE, pdf, words
from tests.support.site import Answer

TIDES = pdf(words("High water"), PICTURE, words("Café £4"), title="Marées")


async def test_a_pdf_gives_its_title_and_the_text_of_every_page():
    at_the_limits = Settings({"FLEET_PDF_MAX_PAGES": 3, "FLEET_PDF_MAX_BYTES": len(TIDES)})
    assert await read_pdf(TIDES, at_the_limits) == ("Marées", "High water\nCafé £4")
    assert await read_pdf(pdf(words("One"), words("Two")), Settings()) == ("One", "One\nTwo")


@pytest.mark.parametrize(
    ("body", "settings", "reason"),
    [
        (pdf(words("secret"), trailer=ENCRYPTION), {}, "pdf_encrypted"),
        (TIDES[:60], {}, "pdf_broken"),
        (b"", {}, "pdf_broken"),
        (pdf(PICTURE), {}, "pdf_scanned"),
        (TIDES, {"FLEET_PDF_MAX_BYTES": len(TIDES) - 1}, "pdf_too_large"),
        (TIDES, {"FLEET_PDF_MAX_PAGES": 2}, "pdf_too_many_pages"),
    ],
    ids=range(6),
)
async def test_a_pdf_that_cannot_be_read_is_a_named_skip(body, settings, reason):
    with pytest.raises(Skip) as raised:
        await read_pdf(body, Settings(settings))
    assert raised.value.reason == reason


async def test_a_slow_pdf_is_ended_while_the_event_loop_goes_on():
    slow = pdf(*[b"q Q " * 1_000_000] * 200)
    reading = asyncio.create_task(read_pdf(slow, Settings({"FLEET_PDF_TIMEOUT": 0.5})))
    turns = 0
    while not reading.done():
        await asyncio.wait([reading], timeout=0.01)
        turns += 1
    assert reading.exception().reason == "pdf_too_slow"
    assert turns > 2


async def test_a_reader_that_cannot_start_fails_the_job_instead_of_skipping_it(
    monkeypatch, tmp_path
):
    (tmp_path / "pypdfium2.py").write_text("raise ImportError('libpdfium is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(FleetError, match="libpdfium is missing"):
        await read_pdf(TIDES, Settings())


def test_the_missing_extra_is_named_before_the_crawl(monkeypatch):
    monkeypatch.setattr(documents, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"scrapy-fleet\[pdf\]"):
        Pages().run_arguments({"documents": "1"})


def test_a_crawl_stores_pdfs_whatever_type_they_are_served_as(project, site):
    served = {"/a.PDF": "application/pdf", "/get": "application/octet-stream", "/b": "text/html"}
    for path, kind in served.items():
        site.script(path, Answer(body=TIDES, headers={"Content-Type": kind}))
    site.script("/scan.pdf", Answer(body=pdf(PICTURE), headers={"Content-Type": "application/pdf"}))
    links = [*served, "/scan.pdf", "/c.zip"]
    site.script("/", Answer(body="".join(f'<a href="{link}">x</a>' for link in links)))
    project.crawl("pages", url=site.url(), follow=1, documents=1)

    records = {record["url"]: record for record in project.records("pages")}
    assert records.keys() == {site.url(path) for path in ("/", *served)}
    for path in served:
        assert records[site.url(path)]["title"] == "Marées"
        assert records[site.url(path)]["text"] == "High water\nCafé £4"
    assert "pdf_scanned" in project.run("why", "pages", site.url("/scan.pdf")).stdout
    assert not site.hits("/c.zip")
