"""Connects to a proxy, and asks whether it is there and takes the login, without any site."""

import asyncio
import os
import re
import ssl
from functools import cached_property
from urllib.parse import urlsplit

from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.exceptions import DownloadFailedError
from scrapy.settings import BaseSettings

from crawler.compat.tls import make_ssl_context
from crawler.policy.routes import Route

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
PROBE_TIMEOUT = 5
#: What ``probe`` says begins with one of these, if that is the trouble.
WRONG_LOGIN = "refuses the credentials"
UNTRUSTED = "has a certificate that is not trusted"


def status_of(head: bytes) -> int | None:
    found = re.match(rb"HTTP/\S+ (\d{3})", head)
    return int(found[1]) if found else None


class TunnelRefused(TunnelError, DownloadFailedError):
    """A proxy's refusal of a CONNECT, which an errback may know by either class."""


def refusal(status: int | None, answer: str = "") -> TunnelRefused:
    """Worded as Scrapy words it, which is what tells a 407 from other failures."""
    return TunnelRefused(f"The proxy refused: {answer or {'status': status}}")


def login_encoding(settings: BaseSettings) -> str:
    return str(settings.get("HTTPPROXY_AUTH_ENCODING") or "latin-1")


class ProxyConnector:
    """Opens connections to proxies, for a health probe or for the browser's relay."""

    def __init__(self, settings: BaseSettings) -> None:
        self.encoding = login_encoding(settings)
        self._settings = settings

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        # As for a download, or a probe could pass where every job fails.
        return make_ssl_context(self._settings)

    async def connect(self, address: str) -> Streams:
        parts = urlsplit(address)
        tls = self._tls if parts.scheme == "https" else None
        return await asyncio.open_connection(
            parts.hostname, parts.port or (443 if tls else 80), ssl=tls
        )

    async def probe(self, route: Route) -> str:
        """What is wrong with the proxy, or nothing. It is asked for its own address."""
        try:
            async with asyncio.timeout(PROBE_TIMEOUT):
                head = await self._ask(route, b"HEAD http://%s/")
                if status_of(head) == 401:
                    # Tinyproxy's word for a wrong login, or a page at the proxy's address. The
                    # answer to a CONNECT is never a page's.
                    head = await self._ask(route, b"CONNECT %s")
        except TimeoutError:
            return f"does not answer within {PROBE_TIMEOUT} s"
        except ssl.SSLCertVerificationError as error:
            return f"{UNTRUSTED} ({error.verify_message})"
        except OSError as error:
            is_plain = (error.errno or 0) > 0 and not isinstance(error, ssl.SSLError)
            return f"cannot be reached ({os.strerror(error.errno or 0) if is_plain else error})"
        if (status := status_of(head)) in {401, 407}:
            return f"{WRONG_LOGIN} ({status})"
        # Some proxies hang up on a request for themselves.
        return "does not speak HTTP" if head and status is None else ""

    async def _ask(self, route: Route, question: bytes) -> bytes:
        place = urlsplit(route.address).netloc.encode("idna")
        lines = [question % place + b" HTTP/1.1", b"Host: " + place, b"Connection: close"]
        if login := route.authorization(self.encoding):
            lines.append(b"Proxy-Authorization: " + login)
        reader, writer = await self.connect(route.address)
        try:
            writer.write(b"\r\n".join([*lines, b"", b""]))
            return await reader.read(100)
        finally:
            writer.close()
