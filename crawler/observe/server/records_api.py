"""The dashboard's routes that read the store: records, revisions, changes and the quarantine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from datetime import datetime
from time import monotonic
from typing import Any

from aiohttp import web
from cachetools import LRUCache

from crawler.errors import ConfigError
from crawler.observe.server import questions
from crawler.observe.server import record_views as views
from crawler.observe.server.crawl_reader import CrawlReader
from crawler.observe.server.download import send_rows
from crawler.observe.server.fill_rates import FillCounter
from crawler.observe.server.monitor import Monitor
from crawler.runs.report import read_runs
from crawler.stores import Record, RecordFilter, Store, open_store
from crawler.stores.changes import Change, changed_fields, changes, page_of_revisions
from crawler.stores.export import row_of
from crawler.stores.history import StoredRun
from crawler.stores.record import END, Position, timestamp
from crawler.stores.runs import list_runs
from crawler.stores.schema import load_schemas
from crawler.stores.search import named, search

_PAGE, _REVISIONS, _REASONS = 50, 20, 10
#: After this long a scan answers with what it has, and the page asks for the rest.
_SCAN_SECONDS = 0.5
_CHANGES = ("new", "changed", "gone")


def _before(request: web.Request) -> Position:
    moment, key, kind = questions.cursor(request.query, END)
    try:
        return timestamp(datetime.fromisoformat(moment)), key, kind
    except (ValueError, OverflowError):
        raise ConfigError("Give 'next' as the last page gave it.") from None


def _has_records(run: StoredRun) -> bool:
    return run.counts is None or any(n for name, n in run.counts.items() if name != "gone")


class RecordsApi:
    """The handlers of those routes."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        #: Those of the runs that were asked for last.
        self._counters: LRUCache[tuple[str, str], FillCounter] = LRUCache(64)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/records", self._records),
            web.get("/api/record", self._record),
            web.get("/api/fields", self._fields),
            web.get("/api/changes", self._changes),
            web.get("/api/quarantine", self._quarantine),
            web.get("/api/download", self._download),
        ]

    async def _reader(self, request: web.Request) -> CrawlReader:
        return await questions.reader_for(self._monitor, request.query)

    async def _records(self, request: web.Request) -> web.Response:
        reader, before = await self._reader(request), _before(request)
        text = questions.text(request.query, "text", "").strip()
        reply: dict[str, Any] = {}
        async with open_store(reader.settings) as store:
            if text:
                records, position = await _found(store, reader.spider, text, before)
            else:
                records = await store.latest(reader.spider, before, _PAGE + 1)
                position = records[_PAGE - 1].position if len(records) > _PAGE else None
                records = records[:_PAGE]
            if before == END:
                reply = {"total": await store.count(reader.spider), "store": store.description}
        schemas = load_schemas(reader.settings)
        shown = [views.record_view(record, schemas, views.BRIEF) for record in records]
        return web.json_response(reply | {"rows": shown, "next": questions.as_cursor(position)})

    async def _record(self, request: web.Request) -> web.Response:
        reader, query = await self._reader(request), request.query
        identity = questions.text(query, "key"), query.get("kind", "").replace("\0", "")
        before = questions.number(query, "next") if "next" in query else None
        async with open_store(reader.settings) as store:
            found = await page_of_revisions(store, reader.spider, identity, before, _REVISIONS + 1)
        if not found:
            raise web.HTTPNotFound(text=f"{reader.spider} has no record {identity[0]!r}.")
        schemas = load_schemas(reader.settings)
        rows: list[dict[str, Any]] = []
        for record, earlier in zip(found[:_REVISIONS], [*found[1:], None], strict=False):
            fields = changed_fields(earlier, record) if earlier else {}
            most = views.BRIEF if rows or before else views.WHOLE
            rows.append(
                views.record_view(record, schemas, most)
                | {"differences": views.differences(fields)}
            )
        more = rows[-1]["revision"] if len(found) > _REVISIONS else None
        return web.json_response({"rows": rows, "next": more})

    async def _fields(self, request: web.Request) -> web.Response:
        """The fill rates of the crawl's newest run that saw records, and of the one before it."""
        reader = await self._reader(request)
        reports = await self._monitor.ask(lambda: read_runs(reader.crawl))
        # A replay sees only a few records, which say nothing of the rest.
        is_replay = {report["run"]: report["replay"] for report in reports}
        async with open_store(reader.settings) as store:
            stored = await list_runs(store, reader.spider)
        runs = [run for run in stored if _has_records(run) and not is_replay.get(run.id)]
        # A run that has ended may also have an entry from before it knew its arguments.
        runs.sort(key=lambda run: (run.id, run.counts is not None))
        newest = next((run for run in reversed(runs) if run.id in is_replay), None)
        earlier = [run for run in runs if newest and run.id < newest.id]
        # Arguments that hold a date are never the same twice.
        alike = [run for run in earlier if newest and run.series == newest.series]
        compared = [newest, *(alike or [run for run in earlier if run.id in is_replay])[-1:]]
        fills = await asyncio.gather(*(self._counter(reader, run).get() for run in compared))
        counts = [
            {
                "run": run and run.id,
                "records": fill.records,
                "filled": list(fill.filled.items()),
                "whole": fill.is_whole,
            }
            for run, fill in zip(compared, fills, strict=True)
        ]
        return web.json_response({"runs": counts})

    def _counter(self, reader: CrawlReader, run: StoredRun | None) -> FillCounter:
        new = FillCounter(reader.settings, reader.spider, run)
        return self._counters.setdefault((reader.spider, repr(run)), new)

    async def _changes(self, request: web.Request) -> web.Response:
        reader, run_id = await self._reader(request), questions.number(request.query, "run")
        key, kind = questions.cursor(request.query, ("", ""))
        wanted = questions.text(request.query, "change")
        if wanted not in _CHANGES:
            raise ConfigError(f"Give 'change' as one of: {', '.join(_CHANGES)}.")
        found: list[Change] = []
        position, ends = None, monotonic() + _SCAN_SECONDS
        async with open_store(reader.settings) as store:
            runs = [run for run in await list_runs(store, reader.spider) if run.id == run_id]
            if not runs:
                raise web.HTTPNotFound(text=f"{store.description} does not know this run.")
            run = max(runs, key=lambda run: (run.counts is not None, bool(run.arguments)))
            async with aclosing(changes(store, reader.spider, run, after=(key, kind))) as stream:
                async for page in stream:
                    found += [change for change in page if change.change == wanted]
                    if len(found) > _PAGE or monotonic() > ends:
                        last = found[_PAGE - 1] if len(found) > _PAGE else page[-1]
                        position = last.record.identity
                        break
        schemas = load_schemas(reader.settings)
        rows = [views.change_view(change, schemas) for change in found[:_PAGE]]
        return web.json_response({"rows": rows, "next": questions.as_cursor(position)})

    async def _quarantine(self, request: web.Request) -> web.Response:
        reader, before = await self._reader(request), _before(request)
        async with open_store(reader.settings) as store:
            entries = await store.latest_quarantined(reader.spider, before, _PAGE + 1)
            position = entries[_PAGE - 1].position if len(entries) > _PAGE else None
            reply: dict[str, Any] = {
                "rows": [views.entry_view(entry) for entry in entries[:_PAGE]],
                "next": questions.as_cursor(position),
            }
            if before == END:
                total, reasons = await store.quarantine_reasons(reader.spider, _REASONS)
                ranked = sorted(reasons.items(), key=lambda pair: (-pair[1], pair[0]))
                reply |= {"total": total, "reasons": ranked}
        return web.json_response(reply)

    async def _download(self, request: web.Request) -> web.StreamResponse:
        reader, query = await self._reader(request), request.query
        what, text = questions.text(query, "what", "records"), query.get("text", "").strip()
        if what not in {"records", "quarantine"}:
            raise ConfigError("Give 'what' as records or quarantine.")
        spider, schemas = reader.spider, load_schemas(reader.settings)
        async with open_store(reader.settings) as store:
            if what == "quarantine":
                rows = ([one.as_dict() for one in page] async for page in store.quarantined(spider))
            else:
                everything = store.records(spider, RecordFilter())
                records = _all_found(store, spider, text) if text else everything
                rows = ([row_of(one, schemas) for one in page] async for page in records)
            format_ = questions.text(query, "format")
            return await send_rows(request, f"{spider}-{what}", format_, rows)


async def _found(
    store: Store, spider: str, text: str, before: Position
) -> tuple[list[Record], Position | None]:
    """The next page of a search. Records that have ``text`` as their key or URL come first."""
    exact = await named(store, spider, text)
    shown = {record.identity for record in exact}
    found: list[Record] = []
    position, ends = None, monotonic() + _SCAN_SECONDS
    async with aclosing(search(store, spider, text, before)) as steps:
        async for records, position in steps:  # noqa: B007
            found += [record for record in records if record.identity not in shown]
            if len(found) > _PAGE or monotonic() > ends:
                break
    if len(found) > _PAGE:
        position = found[_PAGE - 1].position
    return (exact if before == END else []) + found[:_PAGE], position


async def _all_found(store: Store, spider: str, text: str) -> AsyncIterator[list[Record]]:
    yield (exact := await named(store, spider, text))
    shown = {record.identity for record in exact}
    async for records, _ in search(store, spider, text):
        yield [record for record in records if record.identity not in shown]
