"""Evidence that real workers keep, and ``fleet reparse``."""

import base64
import gzip
import re
import subprocess
import sys

import pytest

from crawler.evidence.warc import read_warc
from tests.projects import project_file
from tests.support.databases import default_store, stored
from tests.support.site import Answer

SPIDER = project_file("evidence/titles")


@pytest.fixture
def fleet(fleet, site):
    """Pages 0 and 1 are in the old markup, 2 and 3 in the new, 4 is down and 5 meets a bug."""
    fleet.write_spider(
        SPIDER.replace("SELECTOR", "title"),
        FLEET_STORE="sqlite:///",
        RETRY_TIMES=0,
    )
    echo = "<a href='/in?token=sesame-link'>sesame-header</a>"
    for number, answer in enumerate(
        [
            Answer(body="<title>Same</title><h1>Same</h1>"),
            Answer(body="<title>Site name</title><h1>Better</h1>"),
            Answer(body=f"<h1>Two</h1>{echo}", headers={"Set-Cookie": "id=sesame-set"}),
            Answer(body=gzip.compress(b"<h1>Three</h1>"), headers={"Content-Encoding": "gzip"}),
            Answer(500, "<title>Oops</title><h1>Oops</h1>"),
            Answer(body="<h1>Five</h1>"),
        ]
    ):
        site.script(f"/page/{number}?api_key=sesame-query", answer)
    return fleet


def fix_selector(fleet):
    fleet.write_spider(SPIDER.replace("SELECTOR", "h1"))


def titles(fleet):
    return {row["id"]: row["title"] for row in stored(default_store(fleet), "titles")}


def files_of(fleet):
    return sorted((fleet.directory / "data" / "evidence").rglob("*.warc.gz"))


def test_failures_are_kept_without_secrets_and_pointed_to(fleet, site):
    fleet.crawl()
    files = files_of(fleet)
    kept = [each for file in files for each in read_warc(file.read_bytes(), file.name)]
    assert sorted(re.search(r"page/(\d+)", each.url)[1] for each in kept) == list("2345")
    contents = [gzip.decompress(file.read_bytes()) for file in files]
    contents += [base64.b64decode(each.context["meta"]) for each in kept]
    assert b"sesame" not in b"".join(contents)
    warcio = [sys.executable, "-m", "warcio.cli"]
    assert subprocess.run([*warcio, "check", *files]).returncode == 0

    for command, page, text in ((["why"], 3, b"<h1>Three"), (["dead", "show"], 4, b"<h1>Oops")):
        shown = fleet.run(*command, "titles", site.url(f"/page/{page}?api_key=sesame-query"))
        file, offset = re.search(r"(/\S+\.warc\.gz)#(\d+)", shown.stdout).groups()
        assert text in subprocess.check_output([*warcio, "extract", "--payload", file, offset])


def test_reparse_recovers_the_quarantine_with_no_request_and_no_redis(fleet, site, redis_server):
    fleet.crawl("-a", "section=world", FLEET_EVIDENCE="all")
    redis_server.kill()
    requests, items = len(site.requests), len(fleet.items())
    database = fleet.directory / "data" / "records.db"
    before = database.read_bytes()
    fix_selector(fleet)

    *foreseen, totals = fleet.json_lines("reparse", "titles", "--dry-run")
    assert (database.read_bytes(), len(fleet.items())) == (before, items)
    assert [(e["outcome"], e["detail"]) for e in foreseen if "/1?" in e["url"]] == [
        ("changed", "title")
    ]
    expected = {"new": 3, "changed": 1, "unchanged": 1, "recovered": 2, "quarantined": 0}
    assert totals.items() >= expected.items()

    assert fleet.json_lines("reparse", "titles")[-1] == totals | {"dry_run": False}
    assert len(fleet.items()) == items + 5
    rows = {row["id"]: row for row in stored(default_store(fleet), "titles")}
    assert {key: row["title"] for key, row in rows.items()} == {
        "0": "Same",
        "1": "Better",
        "2": "Two",
        "3": "Three",
        "5": "Five",
    }
    assert {row["section"] for row in rows.values()} == {"world"}
    assert {row["body"] for row in rows.values()} == {"Text."}, "from_crawler's work was wiped"
    assert rows["2"]["source_url"] == site.url("/page/2?api_key=sesame-query")
    assert rows["1"]["source_url"] == site.url("/page/1?api_key=sesame-query")
    assert b'"h1"' not in database.read_bytes(), "a callback's notes were written"

    files_of(fleet)[0].with_name("999999.000000-00000000.warc.gz").write_bytes(b"rubbish")
    again = fleet.run("reparse", "titles")
    assert "0 new, 0 changed, 5 unchanged" in again.stdout
    assert "0 recovered, 0 left" in again.stdout and "damaged" in again.stdout
    assert len(site.requests) == requests


def test_evidence_on_s3_serves_reparse(fleet, minio):
    fleet.settings |= minio.settings | {"FLEET_EVIDENCE_STORE": "s3://evidence/crawl"}
    fleet.crawl()
    assert files_of(fleet) == []
    *unfixed, totals = fleet.json_lines("reparse", "titles")
    assert sorted(event["outcome"] for event in unfixed) == ["failed", "invalid", "invalid"]
    assert (totals["recovered"], totals["quarantined"]) == (0, 2)
    fix_selector(fleet)
    assert fleet.json_lines("reparse", "titles")[-1]["recovered"] == 2
    assert titles(fleet)["3"] == "Three"


def test_a_crawl_goes_on_while_the_evidence_store_is_unusable(fleet, site, minio):
    worker = fleet.crawl(FLEET_EVIDENCE_STORE="s3://no-such-bucket", **minio.settings)
    assert worker.log.count("Cannot keep evidence in s3://no-such-bucket/titles") == 1
    assert worker.stat("fleet/evidence/lost") == 4 and worker.stat("fleet/stored") == 2
    assert "not kept" in fleet.run("why", "titles", site.url("/page/4?api_key=sesame-query")).stdout


def test_a_worker_deletes_expired_evidence_even_when_it_keeps_none(fleet):
    expired = fleet.write("data/evidence/titles/2001-01-01/000000.000000-00000000.warc.gz", "")
    fleet.crawl(FLEET_EVIDENCE="off")
    assert files_of(fleet) == [] and not expired.parent.exists()


def test_bad_settings_and_arguments_are_explained(fleet):
    sample = fleet.start_worker(FLEET_EVIDENCE_SAMPLE=5)
    unknown = fleet.start("reparse", "tiles")
    storeless = fleet.start("reparse", "titles", FLEET_STORE="")
    for process, complaint in (
        (sample, "0.05 means 5%"),
        (unknown, "no spider 'tiles'"),
        (storeless, "and FLEET_STORE"),
    ):
        assert process.wait() == 2, process.log
        assert complaint in process.log and "Traceback" not in process.log
