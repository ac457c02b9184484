"""The spool, the sorting out of its items, and a feed that appends."""

import json
import os
import shutil

import pytest
import scrapy
from scrapy.extensions.feedexport import FeedExporter
from scrapy.utils.test import get_crawler

from crawler.errors import FleetError
from crawler.pipelines.feeds.files import StagedFile
from crawler.pipelines.feeds.items import ItemValues, items_of
from crawler.pipelines.feeds.spool import Entry, Output, Spool
from crawler.pipelines.feeds.writer import feeds_of, write_feeds
from tests.support.databases import opened


@pytest.fixture
async def spool(tmp_path):
    async with opened(f"sqlite:///{tmp_path}/feeds.db") as store:
        yield Spool(store, "shop", "shop", 1_700_000_000_000)


def attempt(job, items, total=None, is_stale=False):
    """A space stands for an item that a pipeline dropped."""
    entries = [Entry(n, 0, None, item.encode()) for n, item in enumerate(items) if item != " "]
    return Output(job.encode(), 1, entries, total, is_stale)


async def sorted_out(spool):
    async with items_of(spool) as items:
        return [item async for _, item in items.after(0)]


@pytest.mark.parametrize(
    ("attempts", "feed"),
    [
        ([attempt("z", "ab", 2), attempt("y", "c", 1), attempt("z", "AB", 2)], "ABc"),
        ([attempt("z", "aa", 2)], "aa"),
        # The callback raised for good, and as in Scrapy its items so far count.
        ([attempt("z", "abc"), attempt("z", "a")], "abc"),
        # The project's own filter knew the first item from the attempt before.
        ([attempt("z", "a"), attempt("z", " b", 2)], "ab"),
        ([attempt("z", "abc", 3), attempt("z", "bc", 2)], "bc"),
        ([attempt("z", "AB", 2), attempt("z", "a", 1, is_stale=True)], "AB"),
    ],
)
async def test_a_job_that_runs_twice_gives_its_items_once(spool, attempts, feed):
    for now, output in enumerate(attempts):
        await spool.add([output], now)
    assert b"".join(await sorted_out(spool)).decode() == feed


async def test_every_store_keeps_items_of_any_size_in_order(store):
    spool, other = (Spool(store, "shop", crawl, 5) for crawl in ("shop", "shop@1"))
    items = [os.urandom(500_000 if number == 38 else 9) for number in range(45)]
    for one in (spool, other):
        await one.register({})
    await other.add([attempt("z", "a")], 0)
    for number, item in enumerate(items):
        await spool.add([Output(bytes([255 - number]), 1, [Entry(0, 0, None, item)])], number)
    assert await sorted_out(spool) == items

    # MongoDB writes a batch's notes one by one, so a kill can leave some.
    kind = f"fleet_feed:items:{spool.name}"
    parts = [key for key, (count, _) in (await store.list_notes("shop", kind)).items() if count > 1]
    await store.delete_notes("shop", kind, parts[1:2])
    assert await sorted_out(spool) == items[:38] + items[39:]

    await spool.delete()
    assert await store.list_notes("shop", kind) == {}
    assert [one.crawl for one, _ in await Spool.all(store, "shop")] == ["shop@1"]
    assert await sorted_out(other) == [b"a"]


async def test_a_newer_format_is_refused(spool):
    await spool.store.put_notes("shop", "fleet_feed", {spool.name: {"format": 2}})
    with pytest.raises(FleetError, match="newer format"):
        await Spool.all(spool.store, "shop")


class Shop(scrapy.Spider):
    name = "shop"


async def add(spool, now, *items):
    pack = ItemValues(Shop()).pack
    entries = [Entry(n, 0, None, pack(item)) for n, item in enumerate(items)]
    await spool.add([Output(b"%d" % now, 1, entries)], now)


async def write(spool, path, **options):
    feeds = {str(path): {"format": "jsonl", **options}}
    crawler = get_crawler(Shop, {"FEEDS": feeds, "TWISTED_REACTOR_ENABLED": False})
    crawler.spider = Shop.from_crawler(crawler)
    async with items_of(spool) as items:
        return await write_feeds(feeds_of(FeedExporter(crawler)), spool, items)


def numbers(path):
    return [json.loads(line)["n"] for line in path.read_text().splitlines()]


@pytest.mark.parametrize("copied", [0, 11, 18])
async def test_an_append_that_was_cut_short_is_completed(spool, tmp_path, monkeypatch, copied):
    def fill_the_disk(draft, file):
        file.write(draft.read(copied))
        raise OSError("No space left on device")

    (path := tmp_path / "out.jsonl").write_text('{"n": 0}\n')
    await add(spool, 1, {"n": 1}, {"n": 2})
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", fill_the_disk)
        [reason] = await write(spool, path)
    assert (reason.verdict, "No space left" in reason.text) == ("failed", True)
    assert path.stat().st_size == 9 + copied
    for _ in range(2):
        assert await write(spool, path) == []
        assert numbers(path) == [0, 1, 2]
    # The run is reopened, as by a revisit.
    await add(spool, 2, {"n": 3})
    await write(spool, path)
    assert numbers(path) == [0, 1, 2, 3]
    assert not list(tmp_path.glob(".*.partial"))


def test_what_another_crawl_appended_meanwhile_stays(tmp_path):
    file = StagedFile(tmp_path / "out", "run")
    file.draft.write_bytes(b"ours\n")
    file.path.write_bytes(b"old\ntheirs\n")
    file.append(offset=4)
    assert file.path.read_bytes() == b"old\ntheirs\nours\n"


def test_a_writer_that_was_frozen_cannot_publish_its_successors_half(tmp_path):
    frozen, successor = (StagedFile(tmp_path / "out", "run") for _ in range(2))
    with frozen.open(Shop()) as file, successor.open(Shop()):
        with pytest.raises(OSError, match="another worker"):
            frozen.store(file)
        frozen.discard()
        assert successor.draft.exists()


async def test_odd_items_are_named_and_cost_no_other(spool, tmp_path):
    class Local(scrapy.Item):
        n = scrapy.Field()

    await add(spool, 1, {"n": 1}, {"n": b"no JSON"}, Local(n=3))
    refused, as_dict = await write(spool, path := tmp_path / "out.jsonl", overwrite=True)
    assert numbers(path) == [1, 3]
    assert (refused.verdict, "lacks 1 items" in refused.text) == ("failed", True)
    assert (as_dict.verdict, "Local went to the feed" in as_dict.text) == ("degraded", True)
