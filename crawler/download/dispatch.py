"""The handler for http and https: sends each request by its route, to HTTP or the browser."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CannotResolveHostError
from scrapy.http import Response
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import build_from_crawler, load_object

from crawler.browser.renderer import Renderer
from crawler.compat.pool import BoundedConnector
from crawler.components import FromCrawler
from crawler.config.downloads import FetchConfig
from crawler.download.extension import when_built
from crawler.download.guard import AddressGuard
from crawler.download.shortage import shortage_behind
from crawler.download_state import DownloadState, DownloadStates
from crawler.errors import FleetError
from crawler.outcomes import JobFailed
from crawler.proxies.logins import address_of
from crawler.proxies.router import Router, has_own_proxy
from crawler.scheduling.job import HandBack
from crawler.scheduling.scheduler import worker_of

SHORTAGE_PAUSE = 0.2


class Dispatcher(FromCrawler):
    """A download handler around the one that the project would have had."""

    lazy = False
    scheme: str

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._kind = load_object(crawler.settings.getdict("_FLEET_HANDLERS")[self.scheme])
        self.inner: Any = None
        if not getattr(self._kind, "lazy", True):
            self.inner = build_from_crawler(self._kind, crawler)
        when_built(crawler, self.open)

    def open(
        self,
        config: FetchConfig,
        states: DownloadStates,
        guard: AddressGuard | None,
        router: Router,
        renderer: Renderer,
    ) -> None:
        self._states, self._guard, self._router, self._renderer = states, guard, router, renderer
        BoundedConnector.most_idle = worker_of(self._crawler).jobs.slowdown.most_idle
        routes = config.policy.routes if config.policy else ()
        proxies = (*(route.address for route in routes), *getproxies().values())
        self._operators_proxies = {address_of(proxy) for proxy in proxies}

    @cached_property
    def _http(self) -> Callable[[Request], Awaitable[Response]]:
        self.inner = self.inner or build_from_crawler(self._kind, self._crawler)
        download = self.inner.download_request
        if inspect.iscoroutinefunction(download):
            return download
        return lambda request: ensure_awaitable(download(request, self._crawler.spider))

    async def download_request(self, request: Request) -> Response:
        if request not in self._states and self._guard is None:
            return await self._send(request)
        state = self._states.get(request) or self._states.begin(request, None)
        try:
            if state.route and not has_own_proxy(request):
                return await self._router.send(state, state.route, self._download)
            return await self._download(state)
        except JobFailed:
            state.spares_host = True
            raise

    async def _download(self, state: DownloadState) -> Response:
        request, guard, proxy = state.request, self._guard, state.request.meta.get("proxy")
        if guard:
            await self._vet(guard, request, proxy)
        if state.in_browser and (page := await self._renderer.open(state)):
            return await page.load()
        response = await self._send(request)
        # A project's own handler resolves the name again, so its answer is checked too.
        if guard and not proxy and response.ip_address:
            guard.check(urlparse_cached(request).hostname or "", str(response.ip_address))
        return response

    async def _send(self, request: Request) -> Response:
        """A worker's lack of descriptors, ports or memory is no failure of the request's."""
        while True:
            try:
                return await self._http(request)
            except Exception as error:
                if not (what := shortage_behind(error)):
                    raise
            await self._slow_down(request, what)

    async def _slow_down(self, request: Request, what: str) -> None:
        worker = worker_of(self._crawler)
        BoundedConnector.close_idle(keep=0)
        try:
            worker.jobs.slowdown.note_shortage(what, worker.engine.downloads)
        except FleetError as error:
            worker.stop(error)
        # A download that is no job has no queue to wait in.
        if request in worker.jobs.active or worker.engine.is_closing:
            raise HandBack(SHORTAGE_PAUSE)
        await asyncio.sleep(SHORTAGE_PAUSE)

    async def _vet(self, guard: AddressGuard, request: Request, proxy: str | None) -> None:
        try:
            # A seed can name a proxy, which would be a way into the private network.
            if proxy and (place := address_of(proxy)) not in self._operators_proxies:
                await guard.addresses(urlsplit(f"//{place}").hostname or "")
            await guard.addresses(urlparse_cached(request).hostname or "")
        except OSError as error:
            # Where all traffic goes through a proxy, often only the proxy can resolve names.
            if not proxy or place not in self._operators_proxies:
                raise CannotResolveHostError(str(error)) from error

    async def close(self) -> None:
        if hasattr(self.inner, "close"):
            await ensure_awaitable(self.inner.close())


class Http(Dispatcher):
    """The dispatcher for http."""

    scheme = "http"


class Https(Dispatcher):
    """The dispatcher for https."""

    scheme = "https"
