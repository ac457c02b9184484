"""The default store: one file, which any number of processes on one machine write at once."""

import asyncio
import json
import sqlite3
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from crawler.errors import ConfigError
from crawler.stores.base import PAGE, BatchRejected, guarded, pages
from crawler.stores.merge import SEEN_COLUMNS, MergeRule, plan
from crawler.stores.record import (
    COLUMNS,
    Quarantined,
    Record,
    RecordFilter,
    Version,
    WriteResult,
    from_json,
)
from crawler.stores.sql import BY_KEYS, ENTRY_COLUMNS, SqlStore, to_json
from crawler.stores.sqlite.tables import KEYS, MIGRATIONS
from crawler.stores.visits import PAGE_FIELDS, Page, upsert_clause

_T = TypeVar("_T")
_BUSY_SECONDS = 10

_RECORD = ", ".join(COLUMNS)
_values_of = attrgetter(*COLUMNS)
_page_values = attrgetter(*PAGE_FIELDS)
_SEEN = ", ".join(f"{name} = excluded.{name}" for name in SEEN_COLUMNS)


class SQLiteStore(SqlStore):
    """The store in an SQLite file. It has its own thread, so that the disk stalls no download.

    That thread must win the GIL back after every row it steps through, which takes up to 5 ms in a
    busy worker. So a write moves all its rows in one step, in each direction.
    """

    driver_errors = (sqlite3.DatabaseError, OSError)
    local = True

    def __init__(self, url: str) -> None:
        name = url.partition("://")[2]
        if not name.startswith("/") or name == "/:memory:" or "?" in name or "://" in name:
            raise ConfigError(
                "FLEET_STORE has an SQLite URL that names no file. Write sqlite:///relative/file.db"
                ", sqlite:////absolute/file.db, or sqlite:/// for the file in FLEET_DIR, and put "
                "commas between URLs."
            )
        self.path = Path(unquote(name[1:])).expanduser().resolve()
        super().__init__(f"sqlite:///{self.path}")
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._db: sqlite3.Connection

    async def _run(self, work: Callable[..., _T], *args: Any) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *args)

    @guarded
    async def open(self) -> None:
        await self._run(self._open)

    def _open(self) -> None:
        if self.create:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self._db = _connect(self.path if self.create or self.path.exists() else ":memory:")
        found = self._format()
        # A commit reaches the disk before its job is acknowledged.
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute("PRAGMA journal_size_limit = 67108864")
        # Room for the pages that one batch changes. Half of it costs a tenth more CPU.
        self._db.execute("PRAGMA cache_size = -8192")
        if found == len(MIGRATIONS):
            return
        self._use_write_ahead_log()
        with self._transaction():
            self._db.execute("CREATE TABLE IF NOT EXISTS fleet_format (version INTEGER NOT NULL)")
            for version in range(self._format(), len(MIGRATIONS)):
                for statement in MIGRATIONS[version]:
                    self._db.execute(statement)
                self._db.execute("INSERT INTO fleet_format VALUES (?)", (version + 1,))

    def _format(self) -> int:
        query = "SELECT 1 FROM sqlite_master WHERE name = 'fleet_format'"
        if not self._db.execute(query).fetchall():
            return 0
        [(found,)] = self._db.execute("SELECT coalesce(max(version), 0) FROM fleet_format")
        self.check_format(found, len(MIGRATIONS))
        return int(found)

    def _use_write_ahead_log(self) -> None:
        # This statement ignores the busy timeout when two processes race to make the switch.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    async def close(self) -> None:
        if hasattr(self, "_db"):
            await self._run(self._db.close)
            del self._db
        self._thread.shutdown(wait=False)

    def _transaction(self) -> sqlite3.Connection:
        """For a ``with`` block, which commits it or rolls it back."""
        self._db.execute("BEGIN IMMEDIATE")
        return self._db

    def _put(
        self, table: str, columns: str, rows: Sequence[Sequence[Any]], changes: str = ""
    ) -> None:
        if not rows:
            return
        width = len(rows[0])
        # Before SQLite 3.32, a statement takes only 999 values.
        most = min(PAGE, (self._db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) - 1) // width)
        for page in pages(rows, most):
            # Few sizes, as the driver keeps each statement, with the values that it last took.
            size = min(most, 1 << (len(page) - 1).bit_length())
            values = [*chain.from_iterable(page), *[0] * (width * (size - len(page))), len(page)]
            self._db.execute(_upsert(table, columns, changes, size), values)

    def _rows(self, names: Sequence[str], source: str, *given: Any) -> list[Any]:
        columns, (source, values) = self._list(names), _translate(source, given)
        query = f"SELECT json_group_array(json_array({columns})) FROM {source}"
        try:
            [(rows,)] = self._db.execute(query, values)
        except sqlite3.DataError:
            # Together they are more than one value holds, which is a gigabyte.
            return self._db.execute(f"SELECT {columns} FROM {source}", values).fetchall()
        return list(from_json(rows))

    @guarded
    async def _select(self, columns: Sequence[str], source: str, *values: Any) -> list[Any]:
        return await self._run(self._rows, columns, source, *values)

    async def _delete(self, source: str, *values: Any) -> None:
        await self._change(self._db.execute, *_translate(f"DELETE FROM {source}", values))

    @guarded
    async def _change(self, work: Callable[..., object], *args: Any) -> None:
        def atomically() -> None:
            with self._transaction():
                work(*args)

        await self._run(atomically)

    @guarded
    async def _merge(
        self, spider: str, records: Sequence[Record], rule: MergeRule
    ) -> Sequence[WriteResult]:
        try:
            return await self._run(self._merge_now, spider, records, rule)
        except sqlite3.IntegrityError as error:
            raise BatchRejected(self.explain(error)) from None

    def _merge_now(
        self, spider: str, records: Sequence[Record], rule: MergeRule
    ) -> list[WriteResult]:
        keys = [record.key for record in records]
        with self._transaction():
            rows = self._rows(COLUMNS, f"fleet_records {BY_KEYS}", spider, keys)
            writes = plan((Record(*row) for row in rows), records, rule)
            for table, versions in (
                ("fleet_revisions", writes.superseded),
                ("fleet_records", writes.inserted + writes.replaced),
            ):
                self._put(table, _RECORD, [(spider, *_values_of(each)) for each in versions])
            # Naming only the columns that move spares the other indexes.
            seen = [(spider, *_values_of(each)) for each in writes.seen]
            self._put("fleet_records", _RECORD, seen, _SEEN)
        return writes.outcomes

    async def records_at(self, spider: str, urls: Sequence[str]) -> list[Record]:
        source = "fleet_records INDEXED BY fleet_records_url WHERE spider = ? AND source_url IN ?"
        return await self._records(source, spider, list(urls))

    def _records_query(
        self, query: str, values: list[Any], selection: RecordFilter
    ) -> tuple[str, list[Any]]:
        if days := selection.days():
            query = f"""{query} AND published_day BETWEEN ? AND ? UNION ALL
                {query} AND published_day IS NULL AND substr(captured_at, 1, 10) BETWEEN ? AND ?"""
            return query, [*values, *days] * 2
        return query, values

    async def _stream(self, query: str, *values: Any) -> AsyncGenerator[list[Any], None]:
        if not self.path.exists():
            return
        try:
            db = await self._run(_connect, self.path)
            try:
                cursor = await self._run(db.execute, *_translate(query, values))
                while rows := await self._run(cursor.fetchmany, PAGE):
                    yield rows
            finally:
                db.close()
        except self.driver_errors as error:
            raise self.unavailable(error) from None

    def _named_revisions(self, spider: str, names: Sequence[Version]) -> tuple[str, list[Any]]:
        keys: dict[str, dict[int, list[str]]] = {}
        for key, kind, revision in names:
            keys.setdefault(kind, {}).setdefault(revision, []).append(key)
        source = """(SELECT r.* FROM json_each(?) AS kinds
            CROSS JOIN json_each(kinds.value) AS numbers CROSS JOIN json_each(numbers.value) AS keys
            CROSS JOIN fleet_revisions AS r
            WHERE r.spider = ? AND r.key = keys.value AND r.kind = kinds.key
            AND r.revision = CAST(numbers.key AS integer))"""
        return source, [to_json(keys), spider]

    async def put_pages(self, spider: str, series: str, visits: Sequence[Page]) -> None:
        rows = [(spider, series, *_page_values(visit)) for visit in visits]
        columns = self._list(["series", *PAGE_FIELDS])
        await self._change(self._put, "fleet_pages", columns, rows, upsert_clause("max"))

    async def quarantine(self, spider: str, entries: Sequence[Quarantined]) -> None:
        rows = [(spider, *astuple(entry)) for entry in entries]
        await self._change(self._put, "fleet_quarantine", self._list(ENTRY_COLUMNS), rows)

    async def quarantined_from(self, spider: str, url: str) -> list[Quarantined]:
        source = "fleet_quarantine WHERE spider = ? AND source_url = ?"
        return [Quarantined(*row) for row in await self._select(ENTRY_COLUMNS, source, spider, url)]

    async def put_notes(self, spider: str, kind: str, notes: Mapping[str, Any]) -> None:
        if rows := [(spider, kind, key, json.dumps(value)) for key, value in notes.items()]:
            await self._change(self._put, "fleet_notes", "kind, key, value", rows)


@lru_cache(maxsize=256)
def _upsert(table: str, columns: str, changes: str, count: int) -> str:
    """A statement that takes ``count`` rows, and then how many of them to write."""
    names, key = columns.split(", "), KEYS[table]
    # Not REPLACE, which deletes any other row that clashes in a unique index of the user's.
    changes = changes or ", ".join(f"{n} = excluded.{n}" for n in names if n not in key.split(", "))
    marks = ",".join([f"(?{',?' * len(names)})"] * count)
    return (
        f"INSERT INTO {table} (spider, {columns}) SELECT * FROM (VALUES {marks}) LIMIT ? "
        f"ON CONFLICT (spider, {key}) DO UPDATE SET {changes}"
    )


def _translate(query: str, values: Sequence[Any]) -> tuple[str, list[Any]]:
    """SQLite takes a list as JSON."""
    query = query.replace("IN ?", "IN (SELECT value FROM json_each(?))")
    return query, [to_json(value) if isinstance(value, list) else value for value in values]


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(
        path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
