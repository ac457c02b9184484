"""A worker's place in the run: joining it, the lease on ``start()``, and seeing that it is over."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from scrapy.crawler import Crawler

from crawler import signals
from crawler.addon import fleet_of
from crawler.config.fleet import Config
from crawler.errors import FleetError
from crawler.frontier.runs import Run, Runs
from crawler.runs.arguments import SpiderArguments
from crawler.scheduling.leased_jobs import LeasedJobs

logger = logging.getLogger(__name__)


class Membership:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        runs: Runs,
        hand: LeasedJobs,
        arguments: SpiderArguments,
        waits: bool,
        execute_start: Callable[[], Coroutine[Any, Any, str | None]],
    ) -> None:
        self.run = Run()
        #: Whether it stays when the work runs out.
        self.waits = waits
        #: Its run was finished by others, and the next has begun.
        self.is_left_behind = False
        #: What went wrong in this worker's ``start()``.
        self.start_error: str | None = None
        self._crawler = crawler
        self._config = config
        self._runs = runs
        self._crawl = runs.crawl
        self._hand = hand
        self._arguments = arguments
        self._execute_start = execute_start
        self._plans = config.role != "work"
        self._start: asyncio.Task[str | None] | None = None
        self._start_owner, self._start_seq = "", 0
        self._lost_plan = 0
        self._lock = asyncio.Lock()

    @property
    def is_starting(self) -> bool:
        return self._start is not None

    async def join(self) -> None:
        if fleet_of(self._crawler).follows:
            return self._enter(await self._join(passive=True))
        if self._config.flush_on_start:
            await self._flush()
        run = await self._join(passive=not self._plans)
        wants_new_run = self._config.role == "plan" or not self._arguments.suit(run)
        # A run whose last worker died at the very end must not stand in the way of the next.
        if wants_new_run and run.start == "done" and await self._crawl.is_drained():
            await self._runs.finish(run)
            run = await self._join(passive=not self._plans)
        self._enter(run)

    async def _flush(self) -> None:
        if not await self._runs.reset():
            logger.info("SCHEDULER_FLUSH_ON_START flushes nothing: the run has live workers.")
            return
        # Late, because the brokers' code builds on this package.
        from crawler.brokers.operations import purge_spill

        await purge_spill(self._crawler.settings, self._crawl.name)

    async def _join(self, passive: bool) -> Run:
        arguments = (self._arguments.given, self._arguments.resolved) if self._plans else None
        return await self._runs.join(arguments, persist=self._config.persist, passive=passive)

    def _enter(self, run: Run) -> None:
        is_new = run.id != self.run.id
        if is_new or run.resolved != self.run.resolved:
            if run.state == "running" and not self._arguments.suit(run):
                raise self._arguments.refusal(run, self._crawl.name)
            self._arguments.adopt(run)
        if is_new:
            self.cancel_start()
            self._hand.enqueuer.dupefilter.known.clear()
            self._hand.frontier.enter(run)
        self._hand.frontier.is_planned = run.start != "unplanned"
        self.run = run

    async def ensure_run(self) -> None:
        """Seeds that come after the end of a run begin the next."""
        if self.waits:
            async with self._lock:
                self._enter(await self._runs.join(persist=self._config.persist))

    async def beat(self, may_start: bool) -> None:
        async with self._lock:
            was_stale, withheld_run = (
                self._hand.frontier.run is None,
                self._hand.frontier.withheld_run,
            )
            takes = may_start and self._plans and self.run.start == "pending"
            busy = not self._hand.is_empty_handed()
            run = await self._runs.beat(self.run, "take" if takes else "release", busy)
            if run.id != self.run.id:
                await self._follow(run)
            elif was_stale:
                raise FleetError(
                    f"Redis lost the record of the current run of {self._crawl.name}, but not its "
                    f"jobs. Stop its workers and run `fleet reset {self._crawl.name}`."
                )
            else:
                self._enter(run)
                if run.id == withheld_run and run.start == "unplanned":
                    self._report_lost_plan()
                await self._tend_start(holds_lease=run.accepted)

    def _report_lost_plan(self) -> None:
        """One node of a Cluster has a plan's jobs, and the run's node has forgotten the plan."""
        if self._lost_plan != self.run.id:
            self._lost_plan = self.run.id
            logger.error(
                "Redis lost the spider arguments of the current run of %s, so any jobs that it "
                "has must wait. Start the run again with the same arguments: it will go on.",
                self._crawl.name,
            )

    async def _follow(self, run: Run) -> None:
        if run.previous >= self.run.id and not self.waits:
            self.is_left_behind = True
            return
        if run.previous < self.run.id:
            logger.warning("Redis no longer has this worker's run, so the crawl begins again.")
        self._enter(await self._join(passive=run.previous >= self.run.id))

    async def _tend_start(self, holds_lease: bool) -> None:
        frontier = self._hand.frontier
        if not holds_lease:
            self.cancel_start()
        elif self._start is None:
            self._start = asyncio.create_task(self._run_start())
        elif self._start.done():
            task, self._start = self._start, None
            error = task.result()
            if self._start_owner == frontier.owner:
                run = await self._runs.complete_start(self.run, frontier.owner, self._start_seq)
                if run.accepted:
                    self.run, self.start_error = run, error

    async def _run_start(self) -> str | None:
        try:
            error = await self._execute_start()
            frontier = self._hand.frontier
            self._start_owner, self._start_seq = frontier.owner, frontier.confirmed_home_seq
            return error
        finally:
            self._hand.emptied.set()

    def start_is_over(self) -> bool:
        return self._start is not None and self._start.done()

    def cancel_start(self) -> None:
        if self._start is not None:
            self._start.cancel()
            self._start = None

    async def is_out_of_work(self) -> bool:
        return self.run.start != "pending" and await self._crawl.is_drained()

    async def finish(self) -> None:
        """Close the run, which is out of work."""
        async with self._lock:
            run = await self._runs.finish(self.run)
            if run.id == self.run.id:
                was_running, self.run = self.run.state == "running", run
                if run.accepted and was_running:
                    dead = (await self._crawl.figures()).tally["dead"]
                    await self._crawler.signals.send_catch_log_async(
                        signals.run_finished, dead=dead
                    )

    async def leave(self, may_finish: bool) -> None:
        self.cancel_start()
        run = await self._runs.leave(self.run)
        if may_finish and run.id == self.run.id and run.state == "running":
            self.run = run
            # Workers that wait for seeds keep the run, and its seen set, until the last one goes.
            if not (self.waits and run.workers) and await self.is_out_of_work():
                await self.finish()
