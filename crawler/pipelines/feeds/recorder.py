"""Puts each item that leaves the pipelines into the spool, before its job is acknowledged."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler

from crawler.batching import GroupCommit
from crawler.errors import FleetError, StoreUnavailable
from crawler.frontier.jobs import Field, derive_id
from crawler.frontier.runs import Run
from crawler.outcomes import DuplicateItem
from crawler.pipelines.base import is_ours, listed_pipelines
from crawler.pipelines.dedupe import passing_record
from crawler.pipelines.feeds.items import ItemValues
from crawler.pipelines.feeds.spool import Entry, Output, Spool
from crawler.scheduling.codec import CodecError
from crawler.scheduling.job import Job, Source, current_source
from crawler.scheduling.origin import item_place
from crawler.scheduling.output import note_exception
from crawler.scheduling.redirects import lasting_name
from crawler.scheduling.revisits import interval_of
from crawler.scheduling.worker import Worker

#: A source's items wait for its end, unless they come to this many bytes.
_MOST_BYTES = 64 * 1024


@dataclass
class _Gathered:
    """A source's items that are not yet in the spool."""

    run: Run
    entries: list[Entry] = field(default_factory=list)
    size: int = 0


class Recorder:
    """Takes the place of Scrapy's feed exporter while a run is under way."""

    def __init__(
        self, crawler: Crawler, worker: Worker, spool_of: Callable[[Run], Awaitable[Spool]]
    ) -> None:
        self._worker = worker
        self._spool_of = spool_of
        self._values = ItemValues(worker.spider)
        self._gathered: dict[Source, _Gathered] = {}
        self._commits = GroupCommit(self._commit)
        pipelines = listed_pipelines(crawler.settings)
        # If so, a repeat is as it would have been exported, and can stand in for its first copy.
        self._ours_is_last = bool(pipelines) and is_ours(pipelines[-1])
        crawler.signals.connect(self._item_scraped, signals.item_scraped)
        crawler.signals.connect(self._item_dropped, signals.item_dropped)

    async def _item_dropped(self, item: Any, exception: Exception) -> None:
        if isinstance(exception, DuplicateItem):
            await self._take(item, only_counts=not self._ours_is_last)

    async def _item_scraped(self, item: Any) -> None:
        await self._take(item)

    async def _take(self, item: Any, only_counts: bool = False) -> None:
        source, place, record = current_source.get(), item_place.get(), passing_record.get()
        run, mark = self._worker.membership.run, None
        if record and not only_counts:
            mark = derive_id(ascii((record.identity, record.content_hash)).encode())
        try:
            packed = b"" if only_counts else self._pack(item)
            if source is None or not place:
                # Somebody has handed it to the pipelines outside a callback.
                loose = Output(os.urandom(8), 0, [Entry(0, 0, mark, packed)])
                return await self._commits.add((run, loose))
            if source not in self._gathered:
                self._gathered[source] = _Gathered(run)
                source.after_items = self._source_ended
            gathered = self._gathered[source]
            gathered.entries.append(Entry(place[0], place[1], mark, packed))
            gathered.size += len(packed)
            place[1] += 1
            if gathered.size > _MOST_BYTES:
                await self._send(source, gathered, None)
        except Exception as error:
            # Scrapy would only log it, and the job would pass for done.
            if source is None or not place:
                self._worker.stop(FleetError(f"An item could not be kept for the feed: {error}"))
            else:
                note_exception(source, error, "pipeline_error")

    def _pack(self, item: Any) -> bytes:
        try:
            return self._values.pack(item)
        except TypeError as error:
            raise TypeError(
                f"FLEET_FEEDS=run cannot keep an item that has {error}. Convert it in the "
                "spider or in a pipeline."
            ) from None

    async def _source_ended(self, source: Source, is_complete: bool) -> None:
        if gathered := self._gathered.pop(source, None):
            total = source.items if is_complete and not source.problem else None
            try:
                await self._send(source, gathered, total)
            except Exception as error:
                note_exception(source, error, "pipeline_error")

    async def _send(self, source: Source, gathered: _Gathered, total: int | None) -> None:
        entries, gathered.entries, gathered.size = gathered.entries, [], 0
        if isinstance(source, Job):
            name = self._name_of(source)
            output = Output(name, source.lease.job.queued_at, entries, total, source.settled)
        else:
            output = Output(source.id, 0, entries, total)
        await self._commits.add((gathered.run, output))

    def _name_of(self, job: Job) -> bytes:
        """Items of the same name and position take each other's place."""
        request = job.request
        if Field.FIRST_NAME in job.payload and not request.dont_filter:
            with suppress(CodecError):
                if interval_of(request, self._worker.config.revisit_after):
                    # Its revisit asks for the page at which it ended, under that page's id.
                    page = job.dupefilter.request_id(request)
                    return derive_id(page, job.lease.job.host.encode())
        return lasting_name(job)

    async def _commit(self, batch: list[tuple[Run, Output]]) -> Sequence[None]:
        for run in {run.id: run for run, _ in batch}.values():
            try:
                spool = await self._spool_of(run)
            except FleetError as error:
                self._worker.stop(error)
                raise StoreUnavailable(str(error)) from None
            outputs = [output for own, output in batch if own.id == run.id]
            await spool.add(outputs, self._worker.frontier.now())
        return [None] * len(batch)
