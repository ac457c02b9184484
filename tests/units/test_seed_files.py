import gzip
import io
import json
import random

import pytest

from crawler.cli.seed_files import read_seeds
from crawler.errors import ConfigError

A, B = "https://example.com/café?ids=1,2", "https://example.org/b"
SHAPES = {
    "text": f"# mine\n\n{A}\n  {B}  # the second\n",
    "one column": f"URL\n{A}\n{B}",
    "csv": f'Name,Url\n"two\nlines","{A}"\n,\nb,{B}\n',
    "titled": f"Export of URL list;;\n\nsep=;\nPage URL;Notes;\n{A};x;\n{B};y;\n",
    "title with a link": f"Pages of {B};\nURL;Type\n{A};URL\n{B};URL\n",
    "loose header": f'Name;Page URL\n"two\nlines";{A}\nb;{B}\n',
    "street address": f"Address;Shop URL\n1 Quay;{A}\n2 Quay;{B}\n",
    "titled list": f"URL list\nLink\n{A}\n{B}\n",
    "joined": f"id;link\n1;{A}\nid;link\n2;{B}\n",
    "tsv": f"id\tLINK\n1\t{A}\n2\t{B}\n",
    "no header": f"1;{A}\n2;{B}\n",
    "array": json.dumps([A, {"URL": B}], indent=2, ensure_ascii=False),
    "fenced table": f'```csv\nurl,name\n"{A}",a\n{B},b\n```\n',
    "fenced array": f"```json\n{json.dumps([A, B])}\n```\n",
    "wrapped": json.dumps({"urls": [A, B]}),
    "json lines": f'{{"url": "{A}"}}\n\n"{B}"\n',
}


def read(content, form="auto"):
    return list(read_seeds(io.BytesIO(content), form, set()))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_way_of_saving_gives_the_same_seeds(shape):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "cp1252"):
        for ending in ("\n", "\r\n", "\r"):
            content = SHAPES[shape].replace("\n", ending).encode(encoding)
            for saved in (content, gzip.compress(content)):
                assert [(e.seed.decode(), e.problem) for e in read(saved)] == [(A, ""), (B, "")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "cp1252"])
def test_a_large_file_is_read_whole_wherever_its_first_accent_lies(encoding):
    urls = [f"{B}/{number}/{'page-' * 30}" for number in range(14_000)]
    urls += [f"{B}/{'été-à-Zürich/' * 10}{number}" for number in range(14_000)]
    entries = read("\r\n".join(urls).encode(encoding), "raw")
    assert [entry.seed.decode() for entry in entries] == urls
    assert entries[-1].place == "line 28000"


def test_a_file_that_is_not_unicode_gets_a_note():
    notes = set()
    list(read_seeds(io.BytesIO(A.encode("cp1252")), "auto", notes))
    assert ["read as Windows-1252" in note for note in notes] == [True]


@pytest.mark.parametrize(
    ("name", "cell", "value"),
    [
        ("priority", "3.0", 3),
        ("priority", "\u22123", -3),
        ("priority", "1.5E+03", 1500),
        ("priority", "1.000", None),
        ("priority", "2.5", None),
        ("deadline_at", "4 Mar 2030", "2030-03-04T00:00:00+00:00"),
        ("deadline_at", "2030/03/04 12:00", "2030-03-04T12:00:00+00:00"),
        ("deadline_at", "04/03/2030", None),
    ],
)
def test_a_spreadsheets_number_or_date_is_read_unless_it_could_be_two(name, cell, value):
    (entry,) = read(f"url,{name}\n{B},{cell}\n".encode())
    if value is None:
        assert name in entry.problem
    else:
        assert (json.loads(entry.seed)[name], entry.problem) == (value, "")


def test_a_cell_may_be_as_long_as_a_seed():
    (entry,) = read(f"url,body\n{B},{'x' * 500_000}\n".encode())
    assert len(json.loads(entry.seed)["body"]) == 500_000


def test_columns_named_like_a_seeds_fields_are_used():
    (entry,) = read(f'Job ID,url,meta\n7.0,{B},"{{""a"": 1}}"\n'.encode())
    assert json.loads(entry.seed) == {"job_id": "7", "url": B, "meta": {"a": 1}}


@pytest.mark.parametrize(
    ("content", "place", "words"),
    [
        (f"{B}\nexample.com\n", "line 2", "http://"),
        (f'{{"url": "example.com"}}\n{{"url": "{B}"}}\n', "line 1", "http://"),
        (f"example.com/url/list\n{B}\n", "line 1", "http://"),
        (f"name,url\na,{A}\n", "line 2", "quotes"),
        (f'{B}\n\n{{"url": \n', "line 3", "JSON"),
        (f"{B}\n//example.com/a\n", "line 2", "http://"),
        (f"{B}\n{B} {B}\n", "line 2", "several URLs"),
        (f"url,type\nexample.com,url\n{B},url\n", "line 2", "http://"),
        (f"{B},{B}\n", "line 1", "several URLs"),
        (f"Page URL,priority\n,-\n{B},1\n", "line 2", "priority"),
        (f"url,job_id\n{B},1.23457E+15\n", "line 2", "rounded"),
        (f'["{B}", 7]', "element 2", "neither"),
    ],
)
def test_a_refused_seed_is_named_with_its_cause(content, place, words):
    (refused,) = [entry for entry in read(content.encode()) if entry.problem]
    assert refused.place == place and words in refused.problem


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"{B},1\n{B},2\n".encode(), "--format text"),
        (b"PK\x03\x04....", "CSV"),
        (gzip.compress(B.encode(), mtime=0)[:-9], "cut short"),
        (B.encode("utf-16")[:-1], "cut short"),
        (b'\n\n["a",\n oops]', "line 4"),
        (f'a,url\n"open,{B}\n'.encode(), "Line 2"),
        (f"source url,image url\n{B},{B}\n".encode(), "Several columns"),
        (f"url,priority,Priority\n{B},1,2\n".encode(), "Line 1 names two columns priority"),
        (f"Source,{B}\nurl,priority\n{B},2\n".encode(), "Line 2 looks like the header"),
    ],
)
def test_a_file_that_cannot_be_read_safely_says_why(content, words):
    with pytest.raises(ConfigError, match=words):
        read(content)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"rank,url\n#1,{B}\n#2,{B}\n3,{B}\n", "left out. The first is line 2"),
        (f"{B}\n{B} My page\n{B} Another\n", "part of the URL. The first is line 2"),
        (f"{B}\t5\n", "only the URLs"),
    ],
)
def test_a_reading_that_could_surprise_gets_a_note(content, words):
    notes = set()
    list(read_seeds(io.BytesIO(content.encode()), "auto", notes))
    assert sum(words in note for note in notes) == 1


def test_a_damaged_file_never_crashes_the_reader():
    chance, accepted = random.Random(5), 0
    for _ in range(3000):
        content = bytearray(chance.choice(list(SHAPES.values())).encode())
        for _ in range(3):
            content[chance.randrange(len(content))] = chance.choice(b'\0\xff\n\r",;\t{}[]#\\')
        try:
            accepted += sum(not entry.problem for entry in read(bytes(content)))
        except ConfigError:
            continue
    assert accepted > 1000


def test_the_command_counts_what_it_added_and_refused(fleet, site):
    site.build(3, branches=0)
    result = fleet.run("seed", "walk", "-", input=f"{site.page_url(1)}\nnope\n{site.page_url(2)}\n")
    assert "Added 2 seeds and refused 1" in result.stdout and "line 2" in result.stderr
    assert fleet.run("seed", "walk", "missing.txt").returncode == 2
    fleet.crawl()
    assert fleet.stored_urls() == site.urls
