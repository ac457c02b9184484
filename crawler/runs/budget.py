"""Ends a run whose budget is spent, where it would not end for lack of jobs."""

import asyncio
from datetime import timedelta
from time import monotonic

from scrapy.crawler import Crawler

from crawler.config.startup import startup_of
from crawler.frontier.budget import PageBudget
from crawler.frontier.client import FrontierClient
from crawler.frontier.crawl import Figures
from crawler.frontier.pausing import drifted_with_all_jobs
from crawler.policy.budget import OVER_BUDGET, hosts_spent, pages_spent
from crawler.policy.verdict import Verdict
from crawler.runs.membership import Membership

#: How long a run must stand still. Jobs may be on their way from a list or a broker.
_STILL_FOR = 1.5
_TICK, _LOOK_EVERY = 0.05, 0.5


class BudgetWatcher:
    """Watches a run's time, and for a run that has spent its pages and stands still.

    That is one whose last jobs are paused by the drift guard, whose ``start()`` has no end, or
    whose workers wait for seeds.
    """

    def __init__(self, crawler: Crawler, frontier: FrontierClient, membership: Membership) -> None:
        self._frontier = frontier
        self._crawl = frontier.crawl
        self._membership = membership
        self._stats = crawler.stats
        self._lease_seconds = startup_of(crawler).config.terms.lease_seconds
        self._look_at = 0.0
        self._still_since: float | None = None

    async def watch(self) -> None:
        while True:
            await self._look()
            budget = self._membership.run.budget
            await asyncio.sleep(_TICK if budget.time or self._frontier.budget else _LOOK_EVERY)

    async def _look(self) -> None:
        run, pages = self._membership.run, self._frontier.budget
        if pages and pages.left_out:
            self._stats.inc_value(f"fleet/skipped/{OVER_BUDGET}", pages.left_out)
            pages.left_out = 0
        if run.state != "running" or self._frontier.skips_as:
            self._still_since = None
        elif run.budget.is_late(self._frontier.now()):
            if run.start == "pending" or not await self._crawl.is_drained():
                time = timedelta(seconds=run.budget.time)
                self._end(f"The budget of time, {time}, is spent.")
        elif pages and monotonic() >= self._look_at:
            self._look_at = monotonic() + _LOOK_EVERY
            await self._crawl.redis.persist(lambda: self._look_at_pages(pages))

    def _end(self, why: str) -> None:
        self._membership.end_early(OVER_BUDGET, Verdict.STOPPED, why)

    async def _look_at_pages(self, pages: PageBudget) -> None:
        figures = await self._crawl.figures()
        is_moving = figures.level["leased"] or figures.level["delayed"]
        why = "" if is_moving else await self._why_it_stands_still(pages, figures)
        if not why:
            self._still_since = None
            return
        self._still_since = self._still_since or monotonic()
        # Jobs that were charged and never came are those of a start() that is about to run again.
        is_owed = self._membership.run.start == "pending" and not _has_had_jobs(figures)
        if monotonic() - self._still_since > _STILL_FOR + is_owed * self._lease_seconds:
            self._end(why)

    async def _why_it_stands_still(self, pages: PageBudget, figures: Figures) -> str:
        run = self._membership.run
        budget = run.budget
        if not figures.open:
            is_refusing = figures.tally["budget:pages"] == budget.pages > 0
            return pages_spent(budget.pages) if is_refusing else ""
        hosts = await drifted_with_all_jobs(self._crawl)
        if not hosts:
            return ""
        total, each = await pages.spent(hosts)
        if 0 < budget.pages <= total:
            return pages_spent(budget.pages)
        # Other hosts may be yet to come.
        if run.start == "pending" or any(await self._crawl.count_seeds()):
            return ""
        if 0 < budget.pages_per_host <= min(each):
            paused = [f"{host} (paused for drift)" for host in hosts]
            return hosts_spent(budget.pages_per_host, paused, len(hosts))
        return ""


def _has_had_jobs(figures: Figures) -> bool:
    tally = figures.tally
    skipped = tally["skipped"] - tally[f"skipped:{OVER_BUDGET}"]
    return bool(figures.open + tally["done"] + tally["dead"] + skipped)
