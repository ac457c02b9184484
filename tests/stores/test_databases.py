"""What only one of the stores does."""

import asyncio
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import psycopg
import pymongo
import pytest

from crawler.errors import ConfigError, StoreUnavailable
from crawler.stores import RecordFilter, Rejected, WriteResult
from crawler.stores.merge import MergeRule
from crawler.stores.postgresql import store as postgresql_store
from crawler.stores.sqlite import store as sqlite
from tests.projects import project_file
from tests.support.databases import MongoServer, PostgresServer, article, everything, loose, opened
from tests.support.fleet import Worker, clean_environment
from tests.support.wait import wait_for

RULE = MergeRule()
WRITER = project_file("stores/writer")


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
        assert len(await everything(store.records("news", RecordFilter()))) % 10 == 0
    with closing(sqlite3.connect(store.path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("shopping list\n" * 100)
    with pytest.raises(StoreUnavailable, match="not a database"):
        async with opened(f"sqlite:///{path}"):
            pass
    assert path.read_text() == "shopping list\n" * 100


async def test_a_record_that_sqlite_rejects_fails_no_other_and_deletes_none(tmp_path):
    async with opened(f"sqlite:///{tmp_path}/records.db") as store:
        with closing(sqlite3.connect(store.path)) as db:
            db.executescript(
                """CREATE UNIQUE INDEX one_n ON fleet_records (json_extract(data, '$.n'));
                CREATE TRIGGER unlucky BEFORE INSERT ON fleet_records WHEN new.data LIKE '%13%'
                BEGIN SELECT raise(ABORT, 'unlucky'); END"""
            )
        first, twin = loose({"n": 1}), loose({"n": 1, "twin": True})
        results = await store.write("news", [first, twin], RULE)
        assert await store.known("news", [first.key, twin.key]) == {first.key}
        assert "one_n" in results[1].reason
        results = await store.write("news", [loose({"n": 13}), loose({"n": 2})], RULE)
        assert results == [Rejected("unlucky"), WriteResult.NEW]


@pytest.mark.parametrize(
    ("limit", "value"),
    [(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999), (sqlite3.SQLITE_LIMIT_LENGTH, 20_000)],
    ids=["the parameters of SQLite 3.31", "more text than one value holds"],
)
async def test_a_batch_may_be_larger_than_a_limit_of_sqlite(limit, value, tmp_path):
    async with opened(f"sqlite:///{tmp_path}/records.db") as store:
        store._db.setlimit(limit, value)
        for outcome, title in ((WriteResult.NEW, "A"), (WriteResult.CHANGED, "B")):
            batch = [article(n, ord(title), title=title) for n in range(200)]
            assert await store.write("news", batch, RULE) == [outcome] * 200
        current = await store.get("news", [record.key for record in batch])
        assert len(await store.revisions("news", current)) == 200


async def test_batches_of_every_size_share_a_few_sqlite_statements(tmp_path):
    # Each statement stays in the driver's memory, with a copy of its last batch.
    sqlite._upsert.cache_clear()
    async with opened(f"sqlite:///{tmp_path}/records.db") as store:
        for size in range(1, 65):
            await store.write("news", [article(100 * size + n) for n in range(size)], RULE)
    with closing(sqlite3.connect(tmp_path / "records.db")) as db:
        assert db.execute("SELECT count(*) FROM fleet_records").fetchone() == (sum(range(65)),)
    assert sqlite._upsert.cache_info().currsize == 7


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
        assert results == [WriteResult.NEW] * 19
        assert await store.known("news", "678") == {"6", "8"}


async def test_a_postgresql_that_stops_answering_is_an_outage(postgresql, monkeypatch):
    url = postgresql.new_database()
    async with opened(url) as store:
        with psycopg.connect(url) as db, monkeypatch.context() as patch:
            patch.setattr("crawler.stores.postgresql.connection._SILENCE_SECONDS", 0.2)
            db.execute("LOCK TABLE fleet_records")
            with pytest.raises(StoreUnavailable):
                await store.write("news", [article(1)], RULE)
        assert await store.write("news", [article(1)], RULE) == [WriteResult.NEW]


@pytest.mark.parametrize("chosen", ["", "pglz"])
async def test_postgresql_compresses_with_lz4_unless_told_otherwise(postgresql, chosen):
    url = postgresql.new_database() + (chosen and f"%20-cdefault_toast_compression%3D{chosen}")
    async with opened(url) as store:
        await store.write("news", [article(1, body="The sea is late. " * 1000)], RULE)
    with psycopg.connect(url) as db:
        offered = "SELECT enumvals FROM pg_settings WHERE name = 'default_toast_compression'"
        best = "lz4" if "lz4" in db.execute(offered).fetchone()[0] else "pglz"
        used = db.execute("SELECT pg_column_compression(data) FROM fleet_records").fetchall()
    assert used == [(chosen or best,)]


async def test_a_postgresql_that_has_lost_its_compression_rejects_no_record(postgresql):
    async with opened(postgresql.new_database()) as store:
        # As when a pooler keeps our connection, and leads it to a server of another build.
        store._connection._compression = "SET LOCAL default_toast_compression = missing"
        with pytest.raises(StoreUnavailable):
            await store.write("news", [article(1)], RULE)
        assert await store.write("news", [article(1)], RULE) == [WriteResult.NEW]


def database_in(encoding, postgresql):
    name = encoding.lower()
    with psycopg.connect(postgresql.url(), autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
    return postgresql.url(name)


async def test_postgresql_without_an_encoding_holds_any_text(postgresql):
    # initdb makes such a database where no locale is set.
    async with opened(database_in("SQL_ASCII", postgresql)) as store:
        record, invalid = article("é" * 300, section="Économie 🦊"), article("ü", title="")
        assert await store.write("news", [record], RULE) == [WriteResult.NEW]
        [found] = await store.get("news", [record.key])
        assert found.as_dict() == record.as_dict()
        await store.quarantine("news", [invalid])
        assert await everything(store.quarantined("news")) == [invalid]
        await store.put_notes("news", "day", {"é": "ü"})
        assert await store.list_notes("news", "day") == {"é": "ü"}


async def test_postgresql_in_a_narrow_encoding_is_refused(postgresql):
    with pytest.raises(ConfigError, match=r"LATIN1.*UTF8"):
        async with opened(database_in("LATIN1", postgresql)):
            pass


async def test_postgresql_is_written_to_whichever_host_of_its_url_is_the_primary(postgresql):
    with PostgresServer() as standby:
        with psycopg.connect(standby.url()) as db:
            db.execute("CREATE SCHEMA both_hosts")
        with psycopg.connect(postgresql.url()) as db:
            db.execute("CREATE SCHEMA both_hosts")
        url = f"{standby.url()}?options=-csearch_path%3Dboth_hosts"
        async with opened(url):
            pass
        standby.stop()
        (standby.directory / "data" / "standby.signal").touch()
        standby.start()
        hosts = f"{standby.port},{postgresql.host}:{postgresql.port}/"
        async with opened(url.replace(f"{standby.port}/", hosts)) as store:
            assert await store.write("news", [article(1)], RULE) == [WriteResult.NEW]
        async with opened(url) as store:
            assert await store.known("news", ["1"]) == set()


async def test_a_write_error_that_is_mongodbs_own_is_an_outage(mongodb):
    url = mongodb.new_database()
    async with opened(url) as store:
        await store.write("news", [article(1)], RULE)
        with pymongo.MongoClient(url) as client:
            index = {"name": "spider_1_key_1_kind_1", "hidden": True}
            client.get_default_database().command("collMod", "fleet_records", index=index)
        with pytest.raises(StoreUnavailable, match="hint"):
            await store.write("news", [article(1, 5, title="Changed")], RULE)


@pytest.mark.parametrize(
    ("index", "item"),
    [
        ([("data.a", 1), ("data.b", 1)], {"a": [1], "b": [2]}),
        ([("data.a", "hashed")], {"a": [1]}),
        ([("data.a", "text")], {"a": "Bore da", "language": "cy"}),
        ([("data.a", "text")], {"a": "Hello", "language": None}),
        ([("data.a", "2dsphere")], {"a": [999, 999]}),
        ([("data.a", "2d")], {"a": [999, 999]}),
        ([("data.a", "2d")], {"a": ["x", "y"]}),
        ([("data.a", "2d")], {"a": [1]}),
        ([("data.a.0", 1)], {"a": [{"0": 1}]}),
    ],
)
async def test_a_record_that_an_index_of_mongodb_cannot_hold_is_rejected(index, item, mongodb):
    url = mongodb.new_database()
    async with opened(url) as store:
        with pymongo.MongoClient(url) as client:
            client.get_default_database().fleet_records.create_index(index)
        rejected, stored = await store.write("news", [loose(item), loose({"n": 1})], RULE)
        assert isinstance(rejected, Rejected) and stored is WriteResult.NEW


class PausableMongo(MongoServer):
    def command(self) -> list:
        return [*super().command(), "--setParameter", "enableTestCommands=1"]


@pytest.mark.parametrize("options", ["", "?w=majority"])
async def test_a_standalone_mongodb_answers_only_once_its_journal_has_the_record(options, tmp_path):
    with PausableMongo(tmp_path) as server, server.client() as client:
        url = server.new_database()
        records = client[url.rpartition("/")[2]].fleet_records
        pause = partial(
            client.admin.command, "configureFailPoint", "pauseJournalFlusherBeforeFlush"
        )
        async with opened(url + options) as store:
            pause(mode="alwaysOn")
            write = asyncio.create_task(store.write("news", [article(1)], RULE))
            await asyncio.to_thread(wait_for, records.find_one)
            for _ in range(20):
                await store.count("news")
            assert not write.done()
            pause(mode="off")
            assert await write == [WriteResult.NEW]


def test_loading_the_mongodb_store_prints_no_warning():
    command = [sys.executable, "-c", "import crawler.stores.mongodb.store"]
    assert subprocess.run(command, env=clean_environment(), capture_output=True).stderr == b""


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
