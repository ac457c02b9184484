"""The HTTP handler. It does what Scrapy's default does, for less than half of the CPU."""

import asyncio
import logging
from io import BytesIO
from ssl import SSLObject
from time import monotonic
from typing import Any
from urllib.parse import urldefrag

import aiohttp
from aiohttp.connector import Connection
from cryptography.x509 import load_der_x509_certificate
from scrapy import Request, exceptions, signals
from scrapy.core.downloader.handlers.base import BaseDownloadHandler
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached
from twisted.web.iweb import UNKNOWN_LENGTH

from crawler.compat import responses
from crawler.compat.http import Connections, stream_of
from crawler.download.extension import DownloadExtension
from crawler.download.guard import GuardedResolver
from crawler.download.overdue import Transfer
from crawler.download.wire import Head, ResponseReader, request_head
from crawler.proxies.connector import refusal
from crawler.proxies.logins import PROXY_LOGIN
from crawler.scheduling.job import HandBack

logger = logging.getLogger(__name__)

_PORTS = {"http": 80, "https": 443}
#: Without a body, these are sent again if a kept connection turns out to be closed.
_SAFE_TO_RESEND = {"GET", "HEAD", "OPTIONS", "DELETE", "TRACE"}
_TIMEOUT_IF_NONE = 10


class HttpHandler(BaseDownloadHandler):
    """The default download handler. aiohttp makes and keeps the connections."""

    # Its connections need a running loop, which a CrawlerProcess lacks when it builds handlers.
    lazy = True

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        extension, settings = crawler.get_extension(DownloadExtension), crawler.settings
        guard = extension.guard if extension else None
        self._transfers = extension.transfers if extension else {}
        self._direct = Connections(settings, GuardedResolver(guard) if guard else None)
        # A proxy may well be on a private address, so it is reached by an unguarded resolver.
        self._to_proxies = Connections(settings, None) if guard else self._direct
        self._maxsize, self._warnsize = (
            getattr(crawler.spider, name, settings.getint(name.upper()))
            for name in ("download_maxsize", "download_warnsize")
        )
        self._fails_on_dataloss = settings.getbool("DOWNLOAD_FAIL_ON_DATALOSS")
        self._logs_tls = settings.getbool("DOWNLOADER_CLIENT_TLS_VERBOSE_LOGGING")
        self._has_warned_of_dataloss = False

    async def download_request(self, request: Request) -> Response:
        url = urldefrag(request.url).url if "#" in request.url else request.url
        seconds = request.meta.get("download_timeout") or _TIMEOUT_IF_NONE
        self._transfers[request] = transfer = Transfer(asyncio.timeout(seconds))
        try:
            async with transfer.timeout:
                return await self._download(request, url, transfer)
        except TimeoutError as error:
            if transfer.is_cut:
                raise HandBack from None
            message = f"Getting {url} took longer than {seconds} seconds."
            raise exceptions.DownloadTimeoutError(message) from error
        except aiohttp.ClientHttpProxyError as error:
            raise refusal(error.status) from None
        except aiohttp.ClientResponseError as error:
            raise refusal(None, error.message) from None
        except aiohttp.ClientError as error:
            raise _scrapys_class(error)(str(error)) from error
        finally:
            self._transfers.pop(request, None)

    async def _download(self, request: Request, url: str, transfer: Transfer) -> Response:
        parts, proxy = urlparse_cached(request), request.meta.get("proxy")
        if parts.scheme not in _PORTS:
            raise exceptions.UnsupportedURLSchemeError(f"Unsupported scheme: {parts.scheme!r}")
        # Credentials are HttpAuthMiddleware's business.
        netloc = parts.netloc.rpartition("@")[2]
        host = netloc.removesuffix(f":{_PORTS[parts.scheme]}").removesuffix(":")
        connections = self._to_proxies if proxy else self._direct
        login = request.headers.get(PROXY_LOGIN) if proxy else None
        place = connections.place(
            f"{parts.scheme}://{host}", proxy, login, request.meta.get("bindaddress")
        )
        if proxy and parts.scheme == "http":
            head = request_head(request, url.replace(parts.netloc, netloc, 1), host, login)
        else:
            target = (parts.path or "/") + (parts.params and f";{parts.params}")
            head = request_head(request, target + (parts.query and f"?{parts.query}"), host, None)
        began = monotonic()
        connection = await connections.connect(place)
        stream = stream_of(connection)
        was_kept = stream.was_used
        try:
            return await self._exchange(connection, head, request, url, began, transfer)
        except exceptions.DownloadFailedError:
            was_stale = was_kept and not stream.has_answered
            if not was_stale or request.body or request.method not in _SAFE_TO_RESEND:
                raise
        return await self._exchange(
            await connections.connect_anew(place), head, request, url, began, transfer
        )

    async def _exchange(
        self,
        connection: Connection,
        sent: bytes,
        request: Request,
        url: str,
        began: float,
        transfer: Transfer,
    ) -> Response:
        stream = stream_of(connection)
        reader = ResponseReader(stream.receive)
        try:
            stream.send(sent + request.body)
            head = await reader.head(request.method)
            request.meta["download_latency"] = monotonic() - began
            transfer.silence = 0
            if self._logs_tls and stream.tls:
                _log_tls(stream.tls)
            rest = await self._read_body(reader, head, request, transfer)
        except exceptions.DownloadFailedError as error:
            raise error from stream.error
        finally:
            stream.finish(connection, reader.leaves_connection_usable)
        rest |= {"certificate": stream.certificate, "ip_address": stream.address}
        return responses.make_response(
            url, head.status, head.headers, protocol=head.protocol, **rest
        )

    async def _read_body(
        self, reader: ResponseReader, head: Head, request: Request, transfer: Transfer
    ) -> dict[str, Any]:
        """The response's body and flags, and the StopDownload that a signal's receiver raised."""
        length = UNKNOWN_LENGTH if head.length is None else head.length
        if stop := responses.check_stop_download(
            signals.headers_received,
            self.crawler,
            request,
            headers=head.headers,
            body_length=length,
        ):
            return {"stop_download": stop}
        limits = _SizeLimits(request, self._maxsize, self._warnsize)
        limits.check(head.length or 0, is_expected=True)
        body = BytesIO()
        try:
            while not reader.is_done and (piece := await reader.piece()):
                body.write(piece)
                transfer.silence = 0
                if stop := responses.check_stop_download(
                    signals.bytes_received, self.crawler, request, data=piece
                ):
                    return {"body": body.getvalue(), "stop_download": stop}
                limits.check(body.tell(), is_expected=False)
        except exceptions.DownloadCancelledError:
            body.close()  # The traceback would keep it in memory.
            raise
        except exceptions.ResponseDataLossError:
            if not request.meta.get("download_fail_on_dataloss", self._fails_on_dataloss):
                return {"body": body.getvalue(), "flags": ["dataloss"]}
            if not self._has_warned_of_dataloss:
                self._has_warned_of_dataloss = True
                logger.warning(responses.get_dataloss_msg(request.url))
            raise
        return {"body": body.getvalue(), "flags": ["partial"] if reader.is_partial else None}

    async def close(self) -> None:
        for connections in {self._direct, self._to_proxies}:
            await connections.close()


class _SizeLimits:
    """One request's DOWNLOAD_MAXSIZE and DOWNLOAD_WARNSIZE."""

    def __init__(self, request: Request, maxsize: int, warnsize: int) -> None:
        self._request = request
        self._most = request.meta.get("download_maxsize", maxsize)
        self._warn_above = request.meta.get("download_warnsize", warnsize)

    def check(self, size: int, is_expected: bool) -> None:
        request = self._request
        if self._most and size > self._most:
            message = responses.get_maxsize_msg(size, self._most, request, expected=is_expected)
            logger.warning(message)
            raise exceptions.DownloadCancelledError(message)
        if (limit := self._warn_above) and size > limit:
            logger.warning(responses.get_warnsize_msg(size, limit, request, expected=is_expected))
            self._warn_above = 0


def _log_tls(tls: SSLObject) -> None:
    cipher = (tls.cipher() or "?")[0]
    place = f"SSL connection to {tls.server_hostname}"
    logger.debug("%s using protocol %s, cipher %s", place, tls.version(), cipher)
    if der := tls.getpeercert(binary_form=True):
        certificate = load_der_x509_certificate(der)
        names = certificate.issuer.rfc4514_string(), certificate.subject.rfc4514_string()
        logger.debug('SSL connection certificate: issuer "%s", subject "%s"', *names)


def _scrapys_class(error: aiohttp.ClientError) -> type[Exception]:
    """What Scrapy's default handler raises when a connection cannot be made for this reason."""
    if isinstance(error, aiohttp.InvalidURL):
        return exceptions.UnsupportedURLSchemeError
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return exceptions.CannotResolveHostError
    in_handshake = isinstance(error, aiohttp.ClientSSLError) or isinstance(
        error.__cause__, ConnectionResetError
    )
    if isinstance(error, aiohttp.ClientConnectorError) and not in_handshake:
        return exceptions.DownloadConnectionRefusedError
    return exceptions.DownloadFailedError
