"""What a starting worker does about the run that it finds: resume it, or make way for a new one."""

import asyncio
import logging
from datetime import timedelta

from scrapy.crawler import Crawler

from crawler import signals
from crawler.config.startup import startup_of
from crawler.config.table import FleetSettings
from crawler.errors import FleetError
from crawler.frontier.crawl import Crawl
from crawler.frontier.history import History
from crawler.frontier.inspector import Inspector
from crawler.frontier.runs import Run, Runs
from crawler.frontier.views import iso
from crawler.policy.verdict import Verdict
from crawler.runs.report import unrecorded

logger = logging.getLogger(__name__)

_POLL = 0.1


async def keep_last_run(crawl: Crawl, run: Run) -> None:
    """A run that a release with no history finished would be lost when the next one opens."""
    history = History(crawl)
    if run.state == "finished" and run.id not in await history.endings():
        for report in await unrecorded(crawl):
            if report["run"] == run.id and report["verdict"] != Verdict.RUNNING:
                await history.add_if_missing(report)


async def has_live_workers(crawl: Crawl) -> bool:
    """Waits for a heartbeat, since a worker that was killed is listed until its lease ends."""
    inspector, has_said = Inspector(crawl), False
    await crawl.figures()  # Sets the clock by Redis's.
    first, began = await inspector.heartbeats(), crawl.redis.now()
    while beats := await inspector.heartbeats():
        if beats.items() - first.items():
            return True
        if not has_said and (has_said := crawl.redis.now() - began > 2):
            left = max(beats.values()) - crawl.redis.now()
            logger.info("Waiting up to %.0f s to be sure that the run's workers are dead.", left)
        await asyncio.sleep(_POLL)
    return False


class Opener:
    """Prepares a crawl for a worker that is about to join it."""

    def __init__(self, crawler: Crawler, runs: Runs) -> None:
        self._crawler = crawler
        self._config = startup_of(crawler).config
        self._runs = runs
        self._crawl = runs.crawl

    async def prepare(self) -> Run:
        """Returns the run as it was found."""
        crawl, config = self._crawl, self._config
        run = await Inspector(crawl).run()
        await keep_last_run(crawl, run)
        if config.flush_on_start:
            if not await self._reset("SCHEDULER_FLUSH_ON_START flushed it."):
                logger.info("SCHEDULER_FLUSH_ON_START flushes nothing: the run has live workers.")
        elif run.state == "running" and config.role != "work":
            await self._make_way(run)
        return run

    async def _make_way(self, run: Run) -> None:
        crawl = self._crawl
        if run.replay:
            await self._runs.finish(run, given_up="A full run took over its jobs.")
        elif run.skips_as and not self._config.persist:
            # Its workers died while they skipped what was left. To resume would fetch nothing.
            if not await has_live_workers(crawl):
                await self._reset("", keep_pauses=True)
        elif FleetSettings(self._crawler.settings).FLEET_FRESH:
            is_replaced = not await has_live_workers(crawl) and await self._replace(run)
            if not is_replaced:
                logger.warning("Run %d has live workers, so --fresh joins it.", run.id)

    async def _replace(self, run: Run) -> bool:
        # Only the broker knows whether jobs are spilled.
        may_spill = FleetSettings(self._crawler.settings).FLEET_SPILL
        # Its last worker died at the very end. To give it up would cost its verdict and its feed.
        if is_over := run.start == "done" and not may_spill and await self._crawl.is_drained():
            await self._runs.finish(run)
        is_reset = await self._reset("A fresh run replaced it.", keep_pauses=True)
        if is_reset and not is_over:
            logger.info("Gave up the unfinished run %d, to begin a fresh one.", run.id)
        return is_reset or is_over

    async def _reset(self, why: str, keep_pauses: bool = False) -> bool:
        if not await self._runs.reset(why, keep_pauses):
            return False
        answers = await self._crawler.signals.send_catch_log_async(
            signals.crawl_flushed, name=self._crawl.name, dont_log=FleetError
        )
        for _, answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return True

    async def say_if_resumed(self, found: Run, run: Run) -> None:
        """``run`` is the one that the worker joined."""
        crawl = self._crawl
        if found.id != run.id or run.state != "running" or run.start == "unplanned":
            return
        figures, age = await crawl.figures(), max(crawl.redis.now() - run.id / 1000, 0)
        if not figures.tally["done"] + figures.tally["skipped"] + figures.tally["dead"]:
            return
        logger.log(
            logging.INFO if run.workers > 1 else logging.WARNING,
            "Resuming run %d, begun %s ago at %s, with %s jobs done and %s left. What it has done "
            "is not fetched again. To begin anew: fleet crawl %s --fresh (or -s FLEET_FRESH=1)",
            run.id,
            timedelta(seconds=int(age)),
            iso(run.id / 1000),
            f"{figures.tally['done']:,}",
            f"{figures.open:,}",
            run.spider,
        )
