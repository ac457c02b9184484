"""Reads one crawl for ``fleet serve``. Redis must answer; a store or a broker need not."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

from scrapy.settings import Settings

from crawler.errors import FleetError
from crawler.fetching.status import route_views
from crawler.frontier.crawl import Crawl, Figures
from crawler.frontier.inspector import Inspector
from crawler.frontier.runs import Run
from crawler.observe.server import calendar
from crawler.observe.server.demand import Census, Load, demand, read_load, take_census
from crawler.observe.server.history import History
from crawler.observe.server.recent import Recent
from crawler.observe.views import status_view

#: How long a request waits for a slow reading before it makes do with the one before.
_PATIENCE = 2


@dataclass
class Reading:
    status: dict[str, Any]
    run: Run
    figures: Figures
    load: Load
    dead: Census
    demand: dict[str, int]
    #: None if the spider does not plan by day, or the store did not answer.
    pending_dates: int | None
    days: list[calendar.Day]
    routes: list[dict[str, Any]]
    #: What could not be read, and why.
    errors: dict[str, str]


class Watch:
    def __init__(
        self, crawl: Crawl, spider: str, spider_class: type | None, settings: Settings
    ) -> None:
        self.crawl = crawl
        self.spider = spider
        self.settings = settings
        self.history = History()
        self._spider_class = spider_class
        self._run = Run()
        link = crawl.link
        self._status = Recent(crawl.name, lambda: link.persist(partial(status_view, self.crawl)))
        self._dead = Recent("the dead letters", lambda: take_census(self.crawl, "dead"))
        self._delayed = Recent("the delayed jobs", lambda: take_census(self.crawl, "delayed"))
        self._days = Recent(f"{spider}'s coverage", self._read_days, at_least=2)

    def expire(self) -> None:
        """After a change that its maker expects to see."""
        self._status.expire()
        self._dead.expire()

    async def read(self) -> Reading:
        crawl, inspector = self.crawl, Inspector(self.crawl)
        # In the order that work moves, so that none slips between two readings.
        run = await inspector.run()
        if (run.id, run.state, run.resolved) != (self._run.id, self._run.state, self._run.resolved):
            self._days.expire()
        self._run = run
        days, status = await asyncio.gather(self._days.get(_PATIENCE), self._status.get(_PATIENCE))
        if status is None:
            raise FleetError(self._status.error or f"Redis at {crawl.link.address} is slow.")
        has_seeds = any(await crawl.count_seeds())
        figures, load = await crawl.figures(), await read_load(crawl)
        load.queued = Counter(
            {n.removeprefix("queued:"): q for n, q in figures.level.items() if "queued:" in n}
        )
        load.delayed = (await self._census(self._delayed, figures.level["delayed"])).pools
        # Only a worker closes a run. One that is there has done so, or waits for seeds by design.
        is_planned = run.state == "running" and run.start != "unplanned"
        is_attended = any(worker.get("role") != "plan" for worker in status["workers"])
        awaits_worker = is_planned and (run.start == "pending" or not is_attended)
        wanted = demand(
            load, paused=status["paused"], unfinished=bool(figures.open) or awaits_worker
        )
        if (has_seeds or run.start == "pending") and not status["paused"]:
            wanted["default"] = max(wanted["default"], 1)
        pending = None
        if calendar.plans_by_day(self._spider_class) and not (is_planned and days is None):
            pending = calendar.pending(days or []) if is_planned else 0
        dead = await self._census(self._dead, figures.level["dead"])
        errors = {"store": self._days.error} if self._days.error else {}
        routes = await route_views(crawl)
        return Reading(
            status, run, figures, load, dead, wanted, pending, days or [], routes, errors
        )

    @staticmethod
    async def _census(recent: Recent[Census], total: int) -> Census:
        return (total and await recent.get(_PATIENCE)) or Census()

    async def _read_days(self) -> list[calendar.Day]:
        if not self._run.id or not calendar.plans_by_day(self._spider_class):
            return []
        assert self._spider_class is not None
        return await calendar.read_days(self._spider_class, self.settings, self._run.resolved or {})
