"""One process's part in a crawl: builds the pieces, and keeps their background tasks running."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypeVar

from redis import Redis
from scrapy import Request
from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy_redis.spiders import RedisMixin

from crawler import signals
from crawler.compat.backout import speak_for_scheduler
from crawler.compat.engine import Engine
from crawler.compat.exits import fail
from crawler.config.fleet import seed_key
from crawler.config.startup import startup_of
from crawler.config.table import FleetSettings
from crawler.errors import FleetError
from crawler.frontier.client import FrontierClient
from crawler.frontier.connection import RedisConnection
from crawler.frontier.crawl import Crawl, Figures
from crawler.frontier.history import History, Report
from crawler.outcomes import JobFailed
from crawler.policy.verdict import Verdict
from crawler.runs.arguments import SpiderArguments
from crawler.runs.beside import chosen_crawl
from crawler.runs.budget import BudgetWatcher
from crawler.runs.closer import Closer
from crawler.runs.ending import RunWatcher
from crawler.runs.membership import Membership
from crawler.runs.report import start_failure
from crawler.runs.traps import TrapNotices
from crawler.runs.upgrade import upgrade_redis
from crawler.scheduling import revisits, tuning
from crawler.scheduling.enqueuer import Enqueuer
from crawler.scheduling.forced_stop import die_on_second_signal
from crawler.scheduling.high_water import HighWater
from crawler.scheduling.job import HandBack
from crawler.scheduling.leased_jobs import LeasedJobs
from crawler.scheduling.output import SpiderOutput
from crawler.scheduling.parked_jobs import LACKS
from crawler.scheduling.processor import Processor
from crawler.scheduling.queue_watch import QueueWatch
from crawler.scheduling.seed_reader import SeedReader
from crawler.scheduling.spider_state import judge_state
from crawler.scheduling.start import StartRunner
from crawler.scheduling.watchdog import Watchdog

logger = logging.getLogger(__name__)
T = TypeVar("T")

TICK = 0.1
#: How long a stopping worker waits for a Redis that is away. Its leases then expire.
WAIT_AT_EXIT = 5
_OUTLAST_THE_JOBS = ("frontier", "endings")


class Worker:
    """One Scrapy process in a fleet. ``_build`` shows its parts, and what each is handed."""

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.spider is not None
        self.crawler = crawler
        self.spider = crawler.spider
        self.config = startup_of(crawler).config
        self.name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self.redis = RedisConnection(self.config.address, self.config.replicas)
        self.engine = Engine(crawler)
        self.is_open = False
        #: The report of its run, once it has left one that is over.
        self.report: Report | None = None
        #: The crawl's figures when this worker left it.
        self.last_figures: Figures | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._closer: asyncio.Task[None] | None = None
        self._has_failed = False

    async def open(self) -> None:
        arguments = SpiderArguments(self.spider, startup_of(self.crawler).arguments)
        await self.redis.open()
        await upgrade_redis(self.redis)
        async with self._crawl_for(arguments) as name:
            self._build(name, arguments)
            if isinstance(self.spider, RedisMixin):
                self._take_over_from_scrapy_redis(self.spider)
            if self.config.role == "plan":
                self.jobs.stops.add("role")
            else:
                self.crawl.elsewhere.append(self._queue_revisits)
            await self.membership.join()
        self.redis.waits_out_outages = self.is_open = True
        self.crawler.signals.connect(self._begin, scrapy_signals.engine_started)
        self.crawler.signals.connect(self._outage_began, signals.outage_began)
        self.crawler.signals.connect(self._outage_ended, signals.outage_ended)
        self.spawn("frontier", self.frontier.work())

    def _crawl_for(self, arguments: SpiderArguments) -> AbstractAsyncContextManager[str]:
        named = startup_of(self.crawler).replays or FleetSettings(self.crawler.settings).FLEET_CRAWL
        if named or not arguments.given:
            return nullcontext(named or self.spider.name)
        own = Crawl(self.redis, self.spider.name)
        return chosen_crawl(own, arguments, self.name, self.config.role)

    def _build(self, name: str, arguments: SpiderArguments) -> None:
        crawler, engine, spider = self.crawler, self.engine, self.spider
        key = getattr(spider, "redis_key", None) or seed_key(crawler.settings, name)
        self.crawl = Crawl(self.redis, name, key)
        self.frontier = frontier = FrontierClient(self.crawl, self.config.terms, self.name)
        self.enqueuer = enqueuer = Enqueuer(crawler, frontier)
        self.jobs = jobs = LeasedJobs(crawler, engine, frontier, enqueuer)
        self.permits = jobs.permits
        output = SpiderOutput(crawler, engine, frontier, enqueuer)
        values, high_water = FleetSettings(crawler.settings), None
        # A spill queue takes whatever is above the mark.
        if self.config.role != "plan" and not values.FLEET_SPILL:
            high_water = HighWater(frontier, values.FLEET_HIGH_WATER, self.config.terms.pools)
        start = StartRunner(crawler, engine, frontier, enqueuer, output, high_water)
        self._queue_watch = queue = QueueWatch(crawler, engine, frontier, start)
        self.processor = processor = Processor(crawler, engine, frontier, jobs, enqueuer, self.stop)
        #: Each is told when a request leaves the downloader middlewares, however it does.
        self.download_observers = [self.permits.end_download]
        engine.guard_downloads((HandBack, JobFailed), self._download_ended)
        engine.take_over(processor.on_downloaded, output.of_callback)
        speak_for_scheduler(crawler, queue.has_enough, self._has_request_or_none_is_queued)
        self.membership = membership = Membership(
            crawler,
            frontier,
            arguments,
            execute_start=start.execute,
            on_new_run=enqueuer.dupefilter.known.clear,
            count_jobs=lambda: len(jobs.active),
            work_ended=jobs.emptied,
        )
        processor.on_page = TrapNotices(membership).page_done
        processor.waits_for_work = membership.waits
        self.info = membership.info
        # Before it joins, since others take a worker that says nothing of this for an old one.
        self.info[LACKS] = jobs.parked.lacks
        self.seeds = SeedReader(spider, frontier, enqueuer, membership.ensure_run, high_water)
        self.run_watcher = RunWatcher(
            crawler, engine, self.crawl, membership, self.is_idle, self.close_spider
        )
        output.on_close_spider = self.run_watcher.on_close_spider
        engine.intercept_close_spider(self.run_watcher.on_close_spider)
        processor.confirm_early_end = lambda: self.unless_stopping(membership.confirm_early_end())
        self.closer = Closer(crawler, self.crawl, self.name)
        self.closer.steps["spider state"] = judge_state

    def _has_request_or_none_is_queued(self) -> bool:
        return self.jobs.has_waiting() or self._queue_watch.is_empty or self.run_watcher.is_over

    def _take_over_from_scrapy_redis(self, spider: RedisMixin) -> None:
        """Its reader pops seeds before they are safe, and only when the worker is idle."""
        spider.fetch_data = lambda *_: []
        spider.count_size = lambda *_: 0
        if type(spider).spider_idle is RedisMixin.spider_idle:
            self.crawler.signals.disconnect(spider.spider_idle, scrapy_signals.spider_idle)
        if self.config.address.directory:
            spider.server = Redis(**self.config.address.params)

    def _begin(self) -> None:
        self.spawn("watch", self.run_watcher.watch())
        self.spawn("queue", self._queue_watch.watch())
        self.spawn("watchdog", Watchdog(self.crawler, self.frontier, self.jobs).run())
        die_on_second_signal()
        self.spawn("maintenance", self._maintain())
        self.spawn("endings", self._finish_endings())
        self.spawn("local jobs", self.enqueuer.local.work())
        self.spawn("parked jobs", self.jobs.parked.watch(self._may_leave))
        if self.config.role != "plan":
            lease = self.config.terms.lease_seconds
            budget = BudgetWatcher(self.crawler, self.frontier, self.membership)
            self.spawn("budget", budget.watch())
            self.spawn("revisits", self._revisit())
            self.spawn("seeds", self.seeds.read_list(lease, lambda: self.engine.is_closing))
        tuning.settle_garbage_collector()
        tuning.tune_allocator()

    def _download_ended(self, request: Request) -> None:
        for observe in self.download_observers:
            observe(request)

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

    def _outage_began(self, name: str) -> None:
        self.jobs.stops.add(name)

    def _outage_ended(self, name: str) -> None:
        self.jobs.stops.discard(name)
        self.frontier.wake()

    def is_idle(self) -> bool:
        is_busy = self.frontier.backlog or self.seeds.is_busy or self.membership.is_starting
        return not (is_busy or self.jobs.has_jobs())

    def _may_leave(self) -> bool:
        membership = self.membership
        return self.is_idle() and not membership.waits and membership.run.start != "pending"

    async def _queue_revisits(self) -> bool:
        membership = self.membership
        return await revisits.queue_due(
            self.crawl, membership.run, self.config.terms, membership.waits, self.frontier.budget
        )

    async def _revisit(self) -> None:
        while True:
            await asyncio.sleep(TICK if await self._queue_revisits() else 1)

    @property
    def _is_sound(self) -> bool:
        """A worker that has failed may lack the store that a run's ending needs."""
        return not self.crawler.stats.get_value("fleet/error")

    async def _finish_endings(self) -> None:
        while not self.engine.is_closing:
            if self.membership.run.endings and self._is_sound:
                await self.closer.finish_endings()
            await asyncio.sleep(TICK)

    async def _maintain(self) -> None:
        frontier, stuck_for = self.frontier, 0.0
        while True:
            if self.engine.is_closing:
                self.membership.cancel_start()
                is_stuck = self.redis.away_since or frontier.is_full or frontier.run is None
                stuck_for = stuck_for + TICK if is_stuck else 0
                if stuck_for > WAIT_AT_EXIT and not self.frontier.has_given_up:
                    self.frontier.has_given_up = True
                    self.jobs.on_lost()
            self.jobs.maintain(self.config.longest_lease)
            frontier.wake()
            await asyncio.sleep(TICK)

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
            if stuck_for > (0 if self.frontier.has_given_up else WAIT_AT_EXIT):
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
            await asyncio.wait([self._tasks["seeds"]], timeout=WAIT_AT_EXIT)
        others = [task for name, task in self._tasks.items() if name not in _OUTLAST_THE_JOBS]
        while others := [task for task in others if task.cancel()]:
            await asyncio.wait(others, timeout=WAIT_AT_EXIT)
        self.jobs.maintain(self.config.longest_lease)
        frontier.leave()
        await asyncio.wait([self._tasks["frontier"]])
        await self.membership.leave()
        self.last_figures = await self.crawl.figures()
        if self._is_sound:
            await self.closer.finish_endings()
            await self._take_verdict()

    async def _take_verdict(self) -> None:
        """Raises FleetError if its run has failed, or is bound to."""
        membership, run = self.membership, self.membership.run
        if not membership.waits or membership.served == run.id:
            self.report = await History(self.crawl).report(run.id)
        if self.report and self.report["verdict"] == Verdict.FAILED:
            reasons = "\n".join(self.report["reasons"])
            raise FleetError(f"Run {run.id} of {self.crawl.name} failed. {reasons}")
        if membership.start_error:
            raise FleetError(start_failure(membership.start_error))
