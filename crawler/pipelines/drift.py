"""Pauses a host whose records collapse, so that a redesign does not burn the queue."""

import asyncio
import logging
from typing import Any
from weakref import WeakKeyDictionary

from itemadapter import ItemAdapter
from scrapy import signals
from scrapy.crawler import Crawler

from crawler.components import FromCrawler
from crawler.events import wait_until_set
from crawler.outcomes import DuplicateItem, InvalidItem
from crawler.pipelines.base import RecordWriter
from crawler.policy.verdict import Verdict
from crawler.scheduling.job import Job, current_source
from crawler.scheduling.scheduler import worker_of
from crawler.signals import drift_paused

logger = logging.getLogger(__name__)

#: Failures of a page that did arrive.
_UNUSABLE = {"callback_error", "empty_page"}
_REPORT_SECONDS = 0.5
#: So that one odd listing page cannot pause its host.
_RECORDS_A_JOB = 3


class DriftGuard(FromCrawler):
    """The extension that reports records to ``lua/drift.lua``, which judges for the fleet."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._pages: list[list[Any]] = []
        self._noted: WeakKeyDictionary[Job, int] = WeakKeyDictionary()
        self._is_urgent = asyncio.Event()
        crawler.signals.connect(self._started, signals.engine_started)

    def _started(self) -> None:
        self._worker = worker_of(self._crawler)
        schemas = getattr(RecordWriter.of(self._crawler), "schemas", {})
        self._fields = {name: schema.fields for name, schema in schemas.items()}
        self._default = getattr(self._crawler.spider, "schema_version", None)
        self._worker.jobs.observers.append(self._job_ended)
        self._worker.spawn("drift guard", self._report())
        self._crawler.signals.connect(self._item_scraped, signals.item_scraped)
        self._crawler.signals.connect(self._item_dropped, signals.item_dropped)

    def _item_scraped(self, item: Any) -> None:
        self._note(current_source.get(), item, usable=True)

    def _item_dropped(self, item: Any, exception: Exception) -> None:
        if isinstance(exception, InvalidItem | DuplicateItem):
            self._note(current_source.get(), item, isinstance(exception, DuplicateItem))

    def _job_ended(self, job: Job, outcome: str, label: str) -> None:
        # Once a job, or a few broken pages would look like many.
        if label in _UNUSABLE and "retry_times" not in job.request.meta:
            self._note(job, None, usable=False)

    def _note(self, job: object, item: Any, usable: bool) -> None:
        if not isinstance(job, Job):
            return
        fields: Any = ItemAdapter(item) if ItemAdapter.is_item(item) else {}
        version = fields.get("schema_version") or job.request.meta.get("schema_version")
        if (version := str(version or self._default)) not in self._fields:
            return
        self._noted[job] = self._noted.get(job, 0) + 1
        if self._noted[job] > _RECORDS_A_JOB:
            return
        names = self._fields[version] if item is not None else ()
        empty = [name for name in names if fields.get(name) in (None, "", [], {})]
        self._pages.append([job.lease.job.host, version, job.request.url, usable, empty])
        if not usable or len(self._pages) >= 10:
            self._is_urgent.set()

    async def _report(self) -> None:
        crawl = self._worker.crawl
        while True:
            await wait_until_set(self._is_urgent, _REPORT_SECONDS)
            self._is_urgent.clear()
            noted, self._pages = self._pages, []
            for shard, pages in crawl.by_shard(noted, lambda page: page[0]).items():
                reply = await crawl.redis.call("drift", [shard.crawl], {"pages": pages})
                for host, reason in dict(reply[b"alarms"]).items():
                    self._alarm(host.decode(), reason.decode())

    def _alarm(self, host: str, reason: str) -> None:
        self._crawler.stats.inc_value("fleet/drift_pauses")
        text = f"{host} was paused for {reason}"
        self._worker.membership.note(f"drift {host}", Verdict.DEGRADED, text)
        self._crawler.signals.send_catch_log(drift_paused, host=host, reason=text)
        logger.error(
            "Paused %s for %s\nMend the spider and run `fleet reparse`, "
            "then: fleet resume %s --host %s",
            host,
            reason,
            self._worker.crawl.name,
            host,
        )
