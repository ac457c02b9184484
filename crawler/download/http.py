"""HTTP through aiohttp, which costs half of Twisted's CPU, kept close to Scrapy's default."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from scrapy import Request, exceptions
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import build_from_crawler, load_object
from yarl import URL

from crawler.compat.http import AiohttpHandler, ClientResponse
from crawler.config.handlers import STOCK_HANDLER
from crawler.download.extension import DownloadExtension
from crawler.download.guard import GuardedResolver
from crawler.policy.text import are_utf8
from crawler.proxies.connector import refusal
from crawler.proxies.logins import PROXY_LOGIN

_LONGEST_HEADER, _MOST_HEADERS = 65536, 1000
_ERRORS: tuple[tuple[type[Exception], type[Exception]], ...] = (
    (aiohttp.InvalidUrlClientError, exceptions.UnsupportedURLSchemeError),
    (aiohttp.NonHttpUrlClientError, exceptions.UnsupportedURLSchemeError),
    (aiohttp.ClientConnectorDNSError, exceptions.CannotResolveHostError),
    (aiohttp.ClientConnectorError, exceptions.DownloadConnectionRefusedError),
    (aiohttp.ClientError, exceptions.DownloadFailedError),
)


class _WentStale(aiohttp.ClientError):
    """The server closed an idle connection just as it was used again."""


class _Response(ClientResponse):
    async def start(self, connection: Any) -> Any:
        protocol = connection.protocol
        was_used, protocol.fleet_used = hasattr(protocol, "fleet_used"), True
        try:
            return await super().start(connection)
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
            if was_used and self.method in {"GET", "HEAD"}:
                raise _WentStale(str(error)) from error
            raise


class HttpHandler(AiohttpHandler):
    """The default download handler. It leaves to Scrapy's own what only that can do."""

    # Its session needs a running loop, which a CrawlerProcess has not yet when it builds handlers.
    lazy = True

    def __init__(self, crawler: Crawler, is_for_proxies: bool = False) -> None:
        extension = crawler.get_extension(DownloadExtension)
        self._guard = extension.guard if extension and not is_for_proxies else None
        # A proxy may well be on a private address, so it is reached by an unguarded resolver.
        self._for_proxies = HttpHandler(crawler, is_for_proxies=True) if self._guard else None
        super().__init__(
            crawler,
            resolver=GuardedResolver(self._guard) if self._guard else None,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            response_class=_Response,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
            max_headers=_MOST_HEADERS,
        )
        self._has_reactor = crawler.settings.getbool("TWISTED_REACTOR_ENABLED")
        self._stock: Any = None
        #: Hosts whose answers aiohttp's strict parser refused.
        self._sloppy: set[str] = set()

    def _goes_to_stock(self, request: Request) -> bool:
        # The guard could not check the address that Scrapy's default handler connects to.
        if self._guard or not self._has_reactor:
            return False
        parts = urlparse_cached(request)
        is_beyond_aiohttp = (
            "bindaddress" in request.meta
            or parts.netloc in self._sloppy
            or not are_utf8(request.headers)
        )
        # Twisted cannot speak TLS inside TLS.
        return is_beyond_aiohttp and not (
            parts.scheme == "https" and str(request.meta.get("proxy")).startswith("https:")
        )

    async def download_request(self, request: Request) -> Response:
        if self._for_proxies and request.meta.get("proxy"):
            return await self._for_proxies.download_request(request)
        if not self._goes_to_stock(request):
            try:
                return await super().download_request(request)
            except exceptions.DownloadFailedError as error:
                if not isinstance(error.__cause__, _WentStale):
                    raise
            return await super().download_request(request)
        self._stock = self._stock or build_from_crawler(load_object(STOCK_HANDLER), self.crawler)
        response: Response = await self._stock.download_request(request)
        return response

    @asynccontextmanager
    async def send(self, request: Request, timeout: float) -> AsyncIterator[Any]:
        headers = [
            (name.decode("latin-1"), value.decode(errors="replace"))
            for name, values in dict.items(request.headers)
            if name != PROXY_LOGIN
            for value in values
        ]
        parts = urlparse_cached(request)
        # Not in the proxy's URL, which aiohttp quotes in its errors.
        proxy, login = self.proxy_of(request)
        for_proxy = {"Proxy-Authorization": login} if login else None
        if for_proxy and parts.scheme == "http":
            headers += for_proxy.items()
        url = request.url.partition("#")[0]
        if "@" in parts.netloc:
            # Credentials are HttpAuthMiddleware's business.
            url = url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)
        try:
            async with await self.session.request(
                request.method,
                # Scrapy has quoted it, and yarl would quote it another way.
                URL(url, encoded=True),
                data=request.body or None,
                headers=headers,
                timeout=aiohttp.ClientTimeout(total=timeout),
                ssl=self.ssl_context,
                allow_redirects=False,
                proxy=proxy,
                proxy_headers=for_proxy,
            ) as response:
                yield response
        except TimeoutError as error:
            message = f"Getting {request.url} took longer than {timeout} seconds."
            raise exceptions.DownloadTimeoutError(message) from error
        except aiohttp.ClientHttpProxyError as error:
            raise refusal(error.status) from None
        except aiohttp.ClientError as error:
            if isinstance(error, aiohttp.ClientResponseError) and len(self._sloppy) < 10_000:
                self._sloppy.add(parts.netloc)
            kind = next(ours for theirs, ours in _ERRORS if isinstance(error, theirs))
            raise kind(str(error)) from error

    async def close(self) -> None:
        await super().close()
        for handler in filter(None, (self._stock, self._for_proxies)):
            await handler.close()
