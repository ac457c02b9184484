"""A store as two crawls of a shop leave it, loaded in bulk since a million writes take minutes."""

import asyncio
import itertools
import sqlite3
from collections.abc import Iterator
from contextlib import closing

import msgspec
import psycopg
import pymongo

from crawler.stores import runs
from crawler.stores.base import pages
from crawler.stores.history import Place, Sighting
from crawler.stores.items import Capture, to_record
from crawler.stores.merge import MergeRule
from crawler.stores.mongodb.collections import MIGRATIONS
from crawler.stores.record import COLUMNS, Record, RecordFilter, digest
from crawler.stores.schema import Schema
from crawler.stores.visits import Page
from tests.support.databases import everything, opened

SPIDER = "shop"
_RUNS = 1767225600000, 1767312000000
_TIMES = "2026-01-01T00:00:01.000000Z", "2026-01-02T00:00:01.000000Z"
_SERIES = runs.series_of("", {})
_ON_A_PAGE = 20
_COLUMNS = ["spider", *COLUMNS]


def _numbers(day: int, count: int) -> Iterator[int]:
    """The products that the shop has on day 0 or 1."""
    return (number for number in range(count) if number % 10 != day)


def _page(number: int) -> str:
    return f"{number // _ON_A_PAGE:016x}"


def _product(number: int, day: int) -> tuple[str, str]:
    """Its key, of which a crawl meets them in no order, and its JSON."""
    sku = f"{number * 2654435761 % 2**32:08x}"
    return sku, f'{{"price":{number % 100 + day},"sku":"{sku}","title":"{f"Product {sku} " * 10}"}}'


def _row(number: int, days: tuple[int, ...], is_current: bool = True) -> tuple:
    """The values of ``_COLUMNS`` for a product that was seen on these days."""
    page, spans = _page(number), []
    for revision, day in enumerate(days, 1):
        sku, data = _product(number, day)
        content_hash, run, moment = digest(data), _RUNS[day], _TIMES[day]
        spans.append(f'[{run},{run},{revision},"{content_hash[:12]}"]')
    history = f'{{"{_SERIES}":[[["{page}","",0,0]],[{",".join(spans)}]]}}' if is_current else None
    return (
        *(SPIDER, sku, "product", data, content_hash, "product-v1", f"https://shop.test/{page}"),
        *("http", None, moment, moment, None, None, revision, _RUNS[days[0]], run, None),
        *(history, run, run),
    )


def _tables(count: int) -> dict[str, Iterator[tuple]]:
    stayed = (_row(n, (0,) if n % 10 == 1 else (0, 1)) for n in _numbers(0, count))
    came = (_row(n, (1,)) for n in range(0, count, 10))
    return {
        "fleet_records": itertools.chain(stayed, came),
        "fleet_revisions": (_row(n, (0,), False) for n in range(count) if n % 10 > 1),
    }


async def _begin_runs(url: str, count: int) -> None:
    async with opened(url) as store:
        # The diff passes over a run that never ended.
        await runs.end_run(store, SPIDER, await runs.begin_run(store, SPIDER, _RUNS[0]), True)
        await runs.begin_run(store, SPIDER, _RUNS[1])
        visits = [Page(_page(n), visited=_RUNS[1]) for n in range(0, count, _ON_A_PAGE)]
        for batch in pages(visits):
            await store.put_pages(SPIDER, _SERIES, batch)


def load(url: str, count: int) -> None:
    asyncio.run(_begin_runs(url, count))
    loader = {"sqlite": _into_sqlite, "mongodb": _into_mongodb, "postgresql": _into_postgresql}
    for table, rows in _tables(count).items():
        loader[url.partition(":")[0]](url, table, rows)


def _into_sqlite(url: str, table: str, rows: Iterator[tuple]) -> None:
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -400000")
        marks = ",".join("?" * len(_COLUMNS))
        db.executemany(f"INSERT INTO {table} ({','.join(_COLUMNS)}) VALUES ({marks})", rows)
        db.executescript("PRAGMA journal_mode = WAL")


def _into_mongodb(url: str, table: str, rows: Iterator[tuple]) -> None:
    with pymongo.MongoClient(url) as client:
        collection = client.get_default_database()[table]
        collection.drop_indexes()
        while documents := [
            dict(zip(_COLUMNS, row, strict=True), data=msgspec.json.decode(row[3]))
            for row in itertools.islice(rows, 5000)
        ]:
            collection.insert_many(documents)
        collection.create_indexes([index for step in MIGRATIONS for index in step.get(table, ())])


def _into_postgresql(url: str, table: str, rows: Iterator[tuple]) -> None:
    with psycopg.connect(url) as db:
        with db.cursor().copy(f"COPY {table} ({','.join(_COLUMNS)}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        # As autovacuum has done by the end of such a crawl.
        db.execute(f"ANALYZE {table}")


async def check_against_crawls(url: str, count: int = 100) -> None:
    """Fails unless the rows that are loaded equal those that real writes leave."""
    schemas = {"product-v1": Schema("product-v1", {"x-key": "sku"})}
    async with opened(url) as store:
        for day, run_id in enumerate(_RUNS):
            run, records = await runs.begin_run(store, SPIDER, run_id), []
            for number in _numbers(day, count):
                source = f"https://shop.test/{_page(number)}"
                capture = Capture(_TIMES[day], source, schema_version="product-v1")
                item = msgspec.json.decode(_product(number, day)[1])
                records.append(record := to_record(item, capture, schemas))
                record.sighting = Sighting(run, Place(_page(number)))
            await store.write(SPIDER, records, MergeRule())
        current = await everything(store.records(SPIDER, RecordFilter()))
        written = current, await store.revisions(SPIDER, current)
    for records, rows in zip(written, _tables(count).values(), strict=True):
        loaded = [Record(*row[1:]) for row in rows]
        assert {one.key: one for one in records} == {one.key: one for one in loaded}
