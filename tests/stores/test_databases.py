"""What only one of the stores does."""

import asyncio
import re
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pymongo
import pytest

from crawler.errors import ConfigError, StoreUnavailable
from crawler.stores import Outcome, Rejected, Selection, sqlite
from crawler.stores import postgresql as postgresql_store
from crawler.stores.merge import MergeRule
from tests.support.databases import article, everything, loose, opened
from tests.support.fleet import Worker, clean_environment

RULE = MergeRule()
WRITER = """
import asyncio, sys
from crawler.stores.merge import MergeRule
from tests.support.databases import article, opened

async def main(url, name):
    async with opened(url) as store:
        for batch in range(5000):
            records = [article(f"{name}-{batch}-{n}") for n in range(10)]
            await store.write("news", records, MergeRule())
            print(f"{name}-{batch}-9", flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_killed_sqlite_writers_lose_no_answered_batch_and_leave_no_half_of_one(tmp_path):
    url = f"sqlite:///{tmp_path}/records.db"
    writers = [
        Worker([sys.executable, "-c", WRITER, url, n], tmp_path, clean_environment(), tmp_path / n)
        for n in "abc"
    ]
    try:
        for name, writer in zip("abc", writers, strict=True):
            writer.wait_for_log(f"{name}-20-9")
            writer.kill()
    finally:
        for writer in writers:
            writer.kill()
    answered = {key for writer in writers for key in re.findall(r"[abc]-\d+-9", writer.log)}
    async with opened(url) as store:
        assert await store.known("news", answered) == answered
        assert len(await everything(store.records("news", Selection()))) % 10 == 0
    with closing(sqlite3.connect(store.path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("shopping list\n" * 100)
    with pytest.raises(StoreUnavailable, match="not a database"):
        async with opened(f"sqlite:///{path}"):
            pass
    assert path.read_text() == "shopping list\n" * 100


@pytest.mark.parametrize("store_url", ["sqlite", "postgresql"], indirect=True)
async def test_a_later_release_migrates_once_though_workers_start_together(
    store, store_url, monkeypatch
):
    await store.write("news", [article(1)], RULE)
    step = "ALTER TABLE fleet_records ADD COLUMN later text"
    monkeypatch.setattr(sqlite, "MIGRATIONS", [*sqlite.MIGRATIONS, [step]])
    monkeypatch.setattr(postgresql_store, "MIGRATIONS", [*postgresql_store.MIGRATIONS, step])

    async def start():
        async with opened(store_url) as upgraded:
            return await upgraded.known("news", ["1"])

    assert await asyncio.gather(*(start() for _ in range(4))) == [{"1"}] * 4


async def test_postgresql_keeps_articles_in_typed_columns(postgresql):
    url = postgresql.new_database()
    async with opened(url) as store:
        await store.write("news", [article(1), loose({"price": 3})], RULE)
        changed = article(1, 5, authors=["A, B", "C"], published_at="2025-01-02T03:04:05Z")
        await store.write("news", [changed], RULE)
    with psycopg.connect(url) as db:
        assert db.execute("SELECT id, authors, published_at FROM fleet_articles").fetchall() == [
            ("1", ["A, B", "C"], datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC))
        ]
        query = "SELECT data -> 'price' FROM fleet_records WHERE schema_version IS NULL"
        assert db.execute(query).fetchall() == [(3,)]


async def test_a_record_that_postgresql_rejects_does_not_fail_its_batch(postgresql):
    url = postgresql.new_database()
    async with opened(url) as store:
        with psycopg.connect(url) as db:
            db.execute("ALTER TABLE fleet_articles ADD CONSTRAINT no_seven CHECK (id <> '7')")
        results = list(await store.write("news", [article(n) for n in range(20)], RULE))
        assert "no_seven" in results.pop(7).reason
        assert results == [Outcome.NEW] * 19
        assert await store.known("news", "678") == {"6", "8"}


async def test_a_postgresql_that_stops_answering_is_an_outage(postgresql, monkeypatch):
    url = postgresql.new_database()
    async with opened(url) as store:
        with psycopg.connect(url) as db, monkeypatch.context() as patch:
            patch.setattr(postgresql_store, "_SILENCE_SECONDS", 0.2)
            db.execute("LOCK TABLE fleet_records")
            with pytest.raises(StoreUnavailable):
                await store.write("news", [article(1)], RULE)
        assert await store.write("news", [article(1)], RULE) == [Outcome.NEW]


async def test_records_that_mongodb_rejects_do_not_fail_their_batch(mongodb):
    url = mongodb.new_database()
    async with opened(url) as store:
        with pymongo.MongoClient(url) as client:
            db = client.get_default_database()
            db.command("collMod", "fleet_records", validator={"data.n": {"$ne": 13}})
            db.fleet_records.create_index("data.n", unique=True)
            items = [{"n": 1}, {"n": 2**70}, {"n": 13}, {"n": 1, "twin": True}, {"n": 2}]
            results = await store.write("news", [loose(item) for item in items], RULE)
            assert [isinstance(each, Rejected) for each in results] == [0, 1, 1, 1, 0]
            assert sorted(db.fleet_records.distinct("data.n")) == [1, 2]


@pytest.mark.parametrize(
    "url",
    [
        "mongodb://me:top@secret@127.0.0.1:{port}/db",
        "mongodb://me:top/secret@127.0.0.1:{port}/db",
        "mongodb://me:secret@127.0.0.1:{port}/db?w=0",
        "postgresql://me:top@secret@127.0.0.1:{port}/db",
        "postgresql://me:top/secret@127.0.0.1:{port}/db",
        "postgresql://me:secret%zz@127.0.0.1:{port}/db",
    ],
)
async def test_a_malformed_url_is_refused_without_showing_its_password(url, mongodb):
    with pytest.raises(ConfigError, match="percent-encode") as raised:
        async with opened(url.format(port=mongodb.port)):
            pass
    assert "secret" not in str(raised.value)
