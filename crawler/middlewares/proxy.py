"""The middleware that decides a request's way, and escalates what HTTP could not get."""

import os
from functools import cached_property
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from crawler.config.downloads import BROWSER_POOL
from crawler.download.extension import Fetching, fetching_of
from crawler.download.state import NOTES, RENDER, DownloadState
from crawler.middlewares._base import FleetMiddleware
from crawler.middlewares.politeness import ROBOTS_FETCH
from crawler.outcomes import JobFailed
from crawler.proxies.logins import address_of
from crawler.proxies.router import RouteLost, has_own_proxy
from crawler.scheduling.job import HandBack, Job, current_source
from crawler.sessions.restart import RESTART, restart_flow
from crawler.sessions.sealing import Unreadable

#: What a job's requests get from it, unless they set their own.
_INHERITED = ("market", "session_key", RESTART)
_ASKS_FOR_A_WAY = frozenset({*_INHERITED, "cookiejar", "fetch_mode", "playwright"})
_COOKIE_NOTES = frozenset({"cookies", "cookies_later"})


class ProxyMiddleware(FleetMiddleware):
    """Ahead of robots.txt, which goes by the job's proxy, and after decompression."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        # A data: URL fetches nothing. Any other scheme takes a handler in the project's own list.
        handlers = crawler.settings.getdict("DOWNLOAD_HANDLERS")
        self._schemes = {"http", "https", "data", *(name for name in handlers if handlers[name])}

    @cached_property
    def hub(self) -> Fetching:
        return fetching_of(self.crawler)

    @cached_property
    def _is_plain(self) -> bool:
        config = self.hub.config
        return not (config.policy or config.host_modes or config.mode == "browser")

    async def process_request(self, request: Request) -> Request | None:
        hub, meta = self.hub, request.meta
        job = self.worker.jobs.active.get(request)
        scheme = urlparse_cached(request).scheme
        if scheme not in self._schemes:
            raise JobFailed("unsafe_target", f"only http and https are fetched, not {scheme}")
        if job is None and ROBOTS_FETCH not in meta:
            _inherit(request)
        notes = meta.get(NOTES, {}) if job else {}
        try:
            if "cookies" in notes and hub.jars.is_behind(notes["cookies"]):
                await hub.jars.catch_up(notes["cookies"])
            is_plain = self._is_plain and not hub.modes.experience
            if is_plain and _ASKS_FOR_A_WAY.isdisjoint(meta) and notes.keys() <= _COOKIE_NOTES:
                return None
            return await self._decide(request, job, notes)
        except Unreadable as error:
            self.worker.stop(error)
            raise HandBack from None

    async def _decide(
        self, request: Request, job: Job | None, notes: dict[str, Any]
    ) -> Request | None:
        hub, meta = self.hub, request.meta
        way = DownloadState(job, notes.get("key") or (job.id if job else os.urandom(8)))
        if job:
            job.inherited = {name: meta[name] for name in _INHERITED if meta.get(name) is not None}
            if notes.get("pool"):
                meta.pop("fleet_pool", None)
        if not hub.logins.restore(request, notes):
            hub.router.wait_or_give_up(
                job,
                f"this worker lacks the login of the proxy {address_of(meta.get('proxy', ''))}, "
                "which is not kept in Redis. Set FLEET_SECRET_KEY, or add it to FLEET_PROXIES",
            )
        is_web = urlparse_cached(request).scheme in {"http", "https"}
        if is_web and (moved := self._choose_mode(request, way, notes)):
            return moved
        if name := hub.sessions.name_of(request):
            hub.ways[request] = way
            way.session = await (
                hub.sessions.take(name, job) if job else hub.sessions.look_at(name)
            )
            if job and notes.get("epoch", way.session.epoch) != way.session.epoch:
                why = "its session expired, was removed or lost its route"
                await restart_flow(
                    self.worker.spider, self.worker.enqueuer, job, notes["epoch"], why
                )
        needs_route = hub.config.policy or meta.get("market") not in (None, "")
        if is_web and needs_route and not has_own_proxy(request):
            await self._choose_route(request, way, notes)
        if way.route or way.in_browser:
            hub.ways[request] = way
        return None

    def _choose_mode(
        self, request: Request, way: DownloadState, notes: dict[str, Any]
    ) -> Request | None:
        modes, job = self.hub.modes, way.job
        if job is None:
            # A host's mode is for its pages, not for its robots.txt or its images.
            way.in_browser = bool(request.meta.get("playwright")) or (
                request.meta.get("fetch_mode") == "browser"
            )
        elif "render" in notes:
            way.in_browser = way.was_escalated = True
            request.dont_filter = notes["render"]
            request.meta["dont_cache"] = True  # An HTTP cache has the shell under the same key.
        elif (mode := modes.of(request)) == "auto" and modes.skips_http(request, way.key):
            self.crawler.stats.inc_value("fleet/escalations_foreseen")
            return _for_browser(request, way.key)
        else:
            way.in_browser = mode == "browser"
            pools = self.worker.config.terms.pools
            # Queued by a worker that has other settings.
            is_misplaced = job.lease.job.pool != BROWSER_POOL and "fleet_pool" not in request.meta
            if way.in_browser and is_misplaced and pools and BROWSER_POOL not in pools:
                return _for_browser(request, way.key)
        return None

    async def _choose_route(
        self, request: Request, way: DownloadState, notes: dict[str, Any]
    ) -> None:
        hub = self.hub
        try:
            way.route = await hub.router.choose(request, way, notes)
        except RouteLost as error:
            if not (way.job and way.session):
                raise JobFailed("session_lost", str(error)) from None
            await hub.sessions.start_over(way.session)
            if "epoch" in notes:
                await restart_flow(
                    self.worker.spider, self.worker.enqueuer, way.job, notes["epoch"], str(error)
                )
            way.route = await hub.router.choose(request, way, notes)

    def process_response(self, request: Request, response: Response) -> Request | Response:
        hub = self.hub
        if "playwright" in response.flags or not (job := self.worker.jobs.active.get(request)):
            return response
        if hub.modes.of(request) != "auto" or not hub.modes.judge(request, response):
            return response
        # Such as when a middleware answers in the browser's place.
        if "render" in request.meta.get(NOTES, ()) or not request.url.startswith("http"):
            return response
        self.crawler.stats.inc_value("fleet/escalations")
        return _for_browser(request, job.id)


def _for_browser(request: Request, key: bytes) -> Request:
    """Unfiltered for this one step, or it would count as a retry."""
    meta = request.meta | {RENDER: [key, request.dont_filter]}
    return request.replace(meta=meta, dont_filter=True)


def _inherit(request: Request) -> None:
    """A download that a callback or pipeline awaits belongs to its job."""
    source = current_source.get()
    if isinstance(source, Job) and source.inherited and not source.settled:
        request.meta.update(source.inherited | request.meta)
