"""A worker's part in the JSON log: whose each line is, and a line for each job's outcome."""

import logging
from collections.abc import Mapping
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler

from crawler.components import FromCrawler
from crawler.config.fleet import crawl_name
from crawler.observe.logs import FORMATTER
from crawler.scheduling.job import Job, current_source
from crawler.scheduling.scheduler import worker_of
from crawler.scheduling.worker import Worker

logger = logging.getLogger(__name__)

#: The core has its own line for a dead letter.
_LINES = {
    "retry": (logging.INFO, "Will retry %s"),
    "expire": (logging.INFO, "The lease of %s expired"),
    "lost": (logging.INFO, "Lost the lease of %s"),
    "skip": (logging.INFO, "Skipped %s"),
    "done": (logging.DEBUG, "Finished %s"),
}
_ended: list[object] = []


def _job_fields(job: Job) -> dict[str, Any]:
    return {
        "job": job.id.hex(),
        "host": job.lease.job.host,
        "url": job.request.url,
        "attempt": job.attempt,
    }


class JobLog(FromCrawler):
    """The extension that adds a worker's and a job's fields to JSON lines, and logs outcomes."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._worker: Worker | None = None
        self._spider = crawler.spider.name if crawler.spider else crawler.spidercls.name
        self._crawl = crawl_name(crawler.settings, self._spider)
        # A script may run one crawler after another.
        FORMATTER.contexts = [one for one in FORMATTER.contexts if one not in _ended]
        _ended.clear()
        FORMATTER.contexts.append(self._context)
        crawler.signals.connect(self._stopped, signals.engine_stopped)
        crawler.signals.connect(self._opened, signals.spider_opened)

    def _opened(self) -> None:
        if (worker := worker_of(self._crawler)).is_open:
            self._worker, self._crawl = worker, worker.crawl.name
            worker.jobs.observers.append(self._log_outcome)

    def _stopped(self) -> None:
        # Not removed yet: the summary may still be to come.
        _ended.append(self._context)

    def _context(self, record: logging.LogRecord) -> dict[str, Any]:
        job = self._job_of(record)
        # Among several crawlers in one process, a line that names none belongs to none.
        is_ours = job or getattr(record, "spider", None) is self._crawler.spider
        if not is_ours and len(FORMATTER.contexts) > 1:
            return {}
        fields: dict[str, Any] = {"spider": self._spider, "crawl": self._crawl}
        if self._worker:
            fields |= {"run": str(self._worker.membership.run.id), "worker": self._worker.name}
        return fields | (_job_fields(job) if job else {})

    def _job_of(self, record: logging.LogRecord) -> Job | None:
        if self._worker is None:
            return None
        active = self._worker.jobs.active
        request = record.args.get("request") if isinstance(record.args, Mapping) else None
        if isinstance(request, Request) and request in active:
            return active[request]
        # A task that a job began, such as a store's batch, may outlive it.
        source = current_source.get()
        return source if isinstance(source, Job) and source.request in active else None

    def _log_outcome(self, job: Job, outcome: str, label: str) -> None:
        if outcome not in _LINES:
            return
        level, message = _LINES[outcome]
        extra = _job_fields(job) | {"spider": self._crawler.spider, "outcome": outcome}
        if label:
            extra["reason" if outcome == "skip" else "failure"] = label
        what = f"{job.request.url} ({label})" if label else job.request.url
        logger.log(level, message, what, extra=extra)
