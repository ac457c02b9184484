"""How many of a run's records have a value in each field. Counted in the background."""

import asyncio
import json
from collections import Counter
from contextlib import aclosing
from dataclasses import dataclass, field
from time import monotonic

from cachetools import LRUCache
from scrapy.settings import Settings

from crawler.stores import RecordFilter, open_store
from crawler.stores.changes import seen_by
from crawler.stores.history import StoredRun

#: A spider that makes names out of its data must not fill the memory.
_MOST_FIELDS = 200
#: A count that may be outdated is used for this many times as long as it took.
_REST, _SHORTEST_REST = 9, 2
_PATIENCE = 1


@dataclass
class Fill:
    """The records that were counted so far, and how many of them have each field."""

    records: int = 0
    filled: Counter[str] = field(default_factory=Counter)
    is_whole: bool = False

    def add(self, data: str) -> None:
        self.records += 1
        for name, value in json.loads(data).items():
            if name in self.filled or len(self.filled) < _MOST_FIELDS:
                is_blank = isinstance(value, str) and not value.strip()
                self.filled[name] += not (is_blank or value in (None, [], {}))


class _Count:
    """One run's ``Fill``, and the task that makes or renews it."""

    def __init__(self, settings: Settings, spider: str, run: StoredRun | None) -> None:
        self._settings = settings
        self._spider = spider
        self._run = run
        self._fill = Fill()
        self._task: asyncio.Task[None] | None = None
        self._good_until = 0.0

    async def get(self) -> Fill:
        if self._task is None or (self._task.done() and monotonic() >= self._good_until):
            self._task = asyncio.create_task(self._count())
        task = self._task
        await asyncio.wait([task], timeout=_PATIENCE)
        if task.done():
            task.result()
        return self._fill

    async def _count(self) -> None:
        began, fill, run = monotonic(), Fill(), self._run
        if not self._fill.is_whole:
            self._fill = fill
        async with open_store(self._settings) as store:
            everything = RecordFilter()
            stream = (
                seen_by(store, self._spider, run, everything)
                if run
                else store.records(self._spider, everything)
            )
            async with aclosing(stream):
                async for records in stream:
                    for record in records:
                        fill.add(record.data)
        fill.is_whole, self._fill = True, fill
        rest = max((monotonic() - began) * _REST, _SHORTEST_REST)
        self._good_until = float("inf") if run and run.counts else monotonic() + rest


class FillRates:
    """The counts of the runs that were asked for last."""

    def __init__(self) -> None:
        self._counts: LRUCache[tuple[str, str], _Count] = LRUCache(64)

    async def of(self, settings: Settings, spider: str, run: StoredRun | None) -> Fill:
        """Without a run, all of the spider's records. A first count shows how far it has come."""
        key = spider, repr(run)
        if key not in self._counts:
            self._counts[key] = _Count(settings, spider, run)
        return await self._counts[key].get()
