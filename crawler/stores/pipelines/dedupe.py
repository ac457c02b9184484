"""Keeps repeats of a record from later pipelines and from feeds."""

from typing import Any

from scrapy.crawler import Crawler

from crawler.outcomes import DuplicateItem
from crawler.stores.pipelines.stage import Stage
from crawler.stores.record import Outcome

_REMEMBERED = 100_000


class Dedupe(Stage):
    """Drops an item that this worker has lately passed on with the same key and content.

    Memory only raises the suspicion. The repeat is still written, which moves ``last_seen_at``,
    and is dropped when the store answers that it had that content.
    """

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._recent: set[int] = set()
        self._older: set[int] = set()

    async def process_item(self, item: Any) -> Any:
        record = await self.record_of(item)
        mark = hash((record.key, record.kind, record.content_hash))
        if mark in self._recent or mark in self._older:
            if await self.recorder.write(record) is Outcome.UNCHANGED:
                self.stats.inc_value("fleet/duplicates")
                raise DuplicateItem(f"already stored as {record.key}", log_level="DEBUG")
        else:
            if len(self._recent) >= _REMEMBERED:
                self._older, self._recent = self._recent, set()
            self._recent.add(mark)
        self.hand_on(item, record)
        return item
