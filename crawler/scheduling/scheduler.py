"""Scrapy's scheduler. Its methods are synchronous, so they are served from memory."""

from scrapy import Request, Spider, signals
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import Deferred

from crawler.compat.exits import fail
from crawler.components import FromCrawler
from crawler.errors import FleetError
from crawler.scheduling import tuning
from crawler.scheduling.worker import Worker

#: A signal, sent with ``worker`` once that has joined its run, and before anything is downloaded.
worker_opened = object()


class Scheduler(FromCrawler, BaseScheduler):
    """The ``SCHEDULER`` of a fleet: queues requests in Redis, and serves the leased ones."""

    worker: Worker

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._error: FleetError | None = None
        crawler.signals.connect(self._report_error, signals.spider_opened)

    def open(self, spider: Spider) -> Deferred[None]:
        tuning.install_shortcuts()
        tuning.quicken(self._crawler)
        self.worker = Worker(self._crawler)
        return deferred_from_coro(self._open())

    async def _open(self) -> None:
        try:
            await self.worker.open()
        except FleetError as error:
            self._error = error
        else:
            self._crawler.signals.send_catch_log(worker_opened, worker=self.worker)

    def _report_error(self) -> None:
        # Any earlier, and Scrapy would add a traceback of its own while closing.
        if self._error:
            raise fail(self._crawler, self._error)

    def close(self, reason: str) -> Deferred[None]:
        return deferred_from_coro(self.worker.close())

    def has_pending_requests(self) -> bool:
        """False only once the whole fleet is out of work. Then ``spider_idle`` is sent."""
        worker = self.worker
        return not (worker.is_open and worker.run_watcher.is_over and worker.is_idle())

    def enqueue_request(self, request: Request) -> bool:
        added = self.worker.is_open and self.worker.enqueuer.add(request)
        if added:
            self.worker.run_watcher.is_over = False
        return added

    def next_request(self) -> Request | None:
        request = self.worker.jobs.next_request()
        if request is not None:
            self.worker.run_watcher.is_over = False
            self._crawler.stats.inc_value("scheduler/dequeued")
        return request


def worker_of(crawler: Crawler) -> Worker:
    """The crawler's worker, from the time its spider is open."""
    scheduler = crawler.engine.scheduler
    assert isinstance(scheduler, Scheduler)
    return scheduler.worker
