"""A worker's place in the run: joining it, the lease on ``start()``, and leaving it."""

import asyncio
import json
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from scrapy.crawler import Crawler
from scrapy_redis.spiders import RedisMixin

from crawler.config.startup import startup_of
from crawler.config.table import FleetSettings
from crawler.errors import FleetError
from crawler.frontier.client import FrontierClient
from crawler.frontier.inspector import Inspector
from crawler.frontier.runs import Run, Runs
from crawler.policy.verdict import Verdict
from crawler.runs.arguments import SpiderArguments
from crawler.runs.opening import Opener, keep_last_run
from crawler.runs.stats import RunStats

logger = logging.getLogger(__name__)


class Membership:
    """Opens or joins the crawl's run, follows it to the next, and leaves it.

    Of a run's workers, the one that holds the lease on ``start()`` calls ``execute_start``.
    """

    def __init__(
        self,
        crawler: Crawler,
        frontier: FrontierClient,
        arguments: SpiderArguments,
        *,
        execute_start: Callable[[], Coroutine[Any, Any, str | None]],
        on_new_run: Callable[[], None],
        count_jobs: Callable[[], int],
        work_ended: asyncio.Event,
    ) -> None:
        spider, config = crawler.spider, startup_of(crawler).config
        assert spider is not None
        role = config.role
        self.run = Run()
        #: Whether it stays when the work runs out.
        self.waits = role == "work" or (role == "all" and isinstance(spider, RedisMixin))
        self.waits &= not startup_of(crawler).replays
        #: The last run that it has seen running.
        self.served = 0
        #: Why robots.txt refused a request of ``start()``, if it did.
        self.refusal = ""
        #: Its run was finished by others, and the next has begun.
        self.is_left_behind = False
        #: What went wrong in this worker's ``start()``.
        self.start_error: str | None = None
        #: Set when the worker's last job is settled, or its ``start()`` is over.
        self.work_ended = work_ended
        self._runs = Runs(frontier.crawl, frontier.worker, config.terms.lease_seconds)
        #: What ``status`` and ``serve`` show of this worker.
        self.info = self._runs.info
        self._runs.budget = FleetSettings(crawler.settings).FLEET_BUDGET
        self.info.update(role=role, pools=config.terms.pools, spider=spider.name)
        self._crawler = crawler
        self._config = config
        self._frontier = frontier
        self._crawl = frontier.crawl
        self._arguments = arguments
        self._execute_start = execute_start
        self._on_new_run = on_new_run
        self._count_jobs = count_jobs
        self._plans = role != "work"
        self._start: asyncio.Task[str | None] | None = None
        self._start_owner, self._start_seq = "", 0
        self._lost_plan = 0
        self._lock = asyncio.Lock()
        self._expect = FleetSettings(crawler.settings).FLEET_EXPECT
        self._stats = RunStats(crawler.stats)
        self._reasons: dict[str, str] = {}
        self._early_end: tuple[str, str] | None = None

    @property
    def is_starting(self) -> bool:
        return self._start is not None

    def note(self, name: str, verdict: Verdict, text: str) -> None:
        """Add a reason to the run's verdict, in place of any worker's other of that ``name``.

        It goes to Redis with the next heartbeat.
        """
        self._reasons[name] = json.dumps([verdict, text])

    def end_early(self, skips_as: str, verdict: Verdict, text: str, close_as: str = "") -> None:
        """End the run for the whole fleet. Jobs under way finish, and the rest are skipped.

        ``close_as`` is the reason with which Scrapy closes the spider, if not ``skips_as``.
        """
        if not self._frontier.skips_as and self.run.state == "running":
            self.note(skips_as, verdict, text)
            self._early_end = skips_as, close_as or skips_as
            self._frontier.skips_as = skips_as
            self._frontier.wake()

    async def confirm_early_end(self) -> None:
        if self._early_end:
            await self.beat(may_start=False)

    def _news(self) -> dict[str, Any]:
        return {
            "stats": json.dumps(self._stats.share()),
            "reasons": dict(self._reasons),
            "early_end": self._early_end,
            "refusal": self.refusal or None,
        }

    async def join(self) -> None:
        try:
            await self._open_or_join()
        except FleetError:
            with suppress(FleetError):
                await self._runs.leave(self.run)
            raise

    async def _open_or_join(self) -> None:
        if startup_of(self._crawler).replays:
            await keep_last_run(self._crawl, await Inspector(self._crawl).run())
            return self._enter(await self._runs.join(persist=True, replay=True))
        if startup_of(self._crawler).follows:
            return self._enter(await self._join(passive=True))
        opener = Opener(self._crawler, self._runs)
        found = await opener.prepare()
        run = await self._join(passive=not self._plans)
        wants_new_run = self._config.role == "plan" or not self._arguments.suit(run)
        # Only the broker knows whether jobs are spilled, and it has not been asked yet.
        is_alone = run.workers == 1 and not FleetSettings(self._crawler.settings).FLEET_SPILL
        wants_new_run |= is_alone and not self.waits and found.id == run.id
        # A run whose last worker died at the very end must not stand in the way of the next.
        if wants_new_run and run.start == "done" and await self._crawl.is_drained():
            await self._runs.finish(run)
            run = await self._join(passive=not self._plans)
        self._enter(run)
        await opener.say_if_resumed(found, run)

    async def _join(self, passive: bool) -> Run:
        arguments = (self._arguments.given, self._arguments.resolved) if self._plans else None
        return await self._runs.join(
            arguments, persist=self._config.persist, passive=passive, expect=self._expect
        )

    def _enter(self, run: Run) -> None:
        is_new = run.id != self.run.id
        if is_new or run.resolved != self.run.resolved:
            if run.state == "running" and not self._arguments.suit(run):
                raise self._arguments.refusal(run, self._crawl.name)
            self._arguments.adopt(run)
        if is_new:
            self.cancel_start()
            self._on_new_run()
            self._frontier.enter(run)
            if self.run.id:
                self._stats.restart()
                self._reasons, self.refusal, self.start_error = {}, "", None
        if is_new or run.skips_as or run.state != "running":
            self._early_end = None
        self._frontier.skips_as = self._early_end[0] if self._early_end else run.skips_as
        if run.state == "running":
            self.served = run.id
        self._frontier.keep_to_budget(run)
        self._frontier.is_planned = run.start != "unplanned"
        self.run = run

    async def ensure_run(self) -> None:
        """Seeds that come after the end of a run begin the next."""
        if self.waits:
            async with self._lock:
                self._enter(await self._runs.join(persist=self._config.persist))

    async def beat(self, may_start: bool) -> None:
        async with self._lock:
            was_stale, withheld_run = self._frontier.run is None, self._frontier.withheld_run
            takes = may_start and self._plans and self.run.start == "pending"
            self.info["jobs"] = self._count_jobs()
            busy = self._frontier.holder.has_jobs()
            news = self._news()
            run = await self._runs.beat(self.run, "take" if takes else "release", busy, **news)
            self._reasons = dict(self._reasons.items() - news["reasons"].items())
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
                await self._drive_start(holds_lease=run.accepted)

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

    async def _drive_start(self, holds_lease: bool) -> None:
        frontier = self._frontier
        if not holds_lease:
            self.cancel_start()
        elif self._start is None:
            self._start = asyncio.create_task(self._run_start())
        elif self._start.done():
            task, self._start = self._start, None
            error = task.result()
            if self._start_owner == frontier.owner:
                run = await self._runs.complete_start(
                    self.run, frontier.owner, self._start_seq, error or ""
                )
                if run.accepted:
                    self.run, self.start_error = run, error

    async def _run_start(self) -> str | None:
        try:
            error = await self._execute_start()
            frontier = self._frontier
            self._start_owner, self._start_seq = frontier.owner, frontier.confirmed_home_seq
            return error
        finally:
            self.work_ended.set()

    def start_is_over(self) -> bool:
        return self._start is not None and self._start.done()

    def cancel_start(self) -> None:
        if self._start is not None:
            self._start.cancel()
            self._start = None

    async def finish(self) -> None:
        """Close the run, which is out of work. That makes its ending due."""
        async with self._lock:
            run = await self._runs.finish(self.run)
            if run.id == self.run.id:
                self._enter(run)

    async def leave(self) -> None:
        self.cancel_start()
        run = await self._runs.leave(self.run, **self._news())
        if run.id != self.run.id:
            return
        self.run = run
        if self._config.role != "plan" and run.state == "running":
            # Workers that wait for seeds keep the run, and its seen set, until the last one goes.
            is_kept = (self.waits and run.workers and not run.skips_as) or run.start == "pending"
            if not is_kept and await self._crawl.is_drained(but_for_seeds=bool(run.skips_as)):
                await self.finish()
