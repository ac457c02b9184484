"""Runs the spider's ``start()``, no faster than there is room for its jobs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from twisted.python.failure import Failure

from crawler.compat.engine import Engine
from crawler.errors import FleetError
from crawler.frontier.batches import JOBS_A_CALL, job_bytes
from crawler.frontier.client import FrontierClient
from crawler.frontier.jobs import NewJob
from crawler.runs.report import START_ITEMS
from crawler.scheduling.classify import describe
from crawler.scheduling.enqueuer import START, Enqueuer
from crawler.scheduling.high_water import FEW_JOBS, USUAL_JOB_BYTES, HighWater, Load
from crawler.scheduling.job import Source, current_source
from crawler.scheduling.output import SpiderOutput
from crawler.scheduling.start_spool import StartSpool

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.1
#: How far ``start()`` is read ahead for other hosts' requests: in marks, at least in jobs, and
#: at most in bytes.
MARKS_AHEAD, LEAST_AHEAD, BYTES_AHEAD = 10, 10_000, 256 * 2**20
HOSTS_A_READING = 500


class StartRunner:
    """Executes ``start()`` for the worker that holds its lease.

    Without a ``high_water``, it queues everything.
    """

    def __init__(
        self,
        crawler: Crawler,
        engine: Engine,
        frontier: FrontierClient,
        enqueuer: Enqueuer,
        output: SpiderOutput,
        high_water: HighWater | None,
    ) -> None:
        #: The task in which the spider's ``start()`` runs, while it does.
        self.task: asyncio.Task[Any] | None = None
        self._crawler = crawler
        self._engine = engine
        self._frontier = frontier
        self._enqueuer = enqueuer
        self._output = output
        self._high_water = high_water
        # Closing cancels start(), and must not cancel itself if start() is awaiting it.
        engine.shield_closing(when=lambda: asyncio.current_task() is self.task)

    async def execute(self) -> str | None:
        """Returns once all that it yielded is in Redis or stored, with what went wrong, if any.

        Raises FleetError or CloseSpider if the worker must stop and leave ``start()`` undone.
        """
        while True:
            owner = self._frontier.owner
            source = Source(id=START, dupefilter=self._enqueuer.dupefilter)
            local = self._enqueuer.local
            source.family = family = local.family_for_start()
            current_source.set(source)
            try:
                if self._high_water:
                    await self._run_paced(source, StartPacer(self._frontier, self._high_water))
                else:
                    await self._run(source, None)
                is_whole = await local.wait_for(family)
            finally:
                local.abandon(family)
            if is_whole and await self._frontier.confirms(owner):
                await self._add_tallies(source)
                if stored := source.items - source.dropped:
                    self._crawler.stats.inc_value(START_ITEMS, stored)
                return source.problem.detail if source.problem else None

    async def _add_tallies(self, source: Source) -> None:
        redis, tally = self._frontier.crawl.redis, self._frontier.crawl.home["tally"]
        for name, count in (source.tallies or {}).items():
            await redis.persist(partial(redis.client.hincrby, tally, name, count))

    async def _run_paced(self, source: Source, pacer: "StartPacer") -> None:
        self._enqueuer.set_aside = pacer.set_aside
        try:
            await self._run(source, pacer)
            await pacer.drain()
        finally:
            pacer.close()

    async def _run(self, source: Source, pacer: "StartPacer | None") -> None:
        self.task = asyncio.current_task()
        try:
            output = self._enqueuer.local.pace(await self._engine.start())
            await self._output.consume(pacer.pace(output) if pacer else output, source, None)
        except (FleetError, CloseSpider):
            raise
        except Exception as error:
            # As in Scrapy, what it yielded until then is still crawled.
            logger.exception("Error while reading start items and requests: %s", describe(error))
            self._engine.note_start_error(error)
            self._crawler.signals.send_catch_log(
                signals.spider_error, failure=Failure(), response=None, spider=self._crawler.spider
            )
        finally:
            if self.task is asyncio.current_task():
                self.task = None
        if source.problem and source.problem.name == "store_down":
            raise FleetError(source.problem.detail)


class StartPacer:
    """Holds one pass of ``start()`` at the high-water mark.

    A job for which there is no room is set aside, and ``start()`` waits until it is queued. But if
    the worker then has nothing to download, it reads on in search of other hosts' requests.
    """

    def __init__(self, frontier: FrontierClient, high_water: HighWater) -> None:
        self._frontier = frontier
        self._high_water = high_water
        self._spool = StartSpool()
        #: Until the next reading, how many jobs may be queued, and how many set aside.
        self._may_queue: float = min(FEW_JOBS, high_water.jobs // 20)
        self._may_set_aside = 0
        self._has_paused = False
        self._feeder: asyncio.Task[None] | None = None
        self._has_read = asyncio.Event()

    def set_aside(self, job: NewJob) -> bool:
        """False if the job may be queued at once."""
        self._high_water.note(job)
        if self._may_queue > 0 and not self._spool.count:
            self._may_queue -= max(job_bytes(job) / USUAL_JOB_BYTES, 1)
            return False
        self._spool.add(job)
        self._may_set_aside -= 1
        # A task of its own, since start() may be awaiting something else.
        if self._feeder is None or (self._feeder.done() and not self._feeder.exception()):
            self._feeder = asyncio.create_task(self._feed())
        return True

    async def pace(self, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for one in output:
            yield one
            while self._spool.count and (self._may_set_aside <= 0 or self._is_spool_full()):
                await self._next_reading()

    async def drain(self) -> None:
        while self._spool.count:
            await self._next_reading()

    def close(self) -> None:
        if self._feeder:
            self._feeder.cancel()
        self._spool.close()

    def _is_spool_full(self) -> bool:
        most = max(MARKS_AHEAD * self._high_water.jobs, LEAST_AHEAD)
        return self._spool.count >= most or self._spool.bytes >= BYTES_AHEAD

    async def _next_reading(self) -> None:
        if self._feeder and self._feeder.done():
            self._feeder.result()
        self._has_read.clear()
        await self._has_read.wait()

    async def _feed(self) -> None:
        try:
            while self._spool.count:
                load = await self._high_water.read(self._spool.next_hosts(HOSTS_A_READING))
                moved = self._queue_spooled(load)
                self._may_queue = min(load.room, JOBS_A_CALL)
                reads_ahead = load.is_starved and load.room <= 0 and not self._is_spool_full()
                self._may_set_aside = JOBS_A_CALL if reads_ahead else 0
                self._has_read.set()
                if self._spool.count:
                    self._report_pause(load)
                    await asyncio.sleep(POLL_SECONDS / 10 if moved > FEW_JOBS else POLL_SECONDS)
        finally:
            self._has_read.set()

    def _queue_spooled(self, load: Load) -> int:
        """Returns how many it queued. One call's worth at most, so that the loop stays free."""
        spool, frontier, moved = self._spool, self._frontier, 0
        for host in [None, *load.hosts]:
            while moved < JOBS_A_CALL and not frontier.is_behind:
                if host is None and not (spool.count and load.room > 0):
                    break
                if host is not None and not (spool.hosts[host] and load.takes(host)):
                    break
                job = spool.take(host)
                frontier.enqueue(job, parent=False)
                load.add(job.host)
                moved += 1
        return moved

    def _report_pause(self, load: Load) -> None:
        if load.room <= 0 and not self._has_paused:
            self._has_paused = True
            logger.info(
                "start() pauses with %d jobs waiting in Redis, and goes on as there is room. "
                "FLEET_HIGH_WATER and Redis's maxmemory set the mark.",
                load.capacity.waiting,
            )
