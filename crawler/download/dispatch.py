"""The handler for http and https: sends each request by its route, to HTTP or the browser."""

import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Any, Self
from urllib.parse import urlsplit
from urllib.request import getproxies

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CannotResolveHostError
from scrapy.http import Response
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import build_from_crawler, load_object

from crawler.download.extension import fetching_of
from crawler.download.guard import Guard, through_proxy
from crawler.download.state import DownloadState
from crawler.middlewares.browser import prepare_visit
from crawler.middlewares.politeness import NOT_THE_HOST
from crawler.outcomes import JobFailed
from crawler.proxies.logins import address_of
from crawler.proxies.router import has_own_proxy


class Dispatcher:
    """Wraps the handler that the project would have had."""

    lazy = False
    scheme: str

    def __init__(self, crawler: Crawler) -> None:
        self._hub = hub = fetching_of(crawler)
        self._kind = load_object(crawler.settings.getdict("_FLEET_HANDLERS")[self.scheme])
        self.inner: Any = None
        if not getattr(self._kind, "lazy", True):
            self.inner = build_from_crawler(self._kind, crawler)
        routes = hub.config.policy.routes if hub.config.policy else ()
        proxies = (*(route.address for route in routes), *getproxies().values())
        self._operators_proxies = {address_of(proxy) for proxy in proxies}

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @cached_property
    def _http(self) -> Callable[[Request], Awaitable[Response]]:
        crawler = self._hub.crawler
        self.inner = self.inner or build_from_crawler(self._kind, crawler)
        download = self.inner.download_request
        if inspect.iscoroutinefunction(download):
            return download
        return lambda request: ensure_awaitable(download(request, crawler.spider))

    async def download_request(self, request: Request) -> Response:
        hub = self._hub
        way = hub.ways.get(request) if hub.ways else None
        if way is None and hub.guard is None:
            return await self._http(request)
        try:
            if way and way.route and not has_own_proxy(request):
                return await hub.router.send(request, way, partial(self._download, way))
            return await self._download(way, request)
        except JobFailed:
            request.meta[NOT_THE_HOST] = True
            raise

    async def _download(self, way: DownloadState | None, request: Request) -> Response:
        guard, proxy = self._hub.guard, request.meta.get("proxy")
        if guard:
            await self._vet(guard, request, proxy)
        if way and way.in_browser and (visit := await prepare_visit(self._hub, request, way)):
            return await visit.load()
        through_proxy.set(bool(proxy))
        response = await self._http(request)
        # A project's own handler resolves the name again, so its answer is checked too.
        if guard and not proxy and response.ip_address:
            guard.check(urlparse_cached(request).hostname or "", str(response.ip_address))
        return response

    async def _vet(self, guard: Guard, request: Request, proxy: str | None) -> None:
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
    scheme = "http"


class Https(Dispatcher):
    scheme = "https"
