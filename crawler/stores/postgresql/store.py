"""PostgreSQL: every record as JSONB, and articles in typed columns as well."""

import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import asdict
from operator import attrgetter
from typing import Any

import msgspec
import psycopg
from psycopg import AsyncConnection, errors

from crawler.errors import ConfigError
from crawler.stores.base import PAGE, BatchRejected, guarded, pages
from crawler.stores.merge import SEEN_COLUMNS, MergeRule, WritePlan, plan
from crawler.stores.postgresql.connection import Connection, is_rejection
from crawler.stores.postgresql.tables import COPY_ARTICLES, MIGRATIONS
from crawler.stores.record import COLUMNS, Quarantined, Record, RecordFilter, Version, WriteResult
from crawler.stores.sql import BY_KEYS, ENTRY_COLUMNS, SqlStore, to_json
from crawler.stores.urls import describe
from crawler.stores.visits import PAGE_FIELDS, Page, upsert_clause

_MIGRATION_LOCK = 0x666C656574
#: Indexing a large table takes longer than any other statement may.
_MIGRATION_SECONDS = 3600
#: How to select a column in the form that the other stores keep.
_AS_TEXT = {"data": "data::text", "published_day": "to_char(published_day, 'YYYY-MM-DD')"} | {
    name: f"""to_char({name} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"""
    for name in ("captured_at", "last_seen_at", "gone_at")
}
_COLUMNS = ", ".join(COLUMNS)
_values_of = attrgetter(*COLUMNS)
_PAGE = ", ".join(PAGE_FIELDS)
_GIVEN = "jsonb_populate_recordset(NULL::fleet_records, %s::jsonb) given"
_SAME = "(r.spider, r.key, r.kind) = (%s, given.key, given.kind)"
_BY_URLS = 'WHERE spider = ? AND source_url IN ? AND left(source_url, 400) COLLATE "C" IN ?'


def _translate(query: str) -> str:
    return query.replace("IN ?", "= ANY(?)").replace("?", "%s")


_BY_KEYS = _translate(BY_KEYS)


class _LostRace(Exception):
    """Another writer inserted a record that this transaction had found missing."""


class PostgresStore(SqlStore):
    """The store in a PostgreSQL database."""

    driver_errors = (psycopg.Error, OSError)
    _BYTEWISE = 'COLLATE "C"'

    def __init__(self, url: str) -> None:
        super().__init__(describe(url))
        self._connection = Connection(url)

    @guarded
    async def _query(self, query: str, *values: Any) -> list[Any]:
        async with self._connection.turn() as db:
            cursor = await db.execute(_translate(query), values)
            return await cursor.fetchall() if cursor.description else []

    def _list(self, columns: Sequence[str]) -> str:
        return ", ".join(_AS_TEXT.get(name, name) for name in columns)

    async def _select(self, columns: Sequence[str], source: str, *values: Any) -> list[Any]:
        return await self._query(f"SELECT {self._list(columns)} FROM {source}", *values)

    async def _delete(self, source: str, *values: Any) -> None:
        await self._query(f"DELETE FROM {source}", *values)

    async def _stream(self, query: str, *values: Any) -> AsyncGenerator[list[Any], None]:
        try:
            db = await self._connection.connect()
            async with db, db.transaction(), db.cursor("fleet") as cursor:
                await cursor.execute(_translate(query), values)
                while rows := await cursor.fetchmany(PAGE):
                    yield rows
        except self.driver_errors as error:
            raise self.unavailable(error) from None

    @guarded
    async def open(self) -> None:
        async with self._connection.turn() as db:
            # Without a lock, so that a role that may only read can export.
            if await self._format(db) == len(MIGRATIONS):
                return
            encoding = db.info.parameter_status("server_encoding")
        # Neither a record nor its entry in the quarantine could be written, which has no end.
        if encoding not in {"UTF8", "SQL_ASCII"}:
            raise ConfigError(
                f"The store {self.description} has the encoding {encoding}, which cannot hold "
                "all text. Name a database that was created with ENCODING 'UTF8' in FLEET_STORE."
            )
        async with self._connection.transaction(_MIGRATION_SECONDS) as db:
            await db.execute("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
            await db.execute("CREATE TABLE IF NOT EXISTS fleet_format (version integer NOT NULL)")
            for version in range(await self._format(db), len(MIGRATIONS)):
                await db.execute(MIGRATIONS[version])
                await db.execute("INSERT INTO fleet_format VALUES (%s)", [version + 1])

    async def _format(self, db: AsyncConnection[Any]) -> int:
        [(table,)] = await (await db.execute("SELECT to_regclass('fleet_format')")).fetchall()
        if table is None:
            return 0
        cursor = await db.execute("SELECT coalesce(max(version), 0) FROM fleet_format")
        [(found,)] = await cursor.fetchall()
        self.check_format(found, len(MIGRATIONS))
        return int(found)

    async def close(self) -> None:
        await self._connection.close()

    @guarded
    async def _merge(
        self, spider: str, records: Sequence[Record], rule: MergeRule
    ) -> Sequence[WriteResult]:
        query = f"""SELECT {self._list(COLUMNS)} FROM fleet_records {_BY_KEYS}
            ORDER BY key, kind FOR UPDATE"""
        while True:
            try:
                async with self._connection.transaction() as db:
                    cursor = await db.execute(query, [spider, [each.key for each in records]])
                    writes = plan((Record(*row) for row in await cursor.fetchall()), records, rule)
                    await _apply(db, spider, writes)
                return writes.outcomes
            except (_LostRace, errors.DeadlockDetected):
                continue
            except psycopg.Error as error:
                if is_rejection(error):
                    raise BatchRejected(self.explain(error)) from None
                raise

    async def records_at(self, spider: str, urls: Sequence[str]) -> list[Record]:
        return await self._records(f"fleet_records {_BY_URLS}", spider, *_with_starts(urls))

    def _records_query(
        self, query: str, values: list[Any], selection: RecordFilter
    ) -> tuple[str, list[Any]]:
        if days := selection.days():
            query += """ AND (published_day BETWEEN ? AND ? OR published_day IS NULL
                AND (captured_at AT TIME ZONE 'UTC')::date BETWEEN ? AND ?)"""
            return query, [*values, *days * 2]
        return query, values

    def _named_revisions(self, spider: str, names: Sequence[Version]) -> tuple[str, list[Any]]:
        # OFFSET keeps the planner from joining by a scan of the table.
        source = """(SELECT r.* FROM jsonb_array_elements(?::jsonb) AS name, LATERAL (
            SELECT * FROM fleet_revisions WHERE key = name->>0 AND spider = ? AND kind = name->>1
            AND revision = (name->>2)::integer OFFSET 0) AS r) AS named"""
        return source, [to_json(names), spider]

    async def put_pages(self, spider: str, series: str, visits: Sequence[Page]) -> None:
        query = f"""INSERT INTO fleet_pages (spider, series, {_PAGE}) SELECT %s, %s, {_PAGE}
            FROM jsonb_populate_recordset(NULL::fleet_pages, %s::jsonb)
            ON CONFLICT (id, series, spider) DO UPDATE SET {upsert_clause("greatest")}"""
        await self._query(query, spider, series, to_json(visits))

    async def quarantine(self, spider: str, entries: Sequence[Quarantined]) -> None:
        query = """INSERT INTO fleet_quarantine
            SELECT %s, id, source_url, schema_version, captured_at, reason, item
            FROM jsonb_populate_recordset(NULL::fleet_quarantine, %s::jsonb)
            ON CONFLICT (spider, id)
            DO UPDATE SET captured_at = excluded.captured_at, reason = excluded.reason"""
        for page in pages(sorted(entries, key=lambda entry: entry.id), 100):
            await self._query(query, spider, to_json([asdict(entry) for entry in page]))

    async def quarantined_from(self, spider: str, url: str) -> list[Quarantined]:
        source, values = f"fleet_quarantine {_BY_URLS}", (spider, *_with_starts([url]))
        return [Quarantined(*row) for row in await self._select(ENTRY_COLUMNS, source, *values)]

    async def put_notes(self, spider: str, kind: str, notes: Mapping[str, Any]) -> None:
        query = """INSERT INTO fleet_notes SELECT %s, %s, key, value FROM jsonb_each_text(%s::jsonb)
            ON CONFLICT (spider, kind, key) DO UPDATE SET value = excluded.value"""
        encoded = {key: json.dumps(value) for key, value in notes.items()}
        await self._query(query, spider, kind, to_json(encoded))


def _with_starts(urls: Sequence[str]) -> tuple[list[str], list[str]]:
    return list(urls), [url[:400] for url in urls]


async def _apply(db: AsyncConnection[Any], spider: str, writes: WritePlan) -> None:
    insert = f"(spider, {_COLUMNS}) SELECT %s, {_COLUMNS} FROM {_GIVEN}"
    if writes.inserted:
        # In one order, so that two writers seldom deadlock.
        cursor = await db.execute(
            f"INSERT INTO fleet_records {insert} ON CONFLICT (spider, key, kind) DO NOTHING",
            [spider, _rows(sorted(writes.inserted, key=lambda record: record.identity))],
        )
        if cursor.rowcount != len(writes.inserted):
            raise _LostRace
    if writes.superseded:
        await db.execute(
            f"""INSERT INTO fleet_revisions {insert} ON CONFLICT (spider, key, kind, revision)
            DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in COLUMNS)}""",
            [spider, _rows(writes.superseded)],
        )
    for records, names in ((writes.replaced, COLUMNS[2:]), (writes.seen, SEEN_COLUMNS)):
        if records:
            changes = ", ".join(f"{name} = given.{name}" for name in names)
            await db.execute(
                f"UPDATE fleet_records r SET {changes} FROM {_GIVEN} "
                f"WHERE {_SAME} AND r.key = ANY(%s)",
                [_rows(records, "data" in names), spider, [record.key for record in records]],
            )
    if replaced := [record.key for record in writes.replaced if record.kind == "article"]:
        await db.execute(f"DELETE FROM fleet_articles {_BY_KEYS}", [spider, replaced])
    if keys := replaced + [record.key for record in writes.inserted if record.kind == "article"]:
        await db.execute(COPY_ARTICLES, [spider, keys])


def _rows(records: Sequence[Record], with_data: bool = True) -> str:
    """One JSON array, with each record's data spliced in as the text that it already is."""
    rows = [dict(zip(COLUMNS, _values_of(record), strict=True)) for record in records]
    for row in rows:
        row["data"] = msgspec.Raw(row["data"]) if with_data else None
    return to_json(rows)
