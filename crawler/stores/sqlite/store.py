"""The default store: one file, which any number of processes on one machine write at once."""

import asyncio
import json
import sqlite3
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager
from dataclasses import astuple, fields
from datetime import date
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from crawler.errors import ConfigError
from crawler.stores.base import PAGE, BatchRejected, Store, by_day, earlier, guarded, pages
from crawler.stores.merge import SEEN_COLUMNS, MergeRule, plan
from crawler.stores.record import COLUMNS, Quarantined, Record, RecordFilter, WriteResult
from crawler.stores.sqlite.tables import KEYS, MIGRATIONS
from crawler.stores.visits import PAGE_FIELDS, Page, upsert_clause

_T = TypeVar("_T")
_BUSY_SECONDS = 10

_RECORD = ", ".join(COLUMNS)
_WITHOUT_DATA = ", ".join("'{}'" if name == "data" else name for name in COLUMNS)
_PAGE = ", ".join(PAGE_FIELDS)
_ENTRY = ", ".join(field.name for field in fields(Quarantined))
_values_of = attrgetter(*COLUMNS)
_page_values = attrgetter(*PAGE_FIELDS)
_SEEN = ", ".join(f"{name} = excluded.{name}" for name in SEEN_COLUMNS)
_IN = "IN (SELECT value FROM json_each(?))"
_BY_KEYS = f"fleet_records WHERE spider = ? AND key {_IN}"
_OF_SERIES = "fleet_pages WHERE spider = ? AND series = ?"


class SQLiteStore(Store):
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
        #: When off, a missing file reads as an empty store and stays missing.
        self.create = True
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
        self._db.execute("PRAGMA cache_size = -16384")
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
        if not self._db.execute(
            "SELECT 1 FROM sqlite_master WHERE name = 'fleet_format'"
        ).fetchall():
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

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        try:
            yield
            self._db.commit()
        except BaseException:
            self._db.rollback()
            raise

    def _put(
        self, table: str, columns: str, rows: Sequence[Sequence[Any]], changes: str = ""
    ) -> None:
        names, key = columns.split(", "), KEYS[table]
        # Not REPLACE, which deletes any other row that clashes in a unique index of the user's.
        changes = changes or ", ".join(
            f"{n} = excluded.{n}" for n in names if n not in key.split(", ")
        )
        width = len(names) + 1
        # Before SQLite 3.32, a statement takes only 999 values.
        most = min(PAGE, self._db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width)
        for page in pages(rows, most):
            marks = ",".join([f"({','.join('?' * width)})"] * len(page))
            self._db.execute(
                f"INSERT INTO {table} (spider, {columns}) VALUES {marks} "
                f"ON CONFLICT (spider, {key}) DO UPDATE SET {changes}",
                [value for row in page for value in row],
            )

    def _rows(self, columns: str, source: str, *values: Any) -> list[list[Any]]:
        query = f"SELECT json_group_array(json_array({columns})) FROM {source}"
        try:
            [(rows,)] = self._db.execute(query, values)
        except sqlite3.DataError:
            # Together they are more than one value holds, which is a gigabyte.
            return [
                list(row) for row in self._db.execute(f"SELECT {columns} FROM {source}", values)
            ]
        return list(json.loads(rows))

    @guarded
    async def _select(self, columns: str, source: str, *values: Any) -> list[list[Any]]:
        return await self._run(self._rows, columns, source, *values)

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
        keys = json.dumps([record.key for record in records])
        with self._transaction():
            rows = self._rows(_RECORD, _BY_KEYS, spider, keys)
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

    async def _known(self, spider: str, keys: Sequence[str]) -> Iterable[str]:
        return [key for (key,) in await self._select("key", _BY_KEYS, spider, json.dumps(keys))]

    async def get(self, spider: str, keys: Sequence[str]) -> list[Record]:
        rows = await self._select(_RECORD, _BY_KEYS, spider, json.dumps(keys))
        return [Record(*row) for row in rows]

    async def daily_counts(
        self, spider: str, first: date, last: date
    ) -> dict[date, dict[str | None, int]]:
        source = """(SELECT published_day, section, count(*) AS records FROM fleet_records
            WHERE spider = ? AND published_day BETWEEN ? AND ? GROUP BY 1, 2)"""
        columns = "published_day, section, records"
        return by_day(await self._select(columns, source, spider, str(first), str(last)))

    async def records_at(self, spider: str, urls: Sequence[str]) -> list[Record]:
        source = f"fleet_records INDEXED BY fleet_records_url WHERE spider = ? AND source_url {_IN}"
        return [
            Record(*row) for row in await self._select(_RECORD, source, spider, json.dumps(urls))
        ]

    async def records(
        self, spider: str, selection: RecordFilter
    ) -> AsyncGenerator[list[Record], None]:
        columns = _RECORD if selection.with_data else _WITHOUT_DATA
        query = f"SELECT {columns} FROM fleet_records WHERE spider = ?"
        values: list[Any] = [spider]
        for condition, value in (
            (f"section {_IN}", selection.sections and json.dumps(selection.sections)),
            (f"{'+' if selection.after else ''}noted_run >= ?", selection.noted_since),
            ("changed_run >= ?", selection.changed_since),
        ):
            if value:
                query += f" AND {condition}"
                values.append(value)
        if selection.after:
            query += " AND (key, kind) > (?, ?)"
            values += selection.after
        if days := selection.days():
            query = f"""{query} AND published_day BETWEEN ? AND ? UNION ALL
                {query} AND published_day IS NULL AND substr(captured_at, 1, 10) BETWEEN ? AND ?"""
            values = [*values, *days] * 2
        if selection.after:
            query += " ORDER BY key, kind"
        async with aclosing(self._stream(query, values)) as stream:
            async for rows in stream:
                yield [Record(*row) for row in rows]

    async def _stream(self, query: str, values: Sequence[Any]) -> AsyncGenerator[list[Any], None]:
        """Read one snapshot, on a connection of its own so that writes can go on."""
        if not self.path.exists():
            return
        try:
            db = await self._run(_connect, self.path)
            try:
                cursor = await self._run(db.execute, query, values)
                while rows := await self._run(cursor.fetchmany, PAGE):
                    yield rows
            finally:
                db.close()
        except self.driver_errors as error:
            raise self.unavailable(error) from None

    async def revisions(self, spider: str, records: Sequence[Record]) -> list[Record]:
        keys = json.dumps([record.key for record in records])
        source = f"fleet_revisions WHERE spider = ? AND key {_IN}"
        rows = await self._select(_RECORD, source, spider, keys)
        return earlier(records, (Record(*row) for row in rows))

    async def versions(self, spider: str, names: Sequence[tuple[str, str, int]]) -> list[Record]:
        source = """(SELECT r.* FROM json_each(?) AS name CROSS JOIN fleet_revisions AS r
            WHERE r.spider = ? AND r.key = json_extract(name.value, '$[0]')
            AND r.kind = json_extract(name.value, '$[1]')
            AND r.revision = json_extract(name.value, '$[2]'))"""
        rows = await self._select(_RECORD, source, json.dumps(names), spider) if names else []
        return [Record(*row) for row in rows]

    async def put_pages(self, spider: str, series: str, visits: Sequence[Page]) -> None:
        rows = [(spider, series, *_page_values(visit)) for visit in visits]
        await self._change(self._put, "fleet_pages", f"series, {_PAGE}", rows, upsert_clause("max"))

    async def get_pages(self, spider: str, series: str, ids: Sequence[str]) -> list[Page]:
        rows = await self._select(
            _PAGE, f"{_OF_SERIES} AND id {_IN}", spider, series, json.dumps(ids)
        )
        return [Page(*row) for row in rows]

    async def unread_pages(
        self, spider: str, series: str, run: int
    ) -> AsyncGenerator[list[Page], None]:
        query = f"""SELECT {_PAGE} FROM {_OF_SERIES}
            AND (visited < ? OR links_unsure >= ?) AND links != ''"""
        async with aclosing(self._stream(query, [spider, series, run, run])) as stream:
            async for rows in stream:
                yield [Page(*row) for row in rows]

    async def cut_listings(self, spider: str, series: str, run: int) -> list[str]:
        rows = await self._select("id", f"{_OF_SERIES} AND next_failed >= ?", spider, series, run)
        return [page_id for (page_id,) in rows]

    async def count_failed(
        self, spider: str, series: str, run: int, parents: Sequence[str]
    ) -> dict[str, int]:
        source = f"""(SELECT parent, count(*) AS failed FROM {_OF_SERIES} AND parent {_IN}
            AND max(records_unsure, not_found) >= ? GROUP BY 1)"""
        values = spider, series, json.dumps(parents), run
        return dict(await self._select("parent, failed", source, *values))

    async def forget_pages(self, spider: str, series: str, run: int) -> None:
        statement = f"DELETE FROM {_OF_SERIES} AND visited <= ? AND kept < visited"
        await self._change(self._db.execute, statement, (spider, series, run))

    async def quarantine(self, spider: str, entries: Sequence[Quarantined]) -> None:
        rows = [(spider, *astuple(entry)) for entry in entries]
        await self._change(self._put, "fleet_quarantine", _ENTRY, rows)

    async def quarantined_from(self, spider: str, url: str) -> list[Quarantined]:
        source = "fleet_quarantine WHERE spider = ? AND source_url = ?"
        return [Quarantined(*row) for row in await self._select(_ENTRY, source, spider, url)]

    async def quarantined(self, spider: str) -> AsyncGenerator[list[Quarantined], None]:
        query = f"SELECT {_ENTRY} FROM fleet_quarantine WHERE spider = ?"
        async with aclosing(self._stream(query, [spider])) as stream:
            async for rows in stream:
                yield [Quarantined(*row) for row in rows]

    async def release(self, spider: str, ids: Sequence[str]) -> None:
        statement = f"DELETE FROM fleet_quarantine WHERE spider = ? AND id {_IN}"
        await self._change(self._db.execute, statement, (spider, json.dumps(ids)))

    async def put_notes(self, spider: str, kind: str, notes: Mapping[str, Any]) -> None:
        if rows := [(spider, kind, key, json.dumps(value)) for key, value in notes.items()]:
            await self._change(self._put, "fleet_notes", "kind, key, value", rows)

    async def get_notes(self, spider: str, kind: str, keys: Iterable[str]) -> dict[str, Any]:
        return await self._notes(f"key {_IN}", spider, kind, json.dumps(list(keys)))

    async def list_notes(
        self, spider: str, kind: str, first: str = "", last: str | None = None
    ) -> dict[str, Any]:
        if last is None:
            return await self._notes("key >= ?", spider, kind, first)
        return await self._notes("key BETWEEN ? AND ?", spider, kind, first, last)

    async def _notes(self, condition: str, *values: str) -> dict[str, Any]:
        source = f"fleet_notes WHERE spider = ? AND kind = ? AND {condition}"
        rows = await self._select("key, value", source, *values)
        return {key: json.loads(value) for key, value in sorted(rows)}

    async def delete_notes(self, spider: str, kind: str, keys: Iterable[str]) -> None:
        statement = f"DELETE FROM fleet_notes WHERE spider = ? AND kind = ? AND key {_IN}"
        await self._change(self._db.execute, statement, (spider, kind, json.dumps(list(keys))))


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(
        path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
