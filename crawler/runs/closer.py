"""A run's ending: count its records, run the added steps, judge it, record it, announce it.

One worker does this under a lease, and notes each step in Redis. If it dies, another worker of the
run, or the next to start, goes on from that step. So every step must be safe to repeat.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic

from scrapy.crawler import Crawler

from crawler import signals
from crawler.config.startup import startup_of
from crawler.config.table import FleetSettings
from crawler.errors import StoreUnavailable
from crawler.frontier.crawl import Crawl
from crawler.frontier.history import EndingLease, History, Report, Sheet
from crawler.frontier.runs import Run
from crawler.policy.verdict import Verdict
from crawler.runs.report import judged, unjudged

logger = logging.getLogger(__name__)

_POLL = 0.03
#: How long an ending waits for the last stats of a worker that seems alive.
_WAIT_FOR_STATS = 3
#: A step that this many workers began and none finished must not hold up every later run.
_MOST_TRIES = 8


@dataclass
class Ending:
    """A run that is over, as the steps of its ending see it."""

    crawl: str
    sheet: Sheet

    @property
    def run(self) -> Run:
        return self.sheet.run

    @property
    def report(self) -> Report:
        """Its figures, with no verdict yet."""
        return unjudged(self.crawl, self.sheet)

    def note(self, name: str, verdict: Verdict, text: str) -> None:
        """Add a reason to the verdict, in place of any other of that ``name``."""
        self.sheet.progress.setdefault("reasons", {})[name] = [verdict, text]


Step = Callable[[Ending], Awaitable[None]]
Announcer = Callable[[Report], Awaitable[None]]


class _LeaseLost(Exception):
    """Another worker has taken the ending over, or the run was reopened."""


class Closer:
    """Carries out the endings of a crawl's runs, earliest first."""

    def __init__(self, crawler: Crawler, crawl: Crawl, worker: str) -> None:
        #: Set if the crawl has a store. Takes the run, and whether it is complete.
        self.count_records: Callable[[Run, bool], Awaitable[dict[str, int]]] | None = None
        #: By name, what is done before the run is judged. A step that raises fails the run, except
        #: with ``StoreUnavailable``, which leaves the step to a later worker.
        self.steps: dict[str, Step] = {}
        #: By name, each is given the report once that is in the history.
        self.announcers: dict[str, Announcer] = {}
        self._signals = crawler.signals
        self._expect = FleetSettings(crawler.settings).FLEET_EXPECT
        self._crawl = crawl
        self._lock = asyncio.Lock()
        self._history = History(crawl)
        self._lease_seconds = startup_of(crawler).config.terms.lease_seconds
        self._lease = EndingLease(crawl, worker, self._lease_seconds)

    async def finish_endings(self) -> None:
        """Returns once no ending is due, whichever worker has done them."""
        async with self._lock:
            since, pause = monotonic(), _POLL
            while (reply := await self._lease.take())["due"]:
                is_early = reply["late"] and monotonic() - since < _WAIT_FOR_STATS
                if reply.get("accepted") and not is_early:
                    with suppress(_LeaseLost):
                        await self._carry_out(Ending(self._crawl.name, Sheet.read(reply["sheet"])))
                else:
                    await asyncio.sleep(pause)
                    pause = min(pause * 1.2, 0.5)

    async def _carry_out(self, ending: Ending) -> None:
        steps: dict[str, Step] = {"count": self._count, **self.steps}
        renewal = asyncio.create_task(self._renew(ending.run))
        try:
            for name, step in steps.items():
                await self._once(ending, name, partial(step, ending))
            report = await self._record(ending)
            await self._announce(ending, report)
        except StoreUnavailable:
            renewal.cancel()
            await self._lease.release(ending.run)
            raise
        finally:
            renewal.cancel()
        await self._lease.done(ending.run, report["verdict"])

    async def _renew(self, run: Run) -> None:
        while True:
            await asyncio.sleep(self._lease_seconds / 4)
            await self._lease.save(run)

    async def _save(self, ending: Ending, **documents: Report) -> None:
        if not await self._lease.save(ending.run, progress=ending.sheet.progress, **documents):
            raise _LeaseLost

    async def _once(self, ending: Ending, name: str, step: Callable[[], Awaitable[object]]) -> None:
        progress = ending.sheet.progress
        if name in progress.setdefault("done", []):
            return
        tries = progress["tries"] = progress.get("tries", 0) + 1
        await self._save(ending)
        problem = f"{_MOST_TRIES} workers ended while they were at it"
        try:
            if tries <= _MOST_TRIES:
                await step()
                problem = ""
        except StoreUnavailable:
            progress["tries"] -= 1
            await self._save(ending)
            raise
        except Exception as error:
            logger.exception("Error in the step %r of the run's ending", name)
            problem = str(error) or type(error).__name__
        if problem:
            text = f"The step {name!r} of the run's ending failed: {problem}"
            logger.error("%s", text)
            ending.note(f"step {name}", Verdict.FAILED, text)
        progress.update(done=[*progress["done"], name], tries=0)
        await self._save(ending)

    async def _count(self, ending: Ending) -> None:
        if self.count_records:
            run = ending.run
            ending.sheet.progress["records"] = await self.count_records(run, run.is_whole)

    async def _record(self, ending: Ending) -> Report:
        sheet, reports = ending.sheet, await self._history.reports()
        recorded = next((one for one in reports if one["run"] == ending.run.id), None)
        if recorded and "record" in sheet.progress["done"]:
            return recorded
        report = judged(ending.crawl, sheet, sheet.expect or self._expect, reports)
        sheet.progress["done"].append("record")
        await self._save(ending, report=report)
        return report

    async def _announce(self, ending: Ending, report: Report) -> None:
        news = {"run": report, "dead": report["jobs"]["dead"]}
        send = partial(self._signals.send_catch_log_async, signals.run_finished, **news)
        await self._once(ending, "run_finished", send)
        # A run that waiting workers reopen for a revisit or a replay ends again and again.
        if report["verdict"] != ending.sheet.announced:
            for name, announce in self.announcers.items():
                await self._once(ending, name, partial(announce, report))
