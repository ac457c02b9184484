from pathlib import Path

import pytest
import yaml

from benchmarks.markdown import score
from crawler.stores import Record
from crawler.stores.markdown_folder import MarkdownFolder, file_name
from spiders.extract.markdown import markdown_of
from tests.spiders.helpers import SHARED, needs_saved_pages
from tests.support.site import Answer

PAGES = Path(__file__).with_name("pages")
URL = "https://site.invalid/notes/index"


@pytest.mark.parametrize("kind", ["documentation", "product", "listing", "article"])
def test_a_page_keeps_its_structure_and_loses_its_furniture(kind):
    markdown = markdown_of((PAGES / f"{kind}.html").read_text(), URL)
    assert markdown + "\n" == (PAGES / f"{kind}.md").read_text()
    assert "FURNITURE" not in markdown


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        ("", ""),
        ("<frameset></frameset>", ""),
        ("just words", "just words"),
        ("<div>" * 3000 + "deep", "deep"),
        ('<a href="http://[">a</a> <a href="javascript:go()">b</a>', "[a](http://[) b"),
        ('<base href="http://["><p>a</p>', "a"),
        ('<div class="menu"><h2>Lunch</h2><p>Soup, £4</p></div>', "## Lunch\n\nSoup, £4"),
        ('<div class="modal"><main>a</main></div>', "a"),
        ("<main></main><p>outside</p>", "outside"),
        ("<header><h1>Title</h1></header><p>a</p>", "# Title\n\na"),
        ("<p>a\ud800\0\x01</p>", "a"),
    ],
    ids=range(11),
)
def test_an_odd_page_still_gives_its_content(html, markdown):
    assert markdown_of(html, URL) == markdown


@needs_saved_pages
def test_the_markdown_of_saved_articles_is_their_body():
    assert score(SHARED / "news", markdown_of).f1 >= 0.95


def record(key, data='{"markdown": "a"}'):
    return Record(key, "page", data, "", "page-v1", key, "http", None, "2024", "2024")


def test_no_key_names_a_file_outside_the_folder_or_another_keys_file(tmp_path):
    keys = ["../../x", "/etc/x", "..", ".", "", "a\\..\\b", "a\0b", "-rf", "é" * 400, "é" * 399]
    keys += [f"http://a.invalid/{path}" for path in ("%2e%2e/x", "A", "a", "a/", "a?", "CON")]
    folder = MarkdownFolder(tmp_path / "in" / "here")
    folder.add(map(record, keys))
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {(file.parent, file.suffix) for file in files} == {(folder.path, ".md")}
    assert len({file.name.lower() for file in files}) == len(keys)
    assert all(file.name[0].isalnum() for file in files)


def test_a_link_in_the_folder_is_replaced_and_not_followed(tmp_path):
    (outside := tmp_path / "outside").write_text("mine")
    (folder := tmp_path / "folder").mkdir()
    (file := folder / file_name(record("a"))).symlink_to(outside)
    MarkdownFolder(folder).add([record("a")])
    assert outside.read_text() == "mine"
    assert file.read_text().endswith("---\n\na\n")


def test_a_crawl_is_exported_as_a_folder_of_markdown(project, site, tmp_path):
    site.script("/", Answer(body='<title>a: "b"</title><nav>Menu</nav><h1>Tides</h1><img src=x>'))
    project.crawl("pages", url=site.url(), format="markdown")
    [stored] = project.records("pages")
    assert stored["text"] == "Menu\nTides"

    result = project.run("export", "pages", "--format", "markdown", "-o", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    [file] = (tmp_path / "out").iterdir()
    _, front, content = file.read_text().split("---\n")
    assert yaml.safe_load(front).items() >= {"url": site.url(), "title": 'a: "b"'}.items()
    assert content.strip() == stored["markdown"] == f"# Tides\n\n![]({site.url('/x')})"
    refused = project.run("export", "pages", "--format", "markdown")
    assert (refused.returncode, "-o FOLDER" in refused.stderr) == (2, True)


def test_a_record_without_content_is_counted_and_not_written(tmp_path):
    folder = MarkdownFolder(tmp_path)
    folder.add([record("a", '{"price": 4}'), record("b", '{"text": "b"}'), record("c")])
    assert (folder.written, folder.plain, folder.left_out) == (2, 1, 1)
    assert len(list(tmp_path.iterdir())) == 2
