"""aiohttp's connections without its HTTP: names, TLS, tunnels and keep-alive, then plain bytes."""

import asyncio
import copy
import socket
from collections import deque
from contextvars import ContextVar
from functools import lru_cache, partial
from ipaddress import IPv4Address, IPv6Address, ip_address
from ssl import SSLObject
from typing import Any, cast

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.client_proto import ResponseHandler
from aiohttp.client_reqrep import ConnectionKey
from aiohttp.connector import Connection
from scrapy.settings import BaseSettings
from scrapy.utils.url import add_http_if_no_scheme
from yarl import URL

from crawler.compat.pool import BoundedConnector
from crawler.compat.tls import PeerCertificate, make_ssl_context

BindAddress = str | tuple[str, int] | None
#: aiohttp has one local address for all its connections, where Scrapy has one for each request.
_bind_to: ContextVar[BindAddress] = ContextVar("bind_to")
# The handler's timeout covers the whole download.
_NO_TIMEOUT = aiohttp.ClientTimeout()
_PLACES = 256


class Stream(ResponseHandler):
    """A connection's bytes. aiohttp itself reads only a proxy's answer to CONNECT."""

    was_used = False
    #: Since the last ``send``.
    has_answered = False
    is_for_one_request = False
    address: IPv4Address | IPv6Address | None = None
    tls: SSLObject | None = None
    certificate: PeerCertificate | None = None
    #: Why the connection ended, unless it was closed in order.
    error: BaseException | None = None

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self.received: deque[bytes] = deque()
        self.has_news = asyncio.Event()
        self.is_tunnelling = self.is_idle = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if peer := transport.get_extra_info("peername"):
            self.address = ip_address(peer[0])
        self.tls = transport.get_extra_info("ssl_object")
        if self.tls and (der := self.tls.getpeercert(binary_form=True)):
            self.certificate = PeerCertificate(der)

    def set_response_params(self, **params: Any) -> None:
        self.is_tunnelling = True
        super().set_response_params(**params)

    def data_received(self, data: bytes) -> None:
        if self.is_tunnelling:
            super().data_received(data)
        elif self.is_idle:
            # Such as a 408, which the next request would take for its answer.
            self.abort()
        elif data:
            self.has_answered = True
            self.received.append(data)
            self.has_news.set()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.error = exc
        self.received.append(b"")
        self.has_news.set()

    def send(self, data: bytes) -> None:
        self.was_used, self.is_idle, self.has_answered = True, False, False
        if self.transport and not self.transport.is_closing():
            self.transport.write(data)

    async def receive(self) -> bytes:
        """The next bytes, or none when the connection has ended."""
        while not self.received:
            self.has_news.clear()
            await self.has_news.wait()
        return self.received.popleft()

    def finish(self, connection: Connection, is_usable: bool) -> None:
        """Keep the connection for another request, or end it."""
        self.is_idle = True
        is_clear = self.transport and not (self.received or self.transport.get_write_buffer_size())
        if is_usable and is_clear and not self.is_for_one_request:
            connection.release()
        else:
            # An orderly close would wait for a server that may never read or answer again.
            self.abort()
            connection.close()


def stream_of(connection: Connection) -> Stream:
    return cast(Stream, connection.protocol)


class Place(aiohttp.ClientRequest):
    """Where a connection leads, and by which proxy and local address."""

    bind_to: BindAddress = None
    #: Only places in which this is equal share connections.
    group: object = None

    @property
    def connection_key(self) -> ConnectionKey:
        key = super().connection_key
        if self.group is None:
            return key
        return key._replace(proxy_headers_hash=hash((key.proxy_headers_hash, self.group)))


def _new_socket(address: tuple[Any, ...]) -> socket.socket:
    new = socket.socket(*address[:3])
    if local := _bind_to.get():
        try:
            new.bind((local, 0) if isinstance(local, str) else tuple(local))
        except BaseException:
            new.close()
            raise
    return new


class Connections:
    """A pool of connections, each of which is a Stream."""

    def __init__(self, settings: BaseSettings, resolver: AbstractResolver | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.tls = make_ssl_context(settings)
        self.bind_to: BindAddress = settings.get("DOWNLOAD_BIND_ADDRESS")
        self.connector = BoundedConnector(
            # Permits and CONCURRENT_REQUESTS are the limits.
            limit=0,
            use_dns_cache=settings.getbool("DNSCACHE_ENABLED"),
            ttl_dns_cache=300,
            resolver=resolver,
            socket_factory=_new_socket,
        )
        self.connector._factory = cast(Any, partial(Stream, loop=self.loop))
        self.remembered_place = lru_cache(_PLACES)(self.new_place)

    def place(
        self, origin: str, proxy: str | None, login: bytes | None, bind_to: BindAddress
    ) -> Place:
        make = self.new_place if bind_to else self.remembered_place
        return make(origin, proxy, login, bind_to or None)

    def new_place(
        self, origin: str, proxy: str | None, login: bytes | None, bind_to: BindAddress
    ) -> Place:
        try:
            url = URL(origin, encoded=True)
            place = Place(
                "GET",
                url,
                # What a CONNECT names. It is not sent otherwise.
                headers={"Host": f"{url.host_subcomponent}:{url.port}"},
                loop=self.loop,
                ssl=self.tls,
                proxy=URL(add_http_if_no_scheme(proxy)) if proxy else None,
                # Not in the proxy's URL, which aiohttp quotes in its errors.
                proxy_headers={"Proxy-Authorization": login.decode("ascii")} if login else None,
            )
        except ValueError as error:
            raise aiohttp.InvalidURL(origin, str(error)) from None
        place.bind_to = bind_to or self.bind_to
        place.group = repr(bind_to) if bind_to else None
        return place

    async def connect(self, place: Place) -> Connection:
        """A kept connection, or a new one. ``Stream.finish`` must follow."""
        _bind_to.set(place.bind_to)
        return await self.connector.connect(place, [], _NO_TIMEOUT)

    async def connect_anew(self, place: Place) -> Connection:
        """A new connection, for when the kept ones are in doubt."""
        place = copy.copy(place)
        place.group = object()
        connection = await self.connect(place)
        stream_of(connection).is_for_one_request = True
        return connection

    async def close(self) -> None:
        await self.connector.close()
