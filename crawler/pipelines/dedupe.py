"""Keeps repeats of a record from later pipelines and from feeds."""

from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler

from crawler.bounded import BoundedSet
from crawler.pipelines.base import Stage, is_suspect
from crawler.scheduling.job import Job, current_source
from crawler.stores.record import Outcome

_REMEMBERED = 100_000


class Dedupe(Stage):
    """Drops an item that this worker has lately passed on with the same key and content.

    Memory only raises the suspicion. The repeat is still written, which moves ``last_seen_at``,
    and is dropped when the store answers that it had that content.
    """

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._recent = BoundedSet(_REMEMBERED)
        self._unsettled: dict[Job, list[int]] = {}
        crawler.signals.connect(self._started, signals.engine_started)

    def _started(self, sender: Crawler) -> None:
        if worker := getattr(sender.engine.scheduler, "worker", None):
            worker.jobs.observers.append(self._job_ended)

    def _job_ended(self, job: Job, outcome: str, label: str) -> None:
        marks = self._unsettled.pop(job, ())
        # The job will run again, and a later pipeline may not have had its items.
        if outcome != "done":
            self._recent.discard(marks)

    async def process_item(self, item: Any) -> Any:
        record = await self.record_of(item)
        mark = hash((record.key, record.kind, record.content_hash))
        job = current_source.get()
        is_repeat = mark in self._recent
        is_suspect.set(is_repeat)
        if is_repeat:
            # A project's pipeline between this one and Persist has its say on every write.
            if self._ours_is_next and await self.recorder.write(record) is Outcome.UNCHANGED:
                self.drop_repeat(record)
        elif not (isinstance(job, Job) and job.settled):
            if isinstance(job, Job):
                self._unsettled.setdefault(job, []).append(mark)
            self._recent.add(mark)
        self.hand_on(item, record)
        return item
