"""How many of a run's records have a value in each field. Counted in the background."""

import asyncio
import json
from collections import Counter
from contextlib import aclosing
from dataclasses import dataclass, field
from time import monotonic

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


@dataclass
class FillCounter:
    """One run's ``Fill``, and the task that makes or renews it."""

    settings: Settings
    spider: str
    #: None counts all of the spider's records.
    run: StoredRun | None
    _fill: Fill = field(default_factory=Fill)
    _task: asyncio.Task[None] | None = None
    _good_until: float = 0

    async def get(self) -> Fill:
        """A first count shows how far it has come."""
        if self._task is None or (self._task.done() and monotonic() >= self._good_until):
            self._task = asyncio.create_task(self._count())
        task = self._task
        await asyncio.wait([task], timeout=_PATIENCE)
        if task.done():
            task.result()
        return self._fill

    async def _count(self) -> None:
        began, fill, run = monotonic(), Fill(), self.run
        if not self._fill.is_whole:
            self._fill = fill
        async with open_store(self.settings) as store:
            if run:
                stream = seen_by(store, self.spider, run, RecordFilter())
            else:
                stream = store.records(self.spider, RecordFilter())
            async with aclosing(stream):
                async for records in stream:
                    for record in records:
                        fill.add(record.data)
        fill.is_whole, self._fill = True, fill
        rest = max((monotonic() - began) * _REST, _SHORTEST_REST)
        self._good_until = float("inf") if run and run.counts else monotonic() + rest
