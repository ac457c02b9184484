"""The queries that SQLite and PostgreSQL have in common."""

import json
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import fields
from datetime import date
from itertools import starmap
from typing import Any, TypeVar

import msgspec

from crawler.stores.base import PAGE, Store, by_day, earlier
from crawler.stores.record import (
    COLUMNS,
    Position,
    Quarantined,
    Record,
    RecordFilter,
    Version,
    from_json,
)
from crawler.stores.visits import PAGE_FIELDS, Page

_T = TypeVar("_T")
ENTRY_COLUMNS = [field.name for field in fields(Quarantined)]
BY_KEYS = "WHERE spider = ? AND key IN ?"
_PAGES = "fleet_pages WHERE spider = ? AND series = ?"
_NOTES = "fleet_notes WHERE spider = ? AND kind = ?"
# The conditions on revision and id are always true. They are those of the indexes by time, which
# are partial so that no planner takes them for another query.
_BY_TIME = "fleet_records WHERE spider = ? AND revision > 0 AND captured_at <= ?"
_BEFORE = f"{_BY_TIME} AND (captured_at, key, kind) < (?, ?, ?)"
_NEWEST = "ORDER BY captured_at DESC, key DESC, kind DESC LIMIT ?"
_ENTRIES_BEFORE = """fleet_quarantine WHERE spider = ? AND id != '' AND captured_at <= ?
    AND (captured_at, id) < (?, ?) ORDER BY captured_at DESC, id DESC LIMIT ?"""
#: How many records one step of a search passes over.
_SEARCH_STEP = 20_000


def to_json(value: Any) -> str:
    # PostgreSQL in SQL_ASCII takes any text as it comes, but none that is written as \u00e9.
    return msgspec.json.encode(value).decode()


class SqlStore(Store):
    """A store in an SQL database. A query has ``?`` for a value, and ``IN ?`` for a list."""

    #: Follows a column that must sort as in the other stores, whatever the database's language.
    _BYTEWISE = ""

    @abstractmethod
    async def _select(self, columns: Sequence[str], source: str, *values: Any) -> list[Any]: ...

    @abstractmethod
    async def _delete(self, source: str, *values: Any) -> None: ...

    @abstractmethod
    def _stream(self, query: str, *values: Any) -> AsyncGenerator[list[Any], None]:
        """Read one snapshot, on a connection of its own so that writes can go on."""

    @abstractmethod
    def _records_query(
        self, query: str, values: list[Any], selection: RecordFilter
    ) -> tuple[str, list[Any]]:
        """Add the conditions that each database needs in its own form, to use its indexes."""

    @abstractmethod
    def _named_revisions(self, spider: str, names: Sequence[Version]) -> tuple[str, list[Any]]:
        """A source that looks each name up in the key of ``fleet_revisions``, and its values."""

    def _list(self, columns: Sequence[str]) -> str:
        """A select list that gives each column as a record has it."""
        return ", ".join(columns)

    async def _objects(
        self, kind: Callable[..., _T], query: str, *values: Any
    ) -> AsyncGenerator[list[_T], None]:
        async with aclosing(self._stream(query, *values)) as stream:
            async for rows in stream:
                yield list(starmap(kind, rows))

    async def _records(self, source: str, *values: Any) -> list[Record]:
        return [Record(*row) for row in await self._select(COLUMNS, source, *values)]

    async def _known(self, spider: str, keys: Sequence[str]) -> Iterable[str]:
        rows = await self._select(["key"], f"fleet_records {BY_KEYS}", spider, list(keys))
        return [key for (key,) in rows]

    async def get(self, spider: str, keys: Sequence[str]) -> list[Record]:
        return await self._records(f"fleet_records {BY_KEYS}", spider, list(keys))

    async def daily_counts(
        self, spider: str, first: date, last: date
    ) -> dict[date, dict[str | None, int]]:
        source = """(SELECT published_day, section, count(*) AS records FROM fleet_records
            WHERE spider = ? AND published_day BETWEEN ? AND ? GROUP BY 1, 2) AS days"""
        columns = "published_day", "section", "records"
        return by_day(await self._select(columns, source, spider, str(first), str(last)))

    def records(self, spider: str, selection: RecordFilter) -> AsyncGenerator[list[Record], None]:
        columns = [name if selection.with_data or name != "data" else "'{}'" for name in COLUMNS]
        query = f"SELECT {self._list(columns)} FROM fleet_records WHERE spider = ?"
        values: list[Any] = [spider]
        for condition, value in (
            ("section IN ?", list(selection.sections)),
            ("noted_run >= ?", selection.noted_since),
            ("changed_run >= ?", selection.changed_since),
        ):
            if value:
                query += f" AND {condition}"
                values.append(value)
        if selection.after:
            query += " AND key >= ? AND (key, kind) > (?, ?)"
            values += [selection.after[0], *selection.after]
        query, values = self._records_query(query, values, selection)
        order = " ORDER BY key, kind" if selection.after else ""
        return self._objects(Record, query + order, *values)

    def columns(
        self, spider: str, names: Sequence[str], noted_since: int
    ) -> AsyncGenerator[Sequence[Sequence[Any]], None]:
        query = f"SELECT {self._list(names)} FROM fleet_records WHERE spider = ? AND noted_run >= ?"
        return self._stream(query, spider, noted_since)

    async def count(self, spider: str) -> int:
        return await self._count("fleet_records WHERE spider = ?", spider)

    async def _count(self, source: str, *values: Any) -> int:
        counted = f"(SELECT count(*) AS total FROM {source}) AS counted"
        [(total,)] = await self._select(["total"], counted, *values)
        return int(total)

    async def latest(self, spider: str, before: Position, limit: int) -> list[Record]:
        return await self._latest(spider, before, limit, "")

    async def _latest(
        self, spider: str, before: Position, limit: int, condition: str, *values: Any
    ) -> list[Record]:
        source = f"(SELECT * FROM {_BEFORE} {condition} {_NEWEST}) AS latest"
        records = await self._records(source, spider, before[0], *before, *values, limit)
        return sorted(records, key=lambda record: record.position, reverse=True)

    async def candidates(
        self, spider: str, before: Position, word: str
    ) -> tuple[list[Record], Position | None]:
        source = f"""(SELECT captured_at FROM {_BY_TIME} AND captured_at != ?
            ORDER BY captured_at DESC LIMIT 1 OFFSET ?) AS step"""
        floor = await self._select(
            ["captured_at"], source, spider, before[0], before[0], _SEARCH_STEP
        )
        condition = "AND (lower(CAST(data AS text)) LIKE ? OR lower(source_url) LIKE ?)"
        # To Python, these are also the lower case of the Turkish dotted I and of the kelvin sign.
        values = [f"%{word}%".replace("i", "_").replace("k", "_")] * 2
        if floor:
            condition += " AND captured_at >= ?"
            values += floor[0]
        records = await self._latest(spider, before, PAGE, condition, *values)
        if len(records) == PAGE:
            return records, records[-1].position
        return records, (floor[0][0], "", "") if floor else None

    async def revisions(self, spider: str, records: Sequence[Record]) -> list[Record]:
        keys = [record.key for record in records]
        return earlier(records, await self._records(f"fleet_revisions {BY_KEYS}", spider, keys))

    async def versions(self, spider: str, names: Sequence[Version]) -> list[Record]:
        source, values = self._named_revisions(spider, names)
        return await self._records(source, *values) if names else []

    async def fields_of(
        self, spider: str, names: Sequence[Version]
    ) -> dict[Version, dict[str, Any]]:
        source, values = self._named_revisions(spider, names)
        columns = "key", "kind", "revision", "data"
        rows = await self._select(columns, source, *values) if names else []
        return {(key, kind, revision): from_json(data) for key, kind, revision, data in rows}

    async def get_pages(self, spider: str, series: str, ids: Sequence[str]) -> list[Page]:
        rows = await self._select(PAGE_FIELDS, f"{_PAGES} AND id IN ?", spider, series, list(ids))
        return [Page(*row) for row in rows]

    def unread_pages(self, spider: str, series: str, run: int) -> AsyncGenerator[list[Page], None]:
        query = f"""SELECT {self._list(PAGE_FIELDS)} FROM {_PAGES}
            AND (visited < ? OR links_unsure >= ?) AND links != ''"""
        return self._objects(Page, query, spider, series, run, run)

    async def cut_listings(self, spider: str, series: str, run: int) -> list[str]:
        rows = await self._select(["id"], f"{_PAGES} AND next_failed >= ?", spider, series, run)
        return [page_id for (page_id,) in rows]

    async def count_failed(
        self, spider: str, series: str, run: int, parents: Sequence[str]
    ) -> dict[str, int]:
        source = f"""(SELECT parent, count(*) AS failed FROM {_PAGES} AND parent IN ?
            AND (records_unsure >= ? OR not_found >= ?) GROUP BY 1) AS parents"""
        values = spider, series, list(parents), run, run
        return dict(await self._select(["parent", "failed"], source, *values))

    async def count_unread(self, spider: str, series: str, run: int) -> int:
        source = f"{_PAGES} AND records_unsure >= ? AND unchanged < ?"
        return await self._count(source, spider, series, run, run)

    async def forget_pages(self, spider: str, series: str, run: int) -> None:
        await self._delete(f"{_PAGES} AND visited <= ? AND kept < visited", spider, series, run)

    def quarantined(self, spider: str) -> AsyncGenerator[list[Quarantined], None]:
        query = f"SELECT {self._list(ENTRY_COLUMNS)} FROM fleet_quarantine WHERE spider = ?"
        return self._objects(Quarantined, query, spider)

    async def latest_quarantined(
        self, spider: str, before: Position, limit: int
    ) -> list[Quarantined]:
        source = f"(SELECT * FROM {_ENTRIES_BEFORE}) AS latest"
        rows = await self._select(ENTRY_COLUMNS, source, spider, before[0], *before[:2], limit)
        return sorted((Quarantined(*row) for row in rows), key=lambda e: e.position, reverse=True)

    async def quarantine_reasons(self, spider: str, limit: int) -> tuple[int, dict[str, int]]:
        source = f"""(SELECT reason, count(*) AS entries FROM fleet_quarantine WHERE spider = ?
            GROUP BY 1 ORDER BY 2 DESC, reason {self._BYTEWISE} LIMIT ?) AS reasons"""
        reasons = await self._select(["reason", "entries"], source, spider, limit)
        return await self._count("fleet_quarantine WHERE spider = ?", spider), dict(reasons)

    async def release(self, spider: str, ids: Sequence[str]) -> None:
        await self._delete("fleet_quarantine WHERE spider = ? AND id IN ?", spider, list(ids))

    async def get_notes(self, spider: str, kind: str, keys: Iterable[str]) -> dict[str, Any]:
        return await self._notes(f"{_NOTES} AND key IN ?", spider, kind, list(keys))

    async def list_notes(
        self, spider: str, kind: str, first: str = "", last: str | None = None
    ) -> dict[str, Any]:
        if last is None:
            return await self._notes(f"{_NOTES} AND key >= ?", spider, kind, first)
        return await self._notes(f"{_NOTES} AND key BETWEEN ? AND ?", spider, kind, first, last)

    async def notes_after(self, spider: str, kind: str, key: str, limit: int) -> dict[str, Any]:
        page = f"(SELECT key, value FROM {_NOTES} AND key > ? ORDER BY key LIMIT ?) AS page"
        return await self._notes(page, spider, kind, key, limit)

    async def _notes(self, source: str, *values: Any) -> dict[str, Any]:
        rows = await self._select(["key", "value"], source, *values)
        return {key: json.loads(value) for key, value in sorted(rows)}

    async def delete_notes(self, spider: str, kind: str, keys: Iterable[str]) -> None:
        await self._delete(f"{_NOTES} AND key IN ?", spider, kind, list(keys))
