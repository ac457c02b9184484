"""The extension that holds this package's parts, and ties them to the worker."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler

from crawler.browser.modes import Modes
from crawler.config.downloads import FetchConfig
from crawler.download.guard import Guard
from crawler.download.preparer import Preparer
from crawler.download.state import DownloadState
from crawler.errors import ConfigError, FleetError
from crawler.middlewares._base import FleetMiddleware
from crawler.proxies.dialer import Dialer
from crawler.proxies.logins import Logins
from crawler.proxies.router import Router
from crawler.scheduling.job import HandBack, Job
from crawler.sessions.common_jars import CommonJars
from crawler.sessions.jar import Jar
from crawler.sessions.named import Session, Sessions
from crawler.sessions.sealing import Sealer

if TYPE_CHECKING:
    from crawler.browser.pool import Browsers

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 1


class Fetching(FleetMiddleware):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self.config = config = FetchConfig.read(crawler.settings)
        self.sealer = Sealer(config.keys)
        self.dialer = Dialer(crawler.settings)
        self.logins = Logins(crawler, self.sealer, config.policy)
        self.guard = Guard(config.allowed_networks) if config.public_only else None
        #: Only requests with a route, a session or a browser have one.
        self.ways: WeakKeyDictionary[Request, DownloadState] = WeakKeyDictionary()
        self.browsers: Browsers | None = None
        self._jars: CommonJars | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)

    @cached_property
    def router(self) -> Router:
        router = Router(self.worker, self.dialer, self.config)
        if self.config.policy:
            self.worker.spawn("routes", router.health.keep_up())
        return router

    @cached_property
    def sessions(self) -> Sessions:
        return Sessions(self.worker, self.sealer, self.config.session_ttl)

    @cached_property
    def modes(self) -> Modes:
        return Modes(self.worker, self.config)

    @property
    def jars(self) -> CommonJars:
        run = self.worker.membership.run.id
        if self._jars is None or self._jars.run != run:
            self._jars = CommonJars(self.worker, run, self.sealer, self.config.session_ttl)
        return self._jars

    def jar_of(self, request: Request) -> Jar:
        way = self.ways.get(request) if self.ways else None
        if way and way.session:
            return way.session.jar
        name = request.meta.get("playwright_context") if way else None
        return self.jars.default if name in (None, "default") else self.jars.jar(str(name))

    async def _opened(self) -> None:
        worker = self.worker
        if not worker.is_open:
            return
        worker.enqueuer.preparers.append(Preparer(self).prepare)
        worker.jobs.observers.append(self._job_ended)
        if self.config.policy:
            logger.info("Using %d routes from FLEET_PROXIES.", len(self.config.policy.routes))
            self.router  # noqa: B018
        try:
            # Before the first job, for a run that is resumed or joined late.
            await self._refresh()
        except FleetError as error:
            worker.stop(error)
        else:
            worker.spawn("cookies and modes", self._keep_fresh())

    async def _refresh(self) -> None:
        with suppress(HandBack):
            await asyncio.gather(self.jars.refresh(), self.modes.shared.sync())

    async def _keep_fresh(self) -> None:
        try:
            while True:
                await asyncio.sleep(REFRESH_SECONDS)
                await self._refresh()
        except asyncio.CancelledError:
            # The worker is leaving, and this is the last moment at which it has Redis.
            await asyncio.gather(*self._tasks, self._refresh(), return_exceptions=True)
            raise

    def _job_ended(self, job: Job, outcome: str, label: str) -> None:
        way = self.ways.pop(job.request, None) if self.ways else None
        if way is None:
            meta = job.request.meta
            # It may have been woken for its session, and must then pass the turn on.
            is_named = "session_key" in meta or "cookiejar" in meta
            if is_named and outcome != "back" and (name := self.sessions.name_of(job.request)):
                shard = self.worker.crawl.shard_of(job.lease.job.host)
                self.in_background(self.sessions.wake(name, shard))
            return
        # A redirect, a missing page or a skip is neither a good nor a bad sign for the route.
        is_telling = outcome in {"done", "retry", "dead"} or label == "invalid_item"
        if way.route and way.has_gone_by_route and is_telling:
            self.router.health.note_ending(way.route, is_usable=outcome == "done")
        session = self.sessions.held.pop(job, None)
        if way.visit or session:
            self.in_background(self._let_go(way, session))

    async def _let_go(self, way: DownloadState, session: Session | None) -> None:
        try:
            if way.visit:
                await way.visit.close()
        finally:
            if session:
                await self.sessions.release(session)

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: "asyncio.Task[None]") -> None:
            self._tasks.discard(task)
            error = None if task.cancelled() else task.exception()
            if isinstance(error, FleetError):
                self.worker.stop(error)
            elif error and not isinstance(error, HandBack):
                logger.error("Error after the end of a job.", exc_info=error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)

    async def _closed(self) -> None:
        if self.browsers:
            await self.browsers.close()


def fetching_of(crawler: Crawler) -> Fetching:
    hub = crawler.get_extension(Fetching)
    if hub is None:
        raise ConfigError("EXTENSIONS switches off crawler.download.extension. Leave it on.")
    return hub
