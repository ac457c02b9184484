"""PostgreSQL: every record as JSONB, and articles in typed columns as well."""

import json
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from datetime import date
from typing import Any

import psycopg
from psycopg import AsyncConnection, errors

from crawler.errors import ConfigError
from crawler.stores.base import PAGE, BatchRejected, Store, by_day, earlier, guarded, pages
from crawler.stores.merge import SEEN_COLUMNS, MergeRule, WritePlan, plan
from crawler.stores.postgresql.connection import Connection, is_rejection
from crawler.stores.postgresql.tables import COPY_ARTICLES, MIGRATIONS
from crawler.stores.record import COLUMNS, Quarantined, Record, RecordFilter, WriteResult
from crawler.stores.urls import describe
from crawler.stores.visits import PAGE_FIELDS, Page, upsert_clause

_MIGRATION_LOCK = 0x666C656574
#: Indexing a large table takes longer than any other statement may.
_MIGRATION_SECONDS = 3600
# A database in SQL_ASCII takes any text as it comes, but none that is written as \u00e9.
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def _as_text(names: Iterable[str]) -> str:
    """A select list that gives each column in the form that the other stores keep."""
    forms = {"data": "data::text", "published_day": "to_char(published_day, 'YYYY-MM-DD')"}
    for name in ("captured_at", "last_seen_at", "gone_at"):
        forms[name] = f"""to_char({name} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"""
    return ", ".join(forms.get(name, name) for name in names)


_COLUMNS = ", ".join(COLUMNS)
_RECORD = _as_text(COLUMNS)
_WITHOUT_DATA = _RECORD.replace("data::text", "'{}'")
_PAGE = ", ".join(PAGE_FIELDS)
_OF_SERIES = "fleet_pages WHERE spider = %s AND series = %s"
_ENTRY = _as_text(field.name for field in fields(Quarantined))
_GIVEN = "jsonb_populate_recordset(NULL::fleet_records, %s::jsonb) given"
_SAME = "(r.spider, r.key, r.kind) = (%s, given.key, given.kind)"
_BY_KEYS = "WHERE spider = %s AND key = ANY(%s)"
_BY_URLS = """WHERE spider = %s AND source_url = ANY(%s)
    AND left(source_url, 400) COLLATE "C" = ANY(%s)"""


class _LostRace(Exception):
    """Another writer inserted a record that this transaction had found missing."""


class PostgresStore(Store):
    """The store in a PostgreSQL database."""

    driver_errors = (psycopg.Error, OSError)

    def __init__(self, url: str) -> None:
        super().__init__(describe(url))
        self._connection = Connection(url)

    @guarded
    async def _query(self, query: str, *values: Any) -> list[Any]:
        async with self._connection.turn() as db:
            cursor = await db.execute(query, values)
            return await cursor.fetchall() if cursor.description else []

    async def _stream(self, query: str, *values: Any) -> AsyncGenerator[list[Any], None]:
        """Read one snapshot, on a connection of its own so that writes can go on."""
        try:
            db = await self._connection.connect()
            async with db, db.transaction(), db.cursor("fleet") as cursor:
                await cursor.execute(query, values)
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
        query = f"SELECT {_RECORD} FROM fleet_records {_BY_KEYS} ORDER BY key, kind FOR UPDATE"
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

    async def _known(self, spider: str, keys: Sequence[str]) -> Iterable[str]:
        rows = await self._query(f"SELECT key FROM fleet_records {_BY_KEYS}", spider, list(keys))
        return [key for (key,) in rows]

    async def get(self, spider: str, keys: Sequence[str]) -> list[Record]:
        query = f"SELECT {_RECORD} FROM fleet_records {_BY_KEYS}"
        return [Record(*row) for row in await self._query(query, spider, list(keys))]

    async def daily_counts(
        self, spider: str, first: date, last: date
    ) -> dict[date, dict[str | None, int]]:
        query = """SELECT published_day, section, count(*) FROM fleet_records
            WHERE spider = %s AND published_day BETWEEN %s AND %s GROUP BY 1, 2"""
        return by_day(await self._query(query, spider, first, last))

    async def records_at(self, spider: str, urls: Sequence[str]) -> list[Record]:
        query = f"SELECT {_RECORD} FROM fleet_records {_BY_URLS}"
        return [Record(*row) for row in await self._query(query, spider, *_with_starts(urls))]

    async def records(
        self, spider: str, selection: RecordFilter
    ) -> AsyncGenerator[list[Record], None]:
        columns = _RECORD if selection.with_data else _WITHOUT_DATA
        query = f"SELECT {columns} FROM fleet_records WHERE spider = %s"
        values: list[Any] = [spider]
        for condition, value in (
            ("section = ANY(%s)", list(selection.sections)),
            ("noted_run >= %s", selection.noted_since),
            ("changed_run >= %s", selection.changed_since),
        ):
            if value:
                query += f" AND {condition}"
                values.append(value)
        if days := selection.days():
            query += """ AND (published_day BETWEEN %s AND %s OR published_day IS NULL
                AND (captured_at AT TIME ZONE 'UTC')::date BETWEEN %s AND %s)"""
            values += days * 2
        if selection.after:
            query += " AND key >= %s AND (key, kind) > (%s, %s) ORDER BY key, kind"
            values += [selection.after[0], *selection.after]
        async for rows in self._stream(query, *values):
            yield [Record(*row) for row in rows]

    async def revisions(self, spider: str, records: Sequence[Record]) -> list[Record]:
        query = f"SELECT {_RECORD} FROM fleet_revisions {_BY_KEYS}"
        rows = await self._query(query, spider, [record.key for record in records])
        return earlier(records, (Record(*row) for row in rows))

    async def versions(self, spider: str, names: Sequence[tuple[str, str, int]]) -> list[Record]:
        query = f"""SELECT {_RECORD} FROM fleet_revisions {_BY_KEYS} AND (key, kind, revision)
            IN (SELECT * FROM unnest(%s::text[], %s::text[], %s::integer[]))"""
        parts = [list(part) for part in zip(*names, strict=True)]
        rows = await self._query(query, spider, parts[0], *parts) if names else []
        return [Record(*row) for row in rows]

    async def put_pages(self, spider: str, series: str, visits: Sequence[Page]) -> None:
        query = f"""INSERT INTO fleet_pages (spider, series, {_PAGE}) SELECT %s, %s, {_PAGE}
            FROM jsonb_populate_recordset(NULL::fleet_pages, %s::jsonb)
            ON CONFLICT (id, series, spider) DO UPDATE SET {upsert_clause("greatest")}"""
        rows = [{name: getattr(visit, name) for name in PAGE_FIELDS} for visit in visits]
        await self._query(query, spider, series, _to_json(rows))

    async def get_pages(self, spider: str, series: str, ids: Sequence[str]) -> list[Page]:
        query = f"SELECT {_PAGE} FROM {_OF_SERIES} AND id = ANY(%s)"
        return [Page(*row) for row in await self._query(query, spider, series, list(ids))]

    async def unread_pages(
        self, spider: str, series: str, run: int
    ) -> AsyncGenerator[list[Page], None]:
        query = f"""SELECT {_PAGE} FROM {_OF_SERIES}
            AND (visited < %s OR links_unsure >= %s) AND links != ''"""
        async for rows in self._stream(query, spider, series, run, run):
            yield [Page(*row) for row in rows]

    async def cut_listings(self, spider: str, series: str, run: int) -> list[str]:
        query = f"SELECT id FROM {_OF_SERIES} AND next_failed >= %s"
        return [page_id for (page_id,) in await self._query(query, spider, series, run)]

    async def count_failed(
        self, spider: str, series: str, run: int, parents: Sequence[str]
    ) -> dict[str, int]:
        query = f"""SELECT parent, count(*) FROM {_OF_SERIES} AND parent = ANY(%s)
            AND greatest(records_unsure, not_found) >= %s GROUP BY 1"""
        return dict(await self._query(query, spider, series, list(parents), run))

    async def forget_pages(self, spider: str, series: str, run: int) -> None:
        query = f"DELETE FROM {_OF_SERIES} AND visited <= %s AND kept < visited"
        await self._query(query, spider, series, run)

    async def quarantine(self, spider: str, entries: Sequence[Quarantined]) -> None:
        query = """INSERT INTO fleet_quarantine
            SELECT %s, id, source_url, schema_version, captured_at, reason, item
            FROM jsonb_populate_recordset(NULL::fleet_quarantine, %s::jsonb)
            ON CONFLICT (spider, id)
            DO UPDATE SET captured_at = excluded.captured_at, reason = excluded.reason"""
        for page in pages(sorted(entries, key=lambda entry: entry.id), 100):
            await self._query(query, spider, _to_json([asdict(entry) for entry in page]))

    async def quarantined_from(self, spider: str, url: str) -> list[Quarantined]:
        query = f"SELECT {_ENTRY} FROM fleet_quarantine {_BY_URLS}"
        return [Quarantined(*row) for row in await self._query(query, spider, *_with_starts([url]))]

    async def quarantined(self, spider: str) -> AsyncGenerator[list[Quarantined], None]:
        query = f"SELECT {_ENTRY} FROM fleet_quarantine WHERE spider = %s"
        async for rows in self._stream(query, spider):
            yield [Quarantined(*row) for row in rows]

    async def release(self, spider: str, ids: Sequence[str]) -> None:
        query = "DELETE FROM fleet_quarantine WHERE spider = %s AND id = ANY(%s)"
        await self._query(query, spider, list(ids))

    async def put_notes(self, spider: str, kind: str, notes: Mapping[str, Any]) -> None:
        query = """INSERT INTO fleet_notes SELECT %s, %s, key, value FROM jsonb_each_text(%s::jsonb)
            ON CONFLICT (spider, kind, key) DO UPDATE SET value = excluded.value"""
        encoded = {key: json.dumps(value) for key, value in notes.items()}
        await self._query(query, spider, kind, _to_json(encoded))

    async def get_notes(self, spider: str, kind: str, keys: Iterable[str]) -> dict[str, Any]:
        return await self._notes("key = ANY(%s)", spider, kind, list(keys))

    async def list_notes(
        self, spider: str, kind: str, first: str = "", last: str | None = None
    ) -> dict[str, Any]:
        if last is None:
            return await self._notes("key >= %s", spider, kind, first)
        return await self._notes("key BETWEEN %s AND %s", spider, kind, first, last)

    async def _notes(self, condition: str, *values: Any) -> dict[str, Any]:
        query = f"""SELECT key, value FROM fleet_notes
            WHERE spider = %s AND kind = %s AND {condition} ORDER BY key"""
        return {key: json.loads(value) for key, value in await self._query(query, *values)}

    async def delete_notes(self, spider: str, kind: str, keys: Iterable[str]) -> None:
        query = "DELETE FROM fleet_notes WHERE spider = %s AND kind = %s AND key = ANY(%s)"
        await self._query(query, spider, kind, list(keys))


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
    rows = []
    for record in records:
        head = _to_json({name: getattr(record, name) for name in COLUMNS if name != "data"})
        rows.append(f'{head[:-1]},"data":{record.data}}}' if with_data else head)
    return f"[{','.join(rows)}]"
