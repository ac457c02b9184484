"""Decides whether an item is a repeat, and keeps repeats from later pipelines and from feeds."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.statscollectors import StatsCollector

from crawler.config.feeds import gathers_feed
from crawler.outcomes import DuplicateItem
from crawler.pipelines.base import RecordPipeline
from crawler.policy.bounded_set import BoundedSet
from crawler.scheduling.job import Job, current_source
from crawler.stores.record import Record, WriteResult

_REMEMBERED = 100_000
_passed_lately: ContextVar[bool] = ContextVar("passed_lately", default=False)
#: The record of the current item, by which a run's feed drops the repeats between workers.
passing_record: ContextVar[Record | None] = ContextVar("passing_record", default=None)


def drop_if_repeat(record: Record, result: WriteResult, stats: StatsCollector) -> None:
    """An item is a repeat if ``Dedupe`` lately passed its like, and the store had that content."""
    if _passed_lately.get() and result is WriteResult.UNCHANGED:
        stats.inc_value("fleet/duplicates")
        raise DuplicateItem(f"already stored as {record.key}", log_level="DEBUG")


class Dedupe(RecordPipeline):
    """The pipeline that drops an item whose key and content this worker has lately passed on.

    Memory only raises the suspicion. The repeat is still written, which moves ``last_seen_at``,
    and is dropped when the store answers that it had that content.
    """

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._recent = BoundedSet(_REMEMBERED)
        self._unsettled: dict[Job, list[int]] = {}
        self._run: Callable[[], int] = lambda: 0
        crawler.signals.connect(self._started, signals.engine_started)

    def _started(self, sender: Crawler) -> None:
        if worker := getattr(sender.engine.scheduler, "worker", None):
            worker.jobs.observers.append(self._job_ended)
            if gathers_feed(sender.settings):
                # Each run's feed is whole, also from a worker that stays for the next.
                self._run = lambda: worker.membership.run.id

    def _job_ended(self, job: Job, outcome: str, label: str) -> None:
        marks = self._unsettled.pop(job, ())
        # The job will run again, and a later pipeline may not have had its items.
        if outcome != "done":
            for mark in marks:
                self._recent.discard(mark)

    async def process_item(self, item: Any) -> Any:
        record = await self.record_of(item)
        passing_record.set(record)
        mark = hash((record.key, record.kind, record.content_hash, self._run()))
        job = current_source.get()
        _passed_lately.set(self._recent.recall(mark))
        if _passed_lately.get():
            # A project's pipeline between this one and Persist has its say on every write.
            if self._ours_is_next:
                drop_if_repeat(record, await self.writer.write(record), self.stats)
        elif not (isinstance(job, Job) and job.settled):
            if isinstance(job, Job):
                self._unsettled.setdefault(job, []).append(mark)
            self._recent.add(mark)
        self.hand_on(item, record)
        return item
