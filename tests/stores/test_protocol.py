"""One suite for every store."""

import asyncio
import contextlib
import json
import random
import sqlite3
from datetime import date

import psycopg
import pymongo
import pytest

from crawler.errors import FleetError, StoreUnavailable
from crawler.stores import RecordFilter, Rejected, WriteResult
from crawler.stores.merge import MergeRule
from crawler.stores.record import MAX_RECORD_BYTES
from crawler.stores.visits import Page
from tests.support.databases import article, everything, loose, moment, opened
from tests.support.relay import Relay

NEW, CHANGED, UNCHANGED, OUTDATED = WriteResult


async def write(store, *records, spider="news"):
    return list(await store.write(spider, records, MergeRule()))


async def rows(store, spider="news", **selection):
    records = await everything(store.records(spider, RecordFilter(**selection)))
    return [record.as_dict() for record in sorted(records, key=lambda record: record.key)]


async def history(store, key):
    current = await store.get("news", [key])
    versions = await store.revisions("news", current) + current
    return [(version.revision, version.as_dict()["title"]) for version in versions]


async def test_a_record_comes_back_with_its_provenance(store):
    record = article(1, 0.000007, job_id="j", authors=["Ada Ñ", 'a "b", {c}'], summary=None)
    assert await write(store, record) == [NEW]
    assert await rows(store) == [
        {
            "id": "1",
            "url": "https://news.test/1",
            "title": "Tide tables change",
            "body": "The sea is late.",
            "authors": ["Ada Ñ", 'a "b", {c}'],
            "summary": None,
            "source_url": "https://news.test/1",
            "captured_at": "2025-03-01T00:00:00.000007Z",
            "last_seen_at": "2025-03-01T00:00:00.000007Z",
            "schema_version": "article-v1",
            "fetch_mode": "http",
            "content_hash": record.content_hash,
            "revision": 1,
            "job_id": "j",
            "first_run": None,
            "last_run": None,
            "gone_at": None,
        }
    ]


async def test_captures_merge_by_the_rule(store):
    await write(store, article(1, 10, title="First"))
    assert await write(store, article(1, 30, title="First")) == [UNCHANGED]
    assert await write(store, article(1, 20, title="Late delivery")) == [OUTDATED]
    [row] = await rows(store)
    assert (row["title"], row["captured_at"], row["last_seen_at"]) == (
        "First",
        moment(10),
        moment(30),
    )
    assert await write(store, article(1, 40, title="Second")) == [CHANGED]
    assert await history(store, "1") == [(1, "First"), (2, "Second")]


async def test_a_batch_may_change_a_record_twice_and_be_sent_twice(store):
    batch = [article(1, at, title=title) for at, title in enumerate("AABA")]
    assert await write(store, *batch) == [NEW, UNCHANGED, CHANGED, CHANGED]
    await write(store, *batch)
    assert await history(store, "1") == [(1, "A"), (2, "B"), (3, "A")]


async def test_a_job_delivered_twice_is_one_revision(store):
    await write(store, article(1, 0, job_id="j", title="3 comments"))
    await write(store, article(1, 5, job_id="j", title="4 comments"))
    assert await history(store, "1") == [(1, "4 comments")]


async def test_keys_are_scoped_by_spider(store):
    await write(store, *(article(number) for number in range(600)))
    assert await write(store, article(1, title="Other"), spider="other") == [NEW]
    asked = [str(number) for number in range(590, 1200)]
    assert await store.known("news", asked) == {str(number) for number in range(590, 600)}
    assert await store.known("other", ["1", "2"]) == {"1"}
    assert len(await rows(store)) == 600


async def test_awkward_text_names_and_keys_are_stored(store):
    long = random.Random(1).randbytes(6000).hex()
    odd = {"$set": {"a.b": 1, "$ref": "x", "$id": 2}, "": [1.5, None, True], "_id": "\\u0000 %s 🦊"}
    results = await write(
        store,
        article(long, title="nul\0here", body="half \ud83d a pair"),
        loose(odd | {"n\0": 2**62}),
    )
    assert results == [NEW, NEW]
    assert await store.known("news", [long, long + "x"]) == {long}
    [record] = await store.records_from("news", f"https://news.test/{long}")
    assert (record.as_dict()["title"], record.as_dict()["body"]) == ("nul�here", "half � a pair")
    [record] = await store.records_from("news", "https://shop.test/")
    assert json.loads(record.data) == odd | {"n�": 2**62}


async def test_an_oversized_record_is_rejected_alone(store):
    huge = article(2, body="é" * (MAX_RECORD_BYTES // 2))
    first, rejected, last = await write(store, article(1), huge, article(3, body="x" * 2**21))
    assert (first, last) == (NEW, NEW)
    assert isinstance(rejected, Rejected) and "limit" in rejected.reason
    assert await store.known("news", "123") == {"1", "3"}


async def test_records_are_counted_and_selected_by_day_and_section(store):
    await write(
        store,
        article(1, published_at="2025-01-01T23:59:59Z", section="world"),
        article(2, published_at="2025-01-02T00:00:00Z", section="world"),
        article(3, published_at="2025-01-02T12:00:00Z", section="world"),
        article(4, published_at="2025-01-02T23:59:59.999Z"),
        article(5, published_at="2025-01-03T00:00:00Z", section="sport"),
        article(6, 86399.5, section="sport"),
    )
    await write(store, article(7, published_at="2025-01-02T00:00:00Z"), spider="other")
    assert await store.daily_counts("news", date(2025, 1, 2), date(2025, 12, 1)) == {
        date(2025, 1, 2): {"world": 2, None: 1},
        date(2025, 1, 3): {"sport": 1},
    }

    async def ids(**selection):
        return "".join(row["id"] for row in await rows(store, **selection))

    assert await ids(first=date(2025, 1, 2), last=date(2025, 1, 2)) == "234"
    assert await ids(last=date(2025, 1, 1)) == "1"
    assert await ids(first=date(2025, 1, 3)) == "56"
    assert await ids(first=date(2025, 3, 1), last=date(2025, 3, 1)) == "6"
    assert await ids(sections=("sport", "arts")) == "56"
    assert await ids(first=date(2025, 1, 2), sections=("world",)) == "23"


@pytest.mark.parametrize(
    "selection", [RecordFilter(), RecordFilter(date(2025, 1, 1), date(2025, 1, 3), ("a", "m", "z"))]
)
async def test_a_stream_has_each_record_once_though_they_change_meanwhile(store, selection):
    def articles(keys, at, section):
        day = "2025-01-02T00:00:00Z"
        return (article(f"{key:04}", at, published_at=day, section=section) for key in keys)

    await write(store, *articles(range(600), 0, "m"))
    await write(store, *(article(f"-{n}") for n in range(200) if selection.first))
    stream = store.records("news", selection)
    first = await anext(stream)
    await write(store, *articles(range(10), 1, "z"), *articles(range(580, 600), 1, "a"))
    keys = [record.key for record in first + await everything(stream)]
    assert sorted(keys) == [f"{key:04}" for key in range(600)]


async def test_the_quarantine_keeps_an_item_once_until_it_is_released(store):
    first, again, other = article(1, title=""), article(1, 9, title=""), article(2, body="N/A")
    await store.quarantine("news", [first, other])
    await store.quarantine("news", [again])
    assert await store.quarantined_from("news", "https://news.test/1") == [again]
    assert await everything(store.quarantined("other")) == []
    await store.release("news", [first.id])
    assert await everything(store.quarantined("news")) == [other]


async def test_notes_are_put_listed_and_deleted(store):
    await store.put_notes("news", "day", {"b": {"n": [1, None]}, "a": "old", "C": 3, "c": None})
    await store.put_notes("news", "day", {"a": "new"})
    await store.put_notes("news", "day", {})
    await store.put_notes("news", "other", {"a": 1})
    await store.put_notes("other", "day", {"b": 1})
    assert await store.get_notes("news", "day", ["a", "c", "z"]) == {"a": "new", "c": None}
    assert await store.list_notes("news", "day", "a", "b") == {"a": "new", "b": {"n": [1, None]}}
    await store.delete_notes("news", "day", ["a", "z"])
    assert list(await store.list_notes("news", "day")) == ["C", "b", "c"]
    assert await store.list_notes("news", "other") == {"a": 1}


async def test_writers_that_start_together_and_race_leave_one_history(store_url):
    async def writer(number):
        order = random.Random(number)
        outcomes = []
        async with opened(store_url) as store:
            for turn in range(4):
                at = turn * 4 + number
                batch = [article(key, at, title=f"v{at:02}") for key in order.sample(range(20), 20)]
                outcomes += await write(store, *batch)
        return outcomes

    outcomes = [each for some in await asyncio.gather(*map(writer, range(4))) for each in some]
    async with opened(store_url) as store:
        histories = [await history(store, str(key)) for key in range(20)]
    assert outcomes.count(NEW) == 20
    assert sum(map(len, histories)) == 20 + outcomes.count(CHANGED)
    for versions in histories:
        numbers, titles = zip(*versions, strict=True)
        assert list(numbers) == list(range(1, len(versions) + 1))
        assert list(titles) == sorted(set(titles)) and titles[-1] == "v15"


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (0, 1, 2, 0)])
async def test_visits_merge_the_same_in_any_order_and_when_repeated(store, order):
    visits = [
        Page("a", "home", read_at=moment(1), visited=10, links="old"),
        Page("a", "shop", read_at=moment(2), visited=20, links="new"),
        Page("a", "sale", "b", visited=30, not_found=30),
    ]
    for index in order:
        await store.put_pages("news", "s", [visits[index]])
    latest = Page("a", "sale", "b", read_at=moment(2), visited=30, not_found=30, links="new")
    assert await store.get_pages("news", "s", ["a"]) == [latest]


@contextlib.contextmanager
def breakable(url, monkeypatch):
    """A URL for the same store, and a context manager within which it cannot be written to."""
    if url.startswith("sqlite"):
        monkeypatch.setattr("crawler.stores.sqlite.store._BUSY_SECONDS", 0.05)

        @contextlib.contextmanager
        def locked():
            with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
                db.execute("BEGIN IMMEDIATE")
                yield

        yield url, locked
        return
    with Relay(int(url.rpartition(":")[2].partition("/")[0])) as relay:

        @contextlib.contextmanager
        def cut():
            relay.refusing = True
            relay.cut()
            yield
            relay.refusing = False

        quick = "?serverSelectionTimeoutMS=1000" if url.startswith("mongodb") else ""
        yield relay.through(url) + quick, cut


async def eventually(operation):
    for _ in range(200):
        with contextlib.suppress(StoreUnavailable):
            return await operation()
        await asyncio.sleep(0.1)
    return await operation()


async def test_an_outage_is_named_and_the_store_recovers(store_url, monkeypatch):
    with breakable(store_url, monkeypatch) as (url, outage):
        async with contextlib.AsyncExitStack() as stack:
            store = await eventually(lambda: stack.enter_async_context(opened(url)))
            await eventually(lambda: write(store, article(1)))
            with outage(), pytest.raises(StoreUnavailable, match="Cannot use the store") as raised:
                await write(store, article(2))
            assert "s3cret" not in str(raised.value)
            assert await eventually(lambda: write(store, article(2))) == [NEW]


async def test_a_store_of_a_newer_format_is_refused(store, store_url):
    if store_url.startswith("mongodb"):
        with pymongo.MongoClient(store_url) as client:
            client.get_default_database().fleet_format.update_one({}, {"$set": {"version": 99}})
    else:
        local = store_url.startswith("sqlite")
        db = sqlite3.connect(store.path) if local else psycopg.connect(store_url)
        with contextlib.closing(db), db:
            db.execute("INSERT INTO fleet_format VALUES (99)")
    with pytest.raises(FleetError, match=r"has format 99.*Upgrade"):
        async with opened(store_url):
            pass
