"""Builds the parts that downloads use, and hands them to the middlewares and handlers."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler

from crawler.browser.modes import FetchModes
from crawler.browser.relay import Relay
from crawler.browser.renderer import Renderer
from crawler.components import FromCrawler
from crawler.config.downloads import FetchConfig
from crawler.download.guard import AddressGuard
from crawler.download.note_writer import NoteWriter
from crawler.download.overdue import OverdueWatch, Transfer
from crawler.download_state import DownloadStates, OpenPage, state_of
from crawler.errors import ConfigError, FleetError
from crawler.proxies.connector import ProxyConnector
from crawler.proxies.logins import ProxyLogins
from crawler.proxies.router import Router
from crawler.scheduling.job import HandBack, Job
from crawler.scheduling.scheduler import worker_opened
from crawler.scheduling.worker import Worker
from crawler.sessions.named import Session, Sessions
from crawler.sessions.restart import can_start_again
from crawler.sessions.sealing import Sealer
from crawler.sessions.sign_in import SignIns

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 1
#: A signal, sent before any download. Scrapy gives a receiver the parts that its arguments name.
parts_built = object()


def when_built(crawler: Crawler, receiver: Callable[..., None]) -> None:
    """Connect a middleware or a download handler to ``parts_built``."""
    if crawler.get_extension(DownloadExtension) is None:
        raise ConfigError("EXTENSIONS switches off crawler.download.extension. Leave it on.")
    crawler.signals.connect(receiver, parts_built)


class DownloadExtension(FromCrawler):
    """Builds the parts once the worker is open, and frees what a job held when it ends."""

    def __init__(self, crawler: Crawler) -> None:
        self._config = config = FetchConfig.read(crawler.settings)
        self._tasks: set[asyncio.Task[object]] = set()
        self.guard = AddressGuard(config.allowed_networks) if config.public_only else None
        #: The downloads that the HTTP handler has on the wire.
        self.transfers: dict[Request, Transfer] = {}
        crawler.signals.connect(self._build, worker_opened)

    def _build(self, worker: Worker) -> None:
        crawler, config, guard = worker.crawler, self._config, self.guard
        sealer = Sealer(config.keys)
        logins = ProxyLogins(crawler, sealer, config.policy)
        connector, states = ProxyConnector(crawler.settings), DownloadStates()
        self._worker = worker
        self._router = router = Router(worker, connector, config)
        self._sessions = sessions = Sessions(worker, sealer, config.session_ttl)
        self._sign_ins = None
        if can_start_again(worker.spider):
            self._sign_ins = SignIns(worker, sessions, config.session_ttl)
            worker.processor.sign_in = self._sign_ins.sign_in
        self._modes = modes = FetchModes(worker, config)
        new_relay = partial(Relay, guard.addresses if guard else None, connector)
        self._renderer = renderer = Renderer(worker, config, sessions, modes, new_relay)
        worker.enqueuer.preparers.append(NoteWriter(worker, config, logins, sessions, modes).write)
        worker.download_observers.append(states.end)
        worker.jobs.observers.append(self._job_ended)
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(renderer.close, signals.spider_closed)
        worker.spawn("overdue downloads", OverdueWatch(worker, self.transfers).watch())
        if config.policy:
            logger.info("Using %d routes from FLEET_PROXIES.", len(config.policy.routes))
            worker.spawn("routes", router.health.keep_up())
        parts = {"worker": worker, "config": config, "states": states, "guard": guard}
        parts |= {"logins": logins, "router": router, "sessions": sessions, "modes": modes}
        parts |= {"renderer": renderer, "sign_ins": self._sign_ins}
        crawler.signals.send_catch_log(parts_built, **parts)

    async def _opened(self) -> None:
        try:
            # Before the first job, for a run that is resumed or joined late.
            await self._refresh()
        except FleetError as error:
            self._worker.stop(error)
        else:
            self._worker.spawn("cookies and modes", self._keep_fresh())

    async def _refresh(self) -> None:
        with suppress(HandBack):
            await asyncio.gather(self._sessions.common.refresh(), self._modes.shared.sync())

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
        sessions, state = self._sessions, state_of(job)
        if self._sign_ins and (telling := self._sign_ins.job_ended(job, outcome)):
            self._in_background(telling)
        session = sessions.held.pop(job, None)
        # It may have been woken for its session, and must then pass the turn on.
        if not session and outcome != "back" and (name := sessions.name_of(job.request)):
            shard = self._worker.crawl.shard_of(job.lease.job.host)
            self._in_background(sessions.wake(name, shard))
        if state is None:
            return
        # A redirect, a missing page or a skip is neither a good nor a bad sign for the route.
        is_telling = outcome in {"done", "retry", "dead"} or label == "invalid_item"
        if state.route and state.has_gone_by_route and is_telling:
            self._router.health.note_ending(state.route, is_usable=outcome == "done")
        if state.page or session:
            self._in_background(self._let_go(job, state.page, session))

    async def _let_go(self, job: Job, page: OpenPage | None, session: Session | None) -> None:
        try:
            if page:
                await self._renderer.end_job(job, page)
        finally:
            if session:
                await self._sessions.release(session)

    def _in_background(self, work: Coroutine[Any, Any, object]) -> None:
        def ended(task: "asyncio.Task[object]") -> None:
            self._tasks.discard(task)
            error = None if task.cancelled() else task.exception()
            if isinstance(error, FleetError):
                self._worker.stop(error)
            elif error and not isinstance(error, HandBack):
                logger.error("Error after the end of a job.", exc_info=error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
