"""Refuses addresses that are not public, after DNS."""

import asyncio
import socket
from contextvars import ContextVar
from time import monotonic
from typing import Any

from aiohttp.abc import AbstractResolver
from aiohttp.resolver import DefaultResolver

from crawler.outcomes import JobFailed
from crawler.policy.addresses import Network, is_allowed

_REMEMBER_SECONDS, _REMEMBER_HOSTS = 60, 10_000
#: Set while a request goes through a proxy, which may well be on a private address.
through_proxy: ContextVar[bool] = ContextVar("through_proxy", default=False)


class Guard:
    def __init__(self, exceptions: tuple[Network, ...]) -> None:
        self._exceptions = exceptions
        self._vetted: dict[str, tuple[float, list[str]]] = {}

    def check(self, host: str, address: str) -> None:
        if not is_allowed(address, self._exceptions):
            subject = host if host == address else f"{host} is at {address}, which"
            raise JobFailed(
                "unsafe_target",
                f"{subject} is not a public address. FLEET_ALLOW_NETWORKS can allow it",
            )

    async def addresses(self, host: str) -> list[str]:
        """All of a host's addresses. Raises JobFailed if one is refused, OSError if it has none."""
        expires, addresses = self._vetted.get(host, (0, []))
        if expires < monotonic():
            loop = asyncio.get_running_loop()
            try:
                found = await loop.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            except UnicodeError as error:
                raise socket.gaierror(str(error)) from None
            addresses = [str(row[4][0]) for row in found]
            for address in addresses:
                self.check(host, address)
            if len(self._vetted) >= _REMEMBER_HOSTS:
                self._vetted.clear()
            self._vetted[host] = (monotonic() + _REMEMBER_SECONDS, addresses)
        return addresses


class GuardedResolver(AbstractResolver):
    """Checks the very answer that aiohttp connects to, since a name can change between two."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._resolver = DefaultResolver()

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[Any]:
        found = await self._resolver.resolve(host, port, family)
        for row in () if through_proxy.get() else found:
            self._guard.check(host, row["host"])
        return found

    async def close(self) -> None:
        await self._resolver.close()
