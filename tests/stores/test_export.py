import argparse
import asyncio
import csv
import hashlib
import io
import json
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest
from scrapy.settings import Settings

from crawler.commands.export import Command
from crawler.stores.export import EXPORTERS
from crawler.stores.history import Sighting, StoredRun
from crawler.stores.items import Capture, refuse
from crawler.stores.merge import MergeRule
from tests.support.databases import article, loose, moment, opened
from tests.support.fleet import clean_environment


def fill(url, *records, refused=()):
    async def write():
        async with opened(url) as store:
            await store.write("news", records, MergeRule())
            await store.quarantine("news", refused)

    asyncio.run(write())


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/records.db"


@pytest.fixture
def export(capsys):
    def run(url, *arguments, code=0):
        command, parser = Command(), argparse.ArgumentParser()
        command.settings = Settings({"FLEET_STORE": url})
        command.add_options(parser)
        command.run(["news"], parser.parse_args(map(str, arguments)))
        printed = capsys.readouterr()
        assert command.exitcode == code, printed.err
        return printed

    return run


def lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def test_awkward_values_keep_their_hash_and_come_out_of_every_store(store_url, export):
    values = {
        "nan": (float("nan"), None),
        "long": (2**63 - 1, 2**63 - 1),
        "tiny": (5e-324, 5e-324),
        "half": ("a\ud83d", "a\ufffd"),
        "bytes": (b"\xff", "data:;base64,/w=="),
        "time": (datetime(2025, 1, 2, tzinfo=UTC), "2025-01-02T00:00:00Z"),
    }
    fill(store_url, loose({name: given for name, (given, _) in values.items()}))
    fields = {name: stored for name, (_, stored) in values.items()}
    [row] = lines(export(store_url))
    assert {name: row[name] for name in values} == fields
    text = json.dumps(fields, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    assert row["content_hash"] == hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize("format_", list(EXPORTERS))
def test_the_record_of_a_run_is_exported_from_every_store(store_url, export, tmp_path, format_):
    record, run = article(1), 1767225600113
    record.sighting = Sighting(StoredRun(run, "series"))
    fill(store_url, record)
    export(store_url, "-o", path := tmp_path / f"records.{format_}")
    text = str(pq.read_table(path).to_pylist()) if format_ == "parquet" else path.read_text()
    assert text.count(str(run)) == 2


def test_an_integer_of_any_size_is_exported_exactly(url, export):
    fill(url, loose({"n": 10**30 + 1}))
    assert lines(export(url))[0]["n"] == 10**30 + 1
    assert f",{10**30 + 1}," in "," + export(url, "--format", "csv").out.splitlines()[1]


@pytest.mark.parametrize("text", [r'{"a": "\ud83d"}', '{"a": NaN}', "[1e999]", "[" * 5000], ids=len)
def test_a_refused_message_that_is_no_strict_json_is_exported_as_text(url, export, text):
    fill(url, refused=[refuse(text, "not a record", Capture(moment(0)), None)])
    assert [row["item"] for row in lines(export(url, "--quarantine"))] == [text]


def test_export_filters_and_gives_revisions_from_every_store(store_url, export):
    day = {"published_at": "2025-01-02T10:00:00Z", "section": "world"}
    fill(
        store_url,
        article(1, 0, title="Draft", **day),
        article(2, published_at="2025-01-05T10:00:00Z", section="sport"),
        article(1, 9, title="Line\u2028break", **day),
        refused=[article(3, title="")],
    )
    everything = lines(export(store_url))
    assert sorted(row["id"] for row in everything) == ["1", "2"]
    assert list(everything[0])[:4] == ["id", "url", "title", "body"]
    assert [row["id"] for row in lines(export(store_url, "--section", "arts, sport"))] == ["2"]
    revised = lines(export(store_url, "--end", "2025-01-02", "--revisions"))
    assert [(row["revision"], row["title"]) for row in revised] == [
        (1, "Draft"),
        (2, "Line\u2028break"),
    ]
    [refused] = lines(export(store_url, "--quarantine"))
    assert (refused["item"]["id"], refused["reason"][:6]) == ("3", "title:")
    assert "no records of news that match" in export(store_url, "--start=-7d").err


def test_text_in_a_csv_is_never_a_formula_and_no_column_is_lost(url, export, tmp_path):
    texts = ["=1+1", "+44 20", "-x", "@me", " =A1", "\t1", "-12.50", 'a;=1,"b"\nc']
    items = [{"text": text, "number": -3} for text in texts]
    fill(url, *map(loose, items), loose({"=late": ["é"]}))
    export(url, "-o", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        *rows, last = csv.DictReader(file)
    assert [row["text"] for row in rows] == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert (rows[0]["number"], last["'=late"]) == ("-3", '["é"]')


def test_parquet_columns_take_the_type_that_holds_every_value(url, export, tmp_path):
    first = {"n": 1, "f": 1, "mixed": 1, "tags": [], "at": "2025-01-02T00:00:00Z", "big": 2**60 + 1}
    second = {"n": 2**60, "f": 0.5, "mixed": "x", "tags": ["a"], "nested": {"a": 1}, "big": 0.5}
    fill(url, loose(first), loose(second))
    export(url, "-o", tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet", columns=[*first, "nested"])
    assert table.to_pydict() == {
        "n": [1, 2**60],
        "f": [1.0, 0.5],
        "mixed": ["1", "x"],
        "tags": [[], ["a"]],
        "at": [datetime(2025, 1, 2, tzinfo=UTC), None],
        "big": [str(2**60 + 1), "0.5"],
        "nested": [None, '{"a": 1}'],
    }


@pytest.mark.parametrize("format_", EXPORTERS)
def test_an_export_of_nothing_is_a_readable_empty_file(format_, url, export, tmp_path):
    path = tmp_path / f"out.{format_}"
    assert "has no records of news" in export(url, "-o", path).err
    assert (pq.read_table(path).num_rows if format_ == "parquet" else len(path.read_bytes())) == 0


@pytest.mark.parametrize("format_", EXPORTERS)
def test_an_export_holds_only_a_part_of_the_records(format_, url, export, tmp_path, monkeypatch):
    monkeypatch.setattr("crawler.stores.sqlite.store.PAGE", 20)
    monkeypatch.setattr("crawler.stores.export._ROW_GROUP_BYTES", 100_000)
    fill(url, *(loose({"n": n, "text": "x" * 10_000}) for n in range(1000)))
    tracemalloc.start()
    try:
        assert "1,000 rows" in export(url, "-o", tmp_path / f"out.{format_}").err
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        (["--start", "01/02/2025"], 2, "Give YYYY-MM-DD"),
        (["--start", "today", "--end", "yesterday"], 2, "is after --end"),
        (["--section", ""], 2, "empty name"),
        (["--quarantine", "--revisions"], 2, "takes no"),
        (["-o", "out.xlsx"], 2, "Add --format"),
        (["-o", "no/such/folder.csv"], 1, "Cannot write"),
    ],
)
def test_a_bad_argument_is_explained(arguments, code, complaint, url, export):
    assert complaint in export(url, *arguments, code=code).err


def test_a_failed_export_leaves_the_previous_file(url, export, tmp_path):
    fill(url, *(article(n, body="x" * 4000) for n in range(1200)))
    with (tmp_path / "records.db").open("r+b") as file:
        file.seek(-500_000, io.SEEK_END)
        file.write(b"\xff" * 500_000)
    (tmp_path / "out").mkdir()
    (previous := tmp_path / "out" / "news.jsonl").write_text("previous")
    assert "malformed" in export(url, "-o", previous, code=1).err
    assert [path.read_text() for path in previous.parent.iterdir()] == ["previous"]


def test_a_reader_that_stops_early_causes_no_error(url, tmp_path):
    fill(url, *(article(n) for n in range(2000)))
    with subprocess.Popen(
        [sys.executable, "-m", "scrapy", "export", "news"],
        cwd=tmp_path,
        env=clean_environment(FLEET_STORE=url, SCRAPY_SETTINGS_MODULE="crawler.settings"),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert json.loads(process.stdout.readline())["id"] == "0"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
