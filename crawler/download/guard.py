"""Refuses addresses that are not public, after DNS."""

import asyncio
import socket

from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.resolver import DefaultResolver
from cachetools import TTLCache

from crawler.outcomes import JobFailed
from crawler.policy.addresses import Network, is_allowed


class AddressGuard:
    """Checks that a host's addresses are public, for FLEET_PUBLIC_ONLY."""

    def __init__(self, exceptions: tuple[Network, ...]) -> None:
        self._exceptions = exceptions
        self._vetted: TTLCache[str, list[str]] = TTLCache(10_000, ttl=60)

    def check(self, host: str, address: str) -> None:
        if not is_allowed(address, self._exceptions):
            subject = host if host == address else f"{host} is at {address}, which"
            raise JobFailed(
                "unsafe_target",
                f"{subject} is not a public address. FLEET_ALLOW_NETWORKS can allow it",
            )

    async def addresses(self, host: str) -> list[str]:
        """All of a host's addresses. Raises JobFailed if one is refused, OSError if it has none."""
        if (addresses := self._vetted.get(host)) is None:
            loop = asyncio.get_running_loop()
            try:
                found = await loop.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            except UnicodeError as error:
                raise socket.gaierror(str(error)) from None
            addresses = [str(row[4][0]) for row in found]
            for address in addresses:
                self.check(host, address)
            self._vetted[host] = addresses
        return addresses


class GuardedResolver(AbstractResolver):
    """A resolver that checks the very answer that aiohttp connects to, as the next may differ."""

    def __init__(self, guard: AddressGuard) -> None:
        self._guard = guard
        self._resolver = DefaultResolver()

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await self._resolver.resolve(host, port, family)
        for row in found:
            self._guard.check(host, row["host"])
        return found

    async def close(self) -> None:
        await self._resolver.close()
