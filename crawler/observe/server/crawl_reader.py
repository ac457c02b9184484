"""Reads one crawl for ``fleet serve``. Redis must answer; a store or a broker need not."""

import asyncio
from dataclasses import dataclass
from typing import Any

from scrapy.settings import Settings

from crawler.brokers.operations import queue_views
from crawler.errors import FleetError
from crawler.frontier.crawl import Crawl, Figures
from crawler.frontier.inspector import Inspector
from crawler.frontier.runs import Run
from crawler.frontier.views import status_view
from crawler.observe.server import calendar
from crawler.observe.server.cached_read import CachedRead
from crawler.observe.server.demand import JobCounts, PoolLoad, count_jobs, demand, read_load
from crawler.observe.server.history import History
from crawler.policy.verdict import Verdict
from crawler.proxies.status import route_views
from crawler.runs.planners import plans_by_day
from crawler.runs.report import verdict_view

#: How long a request waits for a slow read before it makes do with the one before.
_PATIENCE, _FOR_REDIS = 1.5, 5


@dataclass
class Snapshot:
    """All that the dashboard and the metrics show of one crawl at one moment."""

    status: dict[str, Any]
    run: Run
    figures: Figures
    load: PoolLoad
    dead: JobCounts
    demand: dict[str, int]
    #: None if the spider does not plan by day, or the store did not answer.
    pending_dates: int | None
    days: list[calendar.Day]
    routes: list[dict[str, Any]]
    queues: list[dict[str, Any]]
    #: Why a store or a broker could not be read.
    errors: list[str]


class CrawlReader:
    """Takes snapshots of one crawl, and keeps its history."""

    def __init__(
        self, crawl: Crawl, spider: str, spider_class: type | None, settings: Settings
    ) -> None:
        self.crawl = crawl
        self.spider = spider
        self.settings = settings
        self.history = History()
        #: Whether the operator asked for this crawl by name.
        self.is_named = False
        self._spider_class = spider_class
        self._run = Run()
        redis = crawl.redis
        self._status = CachedRead(crawl.name, lambda: redis.persist(self._read_status))
        self._dead = CachedRead("the dead letters", lambda: count_jobs(self.crawl, "dead"))
        self._delayed = CachedRead("the delayed jobs", lambda: count_jobs(self.crawl, "delayed"))
        self._days = CachedRead(f"{spider}'s coverage", self._read_days, at_least=2)
        self._queues = CachedRead("the brokers", self._read_queues, at_least=2)

    def expire(self) -> None:
        """After a change that its maker expects to see."""
        self._status.expire()
        self._dead.expire()

    async def read(self) -> Snapshot:
        crawl = self.crawl
        # In the order that work moves, so that none slips between two reads.
        run = await Inspector(crawl).run()
        if (run.id, run.state, run.resolved) != (self._run.id, self._run.state, self._run.resolved):
            self._days.expire()
            self.expire()
        self._run = run
        days, queues, status = await asyncio.gather(
            self._days.get(_PATIENCE), self._queues.get(_PATIENCE), self._status.get(_FOR_REDIS)
        )
        if status is None:
            raise FleetError(self._status.error or f"Redis at {crawl.redis.address} is slow.")
        has_seeds = any(await crawl.count_seeds())
        figures, load = await crawl.figures(), await read_load(crawl)
        for name, count in figures.level.items():
            if name.startswith("queued:"):
                load.queued[name.removeprefix("queued:")] = count
        delayed, dead = await asyncio.gather(
            _counts(self._delayed, figures.level["delayed"]),
            _counts(self._dead, figures.level["dead"]),
        )
        load.delayed = delayed.pools
        is_planned = run.state == "running" and run.start != "unplanned"
        # Only a worker closes a run. One that is there has done so, or waits for seeds by design.
        is_attended = any(worker.get("role") != "plan" for worker in status["workers"])
        lacks_verdict = run.state == "finished" and status["verdict"] == Verdict.RUNNING
        wanted = demand(
            load,
            paused=status["paused"],
            arriving=has_seeds or run.start == "pending" or broker_backlog(queues or []) > 0,
            unfinished=bool(figures.open) or ((is_planned or lacks_verdict) and not is_attended),
        )
        errors = [self._days.error, self._queues.error, *(one["error"] for one in queues or ())]
        return Snapshot(
            status=status,
            run=run,
            figures=figures,
            load=load,
            dead=dead,
            demand=wanted,
            pending_dates=self._pending_dates(days, is_planned),
            days=days or [],
            routes=await route_views(crawl),
            queues=queues or [],
            errors=list(dict.fromkeys(filter(None, errors))),
        )

    async def _read_status(self) -> dict[str, Any]:
        return await status_view(self.crawl) | await verdict_view(self.crawl)

    def _pending_dates(self, days: list[calendar.Day] | None, is_planned: bool) -> int | None:
        if not plans_by_day(self._spider_class):
            return None
        if not is_planned:
            return 0
        return None if days is None else calendar.pending(days)

    async def _read_days(self) -> list[calendar.Day]:
        if not self._run.id or not plans_by_day(self._spider_class):
            return []
        assert self._spider_class is not None
        return await calendar.read_days(self._spider_class, self.settings, self._run.resolved or {})

    async def _read_queues(self) -> list[dict[str, Any]]:
        # Or a queue that the settings name would count for each of the project's spiders.
        return await queue_views(self.settings, self.crawl) if self._run.id or self.is_named else []


def broker_backlog(queues: list[dict[str, Any]]) -> int:
    """Seeds and spilled jobs. Records on their way out need no worker."""
    return sum(
        queue[state] or 0
        for queue in queues
        if queue["holds"] != "records"
        for state in ("ready", "unacknowledged", "lag")
    )


async def _counts(cached: CachedRead[JobCounts], total: int) -> JobCounts:
    return (await cached.get(_PATIENCE) if total else None) or JobCounts()
