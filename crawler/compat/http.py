"""Scrapy's aiohttp download handler, which is private and experimental, under public names."""

from abc import abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver
from scrapy import Request
from scrapy.core.downloader.handlers._aiohttp import AiohttpDownloadHandler
from scrapy.core.downloader.handlers._aiohttp import _ClientResponse as ClientResponse
from scrapy.core.downloader.handlers._base_streaming import BaseStreamingDownloadHandler
from scrapy.crawler import Crawler
from scrapy.http import Headers

from crawler.compat.tls import make_ssl_context


class AiohttpHandler(AiohttpDownloadHandler):
    """A download handler whose subclass sends each request. Scrapy reads the response."""

    experimental = False

    def __init__(self, crawler: Crawler, resolver: AbstractResolver | None, **session: Any) -> None:
        # The direct parent would open a session of its own.
        BaseStreamingDownloadHandler.__init__(self, crawler)
        self.ssl_context = make_ssl_context(crawler.settings)
        # Permits and CONCURRENT_REQUESTS are the limits.
        connector = aiohttp.TCPConnector(
            local_addr=self._bind_address, limit=0, ttl_dns_cache=300, resolver=resolver
        )
        self.session = self._session = aiohttp.ClientSession(connector=connector, **session)
        # It would send a request twice on any hang-up, where Scrapy does so only on a stale one.
        self.session._retry_connection = False

    @abstractmethod
    def send(self, request: Request, timeout: float) -> AbstractAsyncContextManager[ClientResponse]:
        """The response, with its body still unread."""

    def _make_request(self, request: Request, timeout: float) -> Any:
        return self.send(request, timeout)

    #: A request's proxy URL and its Proxy-Authorization.
    proxy_of = staticmethod(BaseStreamingDownloadHandler._extract_proxy)

    @staticmethod
    def _extract_headers(response: ClientResponse) -> Headers:
        # Scrapy's own takes the decoded ones, and fails on any that was not UTF-8.
        return Headers(response.raw_headers)
