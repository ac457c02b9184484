"""The proxy on loopback through which one browser context reaches everything.

It adds the route's login itself: Playwright would also offer it to any site that answers 401.
And it sees every connection, redirects and web sockets included, so the guard misses none.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlsplit

from scrapy.exceptions import CannotResolveHostError, DownloadConnectionRefusedError

from crawler.outcomes import JobFailed
from crawler.proxies.connector import PROBE_TIMEOUT, ProxyConnector, Streams, refusal, status_of

_END = b"\r\n\r\n"
_HOP_BY_HOP = (b"connection:", b"keep-alive:", b"proxy-connection:", b"proxy-authorization:")
_LONGEST_HEAD = 256 * 1024


class Relay:
    """One browser context's proxy. ``vet`` gives a host's addresses, or refuses them."""

    def __init__(
        self, vet: Callable[[str], Awaitable[list[str]]] | None, connector: ProxyConnector
    ) -> None:
        #: The next proxy, if there is one, and the value of its Proxy-Authorization header.
        self.proxy = ""
        self.login: bytes | None = None
        #: Why a host could not be reached, as a download handler would raise it.
        self.errors: dict[str, Exception] = {}
        #: Set if the next proxy failed, in which case the page may lack any of its parts.
        self.proxy_error: Exception | None = None
        self._vet = vet
        self._connector = connector
        self._server: asyncio.Server | None = None
        self._writers: set[asyncio.StreamWriter] = set()

    async def open(self) -> str:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=_LONGEST_HEAD)
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def check_proxy(self) -> None:
        """For a page that lost a part: if the proxy went away, that may be why."""
        try:
            if self.proxy and self._server:
                async with asyncio.timeout(PROBE_TIMEOUT):
                    (await self._connector.connect(self.proxy))[1].close()
        except OSError as error:
            self.proxy_error = DownloadConnectionRefusedError(str(error))

    def close(self) -> None:
        if self._server:
            self._server.close()
        for writer in self._writers:
            writer.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers = [writer]
        self._writers.add(writer)
        try:
            line, *headers = await _read_head(reader)
            method, target, version = line.split(b" ")
            is_tunnel = method == b"CONNECT"
            url = urlsplit(("//" if is_tunnel else "") + target.decode("latin-1"))
            if not (far := await self._connect(url.hostname or "", url.port or 80)):
                return
            writers.append(far[1])
            self._writers.add(far[1])
            if not self.proxy and is_tunnel:
                writer.write(b"HTTP/1.1 200 OK" + _END)
            else:
                if not self.proxy:
                    line = b" ".join([method, b"/" + target.split(b"/", 3)[3], version])
                far[1].write(_head(line, headers, is_tunnel, self.login if self.proxy else None))
            sending = asyncio.create_task(_pipe(reader, far[1]))
            try:
                if self.proxy or not is_tunnel:
                    writer.write(await self._answer(far[0], url.hostname or "", is_tunnel))
                await _pipe(far[0], writer)
            finally:
                sending.cancel()
        except (OSError, EOFError, ValueError, IndexError, asyncio.LimitOverrunError):
            pass  # The browser reports the closed connection.
        finally:
            for one in writers:
                self._writers.discard(one)
                one.close()

    async def _answer(self, reader: asyncio.StreamReader, host: str, is_tunnel: bool) -> bytes:
        line, *headers = await _read_head(reader)
        status = status_of(line)
        if self.proxy and (status == 407 or (is_tunnel and status != 200)):
            self.errors[host] = error = refusal(status)
            self.proxy_error = error if status == 407 else self.proxy_error
            raise ConnectionError
        return _head(line, headers, is_tunnel)

    async def _connect(self, host: str, port: int) -> Streams | None:
        try:
            addresses = [host]
            if self._vet:
                with suppress(*([OSError] if self.proxy else [])):
                    addresses = await self._vet(host)
            if self.proxy:
                return await self._connector.connect(self.proxy)
            for address in addresses[:-1]:
                with suppress(OSError):
                    return await asyncio.open_connection(address, port, limit=_LONGEST_HEAD)
            return await asyncio.open_connection(addresses[-1], port, limit=_LONGEST_HEAD)
        except JobFailed as error:
            self.errors[host] = error
        except OSError as error:
            is_dns = isinstance(error, socket.gaierror)
            kind = CannotResolveHostError if is_dns else DownloadConnectionRefusedError
            self.errors[host] = kind(str(error))
            self.proxy_error = self.errors[host] if self.proxy else None
        return None


async def _read_head(reader: asyncio.StreamReader) -> list[bytes]:
    """Its lines, which some servers end with a bare line feed."""
    lines, size = [], 0
    while line := (await reader.readuntil(b"\n")).rstrip(b"\r\n"):
        lines.append(line)
        if (size := size + len(line)) > _LONGEST_HEAD:
            raise ConnectionError
    return lines


def _head(line: bytes, headers: list[bytes], is_tunnel: bool, login: bytes | None = None) -> bytes:
    kept = [header for header in headers if not header.lower().startswith(_HOP_BY_HOP)]
    if login:
        kept.append(b"Proxy-Authorization: " + login)
    # One request a connection, or the next could be for a host that was not checked.
    return b"\r\n".join([line, *kept, *([] if is_tunnel else [b"Connection: close"])]) + _END


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, RuntimeError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()
