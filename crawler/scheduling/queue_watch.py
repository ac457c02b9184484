"""Makes Scrapy's ``needs_backout()`` and ``scheduler_empty`` speak of the queue in Redis."""

import asyncio

from scrapy.crawler import Crawler

from crawler.compat.backout import awaits_empty_scheduler
from crawler.compat.engine import Engine
from crawler.config.startup import startup_of
from crawler.events import wait_until_set
from crawler.frontier.client import FrontierClient
from crawler.scheduling.start import StartRunner

FASTEST_POLL, SLOWEST_POLL = 0.005, 0.25


class QueueWatch:
    """Reads the length of the crawl's queue, for as long as the project's code asks about it.

    A worker that only plans downloads nothing, so for it the queue is always empty.
    """

    def __init__(
        self, crawler: Crawler, engine: Engine, frontier: FrontierClient, start: StartRunner
    ) -> None:
        self._crawler = crawler
        self._engine = engine
        self._frontier = frontier
        self._start = start
        self._plans = startup_of(crawler).config.role == "plan"
        # As many again as the downloader takes, since they come by way of Redis.
        self._enough = 2 * (crawler.settings.getint("CONCURRENT_REQUESTS") or 1000)
        #: The queued jobs at the last reading, and how often start() has been told to go on since.
        self._queued = self._passed = 0
        #: The frontier's ``noted_bytes`` at the last reading, if that found no job.
        self._empty_at = -1
        self._asked = asyncio.Event()

    @property
    def is_empty(self) -> bool:
        return self._plans or self._empty_at == self._frontier.noted_bytes

    def has_enough(self) -> bool:
        """Whether the caller is ``start()``, and the queue has enough to fill the downloader."""
        task = self._start.task
        if task is None or self._plans or task is not asyncio.current_task(task.get_loop()):
            return False
        self._asked.set()
        self._passed += 1
        return self._queued + self._passed > self._enough

    async def watch(self) -> None:
        pause = SLOWEST_POLL
        while True:
            was_asked = await wait_until_set(self._asked, pause)
            self._asked.clear()
            pause = FASTEST_POLL if was_asked else min(2 * pause, SLOWEST_POLL)
            if was_asked or awaits_empty_scheduler(self._crawler):
                await self._read()
                await asyncio.sleep(FASTEST_POLL)
            else:
                self._empty_at = -1

    async def _read(self) -> None:
        frontier = self._frontier
        noted, passed = frontier.noted_bytes, self._passed
        if frontier.backlog:
            await frontier.refresh()
        self._queued = (await frontier.crawl.figures()).level["queued"]
        self._passed -= passed
        self._empty_at = -1 if self._queued or frontier.is_full else noted
        if self.is_empty:
            self._engine.wake()
