"""Decides whether the run is over, and what this worker does then."""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider
from scrapy_redis.spiders import RedisMixin

from crawler.compat.engine import Engine
from crawler.config.startup import startup_of
from crawler.events import wait_until_set
from crawler.frontier.crawl import Crawl
from crawler.policy.verdict import Verdict
from crawler.runs.membership import Membership

logger = logging.getLogger(__name__)

TICK = 0.1


class RunWatcher:
    """Sends the worker's heartbeats to its run, and watches for the run's end.

    A run is over when ``start()`` is done and the crawl has no seed and no open job. Scrapy's
    engine then goes idle and closes the spider, unless the worker waits for seeds.
    """

    def __init__(
        self,
        crawler: Crawler,
        engine: Engine,
        crawl: Crawl,
        membership: Membership,
        is_idle: Callable[[], bool],
        close_spider: Callable[[str], None],
    ) -> None:
        #: The whole fleet has run out of work. A new request of this worker's unsets it.
        self.is_over = False
        self._config = startup_of(crawler).config
        self._engine = engine
        self._crawl = crawl
        self._membership = membership
        self._is_idle = is_idle
        self._close_spider = close_spider
        self._is_redis_spider = isinstance(crawler.spider, RedisMixin)
        own_limit = crawler.spider.max_idle_time if isinstance(crawler.spider, RedisMixin) else 0
        self._idle_exit_after = own_limit or self._config.idle_exit_after
        self._idle_since = monotonic()
        self._said_waiting = False
        self._stats = crawler.stats
        self._resumes = self._config.persist or bool(crawler.settings["JOBDIR"])
        #: The reason of a ``CloseSpider`` that one of this worker's callbacks raised.
        self._own_reason = ""
        crawler.signals.connect(self._spider_idle, signals.spider_idle)

    def _spider_idle(self) -> None:
        if self._membership.waits:
            raise DontCloseSpider

    def on_close_spider(self, reason: str) -> bool:
        """End the run for a callback's ``CloseSpider``. False if that only stops this worker."""
        if self._resumes or self._stats.get_value("fleet/error"):
            return False
        self._own_reason = reason = str(reason or "cancelled")
        text = f"The spider ended the run with CloseSpider({reason!r})."
        self._membership.end_early("close_spider", Verdict.OK, text, close_as=reason)
        return True

    async def watch(self) -> None:
        membership, beat_at = self._membership, 0.0
        while not self._engine.is_running:
            await asyncio.sleep(TICK / 10)
        while True:
            membership.work_ended.clear()
            if monotonic() >= beat_at or membership.start_is_over() or self._is_idle():
                await membership.beat(may_start=not self._engine.is_closing)
                beat_at = monotonic() + min(self._config.terms.lease_seconds / 4, 1)
            await self._look()
            has_waited_long = self._is_idle() and monotonic() - self._idle_since > 3
            if await wait_until_set(membership.work_ended, 3 * TICK if has_waited_long else TICK):
                # Lets the last answers reach Redis, and keeps a trickle of jobs from flooding it.
                await asyncio.sleep(TICK / 5)

    async def _look(self) -> None:
        membership, plans_only = self._membership, self._config.role == "plan"
        if membership.is_left_behind or (plans_only and membership.run.start == "done"):
            self._close_spider("finished")
        elif not plans_only and (reason := self._early_end_reason()):
            await self._end_early(reason)
        elif not plans_only:
            self.is_over = await self._is_run_over()
            if membership.waits:
                await self._wait_for_seeds()

    def _early_end_reason(self) -> str:
        run = self._membership.run
        # A worker that waits for the next run has nothing more to do with one that is over.
        is_its_own = run.skips_as or not self._membership.waits
        return self._own_reason or (run.close_as if is_its_own else "")

    async def _end_early(self, reason: str) -> None:
        """As in Scrapy, no ``spider_idle`` follows, whose handlers could only add more to skip."""
        self.is_over = False
        has_ended = self._membership.run.state != "running"
        if has_ended or (self._is_idle() and await self._crawl.is_drained(but_for_seeds=True)):
            if self._own_reason or self._config.role != "work":
                self._close_spider(reason)
            else:
                await self._membership.finish()

    async def _is_run_over(self) -> bool:
        membership, is_idle = self._membership, self._is_idle()
        is_drained = is_idle and await self._crawl.is_drained() and self._is_idle()
        if not is_drained and (not is_idle or not self._config.terms.pools):
            self._idle_since = monotonic()
        run = membership.run
        if not is_drained or run.start == "pending":
            return False
        if not self.is_over:
            # A Redis that has just lost everything looks out of work too.
            await membership.beat(may_start=not self._engine.is_closing)
            self._engine.wake()
        return (membership.run.id, membership.run.start) == (run.id, run.start)

    async def _wait_for_seeds(self) -> None:
        run, redis, is_over = self._membership.run, self._crawl.redis, self.is_over
        is_planned_work = run.start == "done" and not self._is_redis_spider
        if is_over and is_planned_work and run.state == "running":
            await self._membership.finish()
        if is_over and not self._said_waiting:
            self._said_waiting = True
            cli, key = redis.address.cli(redis.is_cluster), self._crawl.seed_key
            logger.info("Waiting for seeds: %s lpush %s https://example.com/", cli, key)
        if 0 < self._idle_exit_after < monotonic() - self._idle_since:
            self._close_spider("finished")
