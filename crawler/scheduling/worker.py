"""One process's part in a crawl: builds the pieces, and keeps their background tasks running."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from redis import Redis
from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, DontCloseSpider
from scrapy_redis.spiders import RedisMixin

from crawler import signals
from crawler.addon import fleet_of
from crawler.compat.engine import Engine
from crawler.compat.exits import fail
from crawler.config.fleet import crawl_name, seed_key
from crawler.errors import FleetError
from crawler.frontier.connection import RedisConnection
from crawler.frontier.crawl import Crawl, Figures
from crawler.frontier.runs import Runs
from crawler.outcomes import JobFailed
from crawler.runs.arguments import SpiderArguments
from crawler.runs.membership import Membership
from crawler.scheduling import revisits, tuning
from crawler.scheduling.endings import Endings
from crawler.scheduling.job import HandBack
from crawler.scheduling.leased_jobs import LeasedJobs
from crawler.scheduling.output import Output
from crawler.scheduling.processor import Processor
from crawler.scheduling.seed_reader import SeedReader
from crawler.scheduling.start import execute_start

logger = logging.getLogger(__name__)
T = TypeVar("T")

TICK = 0.1
#: How long a stopping worker waits for a Redis that is away. Its leases then expire.
PATIENCE_AT_EXIT = 5


class Worker:
    def __init__(self, crawler: Crawler) -> None:
        assert crawler.spider is not None
        self.crawler = crawler
        self.spider = crawler.spider
        self.config = fleet_of(crawler).config
        self.name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self.redis = RedisConnection(self.config.address, self.config.replicas)
        self.engine = Engine(crawler)
        self.is_open = False
        #: The whole fleet has run out of work, so the engine may go idle.
        self.is_quiet = False
        #: Why robots.txt refused a request of ``start()``, if it did.
        self.refusal = ""
        #: The crawl's figures when this worker left it.
        self.last_figures: Figures | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._closer: asyncio.Task[None] | None = None
        self._has_failed = False
        self._idle_since = monotonic()
        self._idle_exit_after = self.config.idle_exit_after
        self._said_waiting = False

    async def open(self) -> None:
        crawler, config, spider = self.crawler, self.config, self.spider
        arguments = SpiderArguments(spider, fleet_of(crawler).arguments)
        await self.redis.open()
        name = crawl_name(crawler.settings, spider.name)
        key = getattr(spider, "redis_key", None) or seed_key(crawler.settings, name)
        self.crawl = Crawl(self.redis, name, key)
        self.jobs = hand = LeasedJobs(crawler, self.engine, self.crawl, config.terms, self.name)
        self.frontier, self.enqueuer, self.permits = hand.frontier, hand.enqueuer, hand.permits
        output = Output(crawler, self.engine, hand.frontier, hand.enqueuer)
        completion = Processor(
            crawler, self.engine, hand, Endings(crawler, hand, self.name, self.stop)
        )
        self.engine.guard_downloads((HandBack, JobFailed), hand.permits.end_download)
        self.engine.take_over(completion.on_downloaded, output.of_callback)
        hand.enqueuer.dupefilter.drops_early = tuning.may_drop_links_early(crawler, self.engine)
        self._runs = Runs(self.crawl, self.name, config.terms.lease_seconds)
        #: What ``status`` and ``serve`` show of this worker.
        self.info = self._runs.info
        self.info.update(role=config.role, pools=config.terms.pools, spider=spider.name)
        start = partial(execute_start, crawler, self.engine, output, hand.enqueuer, hand.frontier)
        waits = config.role == "work" or (config.role == "all" and isinstance(spider, RedisMixin))
        self.membership = Membership(crawler, config, self._runs, hand, arguments, waits, start)
        self.seeds = SeedReader(spider, hand.frontier, hand.enqueuer, self.membership.ensure_run)
        if isinstance(spider, RedisMixin):
            self._take_over_from_scrapy_redis(spider)
        if config.role == "plan":
            hand.stops.add("role")
        else:
            self.crawl.elsewhere.append(self._queue_revisits)
        try:
            await self.membership.join()
        except FleetError:
            with suppress(FleetError):
                await self._runs.leave(self.membership.run)
            raise
        self.redis.patient = self.is_open = True
        crawler.signals.connect(self._begin, scrapy_signals.engine_started)
        crawler.signals.connect(self._outage_began, signals.outage_began)
        crawler.signals.connect(self._outage_ended, signals.outage_ended)
        crawler.signals.connect(self._spider_idle, scrapy_signals.spider_idle)
        self.spawn("frontier", hand.frontier.work())

    def _take_over_from_scrapy_redis(self, spider: RedisMixin) -> None:
        """Its reader pops seeds before they are safe, and only when the worker is idle."""
        self._idle_exit_after = spider.max_idle_time or self._idle_exit_after
        spider.fetch_data = lambda *_: []
        spider.count_size = lambda *_: 0
        if type(spider).spider_idle is RedisMixin.spider_idle:
            self.crawler.signals.disconnect(spider.spider_idle, scrapy_signals.spider_idle)
        if self.config.address.directory:
            spider.server = Redis(**self.config.address.params)

    def _begin(self) -> None:
        self.spawn("watch", self._watch())
        self.spawn("tend", self._tend())
        if self.config.role != "plan":
            lease = self.config.terms.lease_seconds
            self.spawn("revisits", self._revisit())
            self.spawn("seeds", self.seeds.read_list(lease, lambda: self.engine.is_closing))
        tuning.settle_garbage_collector()

    def spawn(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        """Run ``work`` in the background until the worker closes. If it fails, the worker stops."""

        def ended(task: "asyncio.Task[None]") -> None:
            error = None if task.cancelled() else task.exception()
            if isinstance(error, CloseSpider):
                self.close_spider(error.reason)
            elif isinstance(error, FleetError):
                self.stop(error)
            elif error:
                logger.error("The worker's %s task failed.", name, exc_info=error)
                self.stop(FleetError(f"The worker stopped on an unexpected error: {error!r}"))

        self._tasks[name] = asyncio.create_task(work)
        self._tasks[name].add_done_callback(ended)

    def stop(self, error: FleetError) -> None:
        if not self._has_failed:
            self._has_failed = True
            self.close_spider(fail(self.crawler, error).reason)

    def close_spider(self, reason: str) -> None:
        if self._closer is None and not self.engine.is_closing:
            closing = self.crawler.engine.close_spider_async(reason=reason)
            self._closer = asyncio.create_task(closing)

    async def unless_stopping(self, call: Coroutine[Any, Any, T]) -> T:
        """Wait for Redis in a middleware, but never keep a worker from stopping."""
        task = asyncio.create_task(call)
        while not (await asyncio.wait([task], timeout=TICK))[0]:
            if self.frontier.has_given_up:
                task.cancel()
                raise HandBack
        return task.result()

    def _spider_idle(self) -> None:
        if self.membership.waits:
            raise DontCloseSpider

    def _outage_began(self, name: str) -> None:
        self.jobs.stops.add(name)

    def _outage_ended(self, name: str) -> None:
        self.jobs.stops.discard(name)
        self.frontier.wake()

    def is_idle(self) -> bool:
        hand = self.jobs
        is_busy = hand.frontier.backlog or self.seeds.is_busy or self.membership.is_starting
        return hand.is_empty_handed() and not is_busy

    async def _watch(self) -> None:
        membership, beat_at = self.membership, 0.0
        while not self.engine.is_running:
            await asyncio.sleep(TICK / 10)
        while True:
            self.jobs.emptied.clear()
            if monotonic() >= beat_at or membership.start_is_over() or self.is_idle():
                await membership.beat(may_start=not self.engine.is_closing)
                beat_at = monotonic() + min(self.config.terms.lease_seconds / 4, 1)
                self.info["jobs"] = len(self.jobs.active)
            await self._consider_the_end()
            has_waited_long = self.is_idle() and monotonic() - self._idle_since > 3
            with suppress(TimeoutError):
                async with asyncio.timeout(3 * TICK if has_waited_long else TICK):
                    await self.jobs.emptied.wait()
                # Lets the last answers reach Redis, and keeps a trickle of jobs from flooding it.
                await asyncio.sleep(TICK / 5)

    async def _queue_revisits(self) -> bool:
        membership = self.membership
        return await revisits.queue_due(
            self.crawl, membership.run, self.config.terms, membership.waits
        )

    async def _revisit(self) -> None:
        while True:
            await asyncio.sleep(TICK if await self._queue_revisits() else 1)

    async def _tend(self) -> None:
        frontier, stuck_for = self.frontier, 0.0
        while True:
            if self.engine.is_closing:
                self.membership.cancel_start()
                is_stuck = self.redis.away_since or frontier.is_full or frontier.run is None
                stuck_for = stuck_for + TICK if is_stuck else 0
                if stuck_for > PATIENCE_AT_EXIT and not self.frontier.has_given_up:
                    self.frontier.has_given_up = True
                    self.jobs.on_lost()
            self.jobs.tend(self.config.longest_lease)
            frontier.wake()
            await asyncio.sleep(TICK)

    async def _consider_the_end(self) -> None:
        membership = self.membership
        if membership.is_left_behind:
            return self.close_spider("finished")
        if self.config.role == "plan":
            return self.close_spider("finished") if membership.run.start == "done" else None
        is_idle = self.is_idle()
        is_drained = is_idle and await self.crawl.is_drained() and self.is_idle()
        quiet = is_drained and membership.run.start != "pending"
        if not is_drained and (not is_idle or not self.config.terms.pools):
            self._idle_since = monotonic()
        if quiet and not self.is_quiet:
            # A Redis that has just lost everything looks out of work too.
            run = membership.run
            await membership.beat(may_start=not self.engine.is_closing)
            quiet = (membership.run.id, membership.run.start) == (run.id, run.start)
            self.engine.wake()
        self.is_quiet = quiet
        if membership.waits:
            await self._wait_for_more(quiet)
        return None

    async def _wait_for_more(self, quiet: bool) -> None:
        run = self.membership.run
        is_planned_work = run.start == "done" and not isinstance(self.spider, RedisMixin)
        if quiet and is_planned_work and run.state == "running":
            await self.membership.finish()
        if quiet and not self._said_waiting:
            self._said_waiting = True
            cli = self.redis.address.cli(self.redis.is_cluster)
            logger.info(
                "Waiting for seeds: %s lpush %s https://example.com/", cli, self.crawl.seed_key
            )
        if 0 < self._idle_exit_after < monotonic() - self._idle_since:
            self.close_spider("finished")

    async def close(self) -> None:
        """Called once the engine has finished every job that it had."""
        try:
            if self.is_open:
                await self._unless_redis_stays_away(self._leave())
        except FleetError as error:
            self.stop(error)
        finally:
            for task in self._tasks.values():
                task.cancel()
            await self.redis.close()

    async def _unless_redis_stays_away(self, work: Coroutine[Any, Any, None]) -> None:
        task, stuck_for = asyncio.create_task(work), 0.0
        while not (await asyncio.wait([task], timeout=TICK))[0]:
            stuck_for = stuck_for + TICK if self.redis.away_since else 0
            if stuck_for > (0 if self.frontier.has_given_up else PATIENCE_AT_EXIT):
                task.cancel()
                logger.warning(
                    "Leaving without Redis. This worker's jobs return when their leases end."
                )
                return
        task.result()

    async def _leave(self) -> None:
        frontier = self.frontier
        self.membership.cancel_start()
        if self.seeds.is_busy and not frontier.is_full:
            await asyncio.wait([self._tasks["seeds"]], timeout=PATIENCE_AT_EXIT)
        others = [task for name, task in self._tasks.items() if name != "frontier"]
        while others := [task for task in others if task.cancel()]:
            await asyncio.wait(others, timeout=PATIENCE_AT_EXIT)
        self.jobs.tend(self.config.longest_lease)
        frontier.leave()
        await asyncio.wait([self._tasks["frontier"]])
        await self.membership.leave(may_finish=self.config.role != "plan")
        self.last_figures = await self.crawl.figures()
        self._judge_run(self.last_figures)

    def _judge_run(self, figures: Figures) -> None:
        if error := self.membership.start_error:
            self.stop(FleetError(f"start() failed, so the crawl may be incomplete: {error}"))
        elif 0 < figures.tally["starts"] <= figures.tally["starts_refused"]:
            refusal = self.refusal or "robots.txt refuses every start request. See the site's terms"
            self.stop(
                FleetError(
                    f"{refusal}\nNothing was crawled. If you have the site's permission, set "
                    "USER_AGENT to the name that you crawl under."
                )
            )
