"""Permits for an address that several hosts share. A download then needs its host's and this."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from cachetools import LRUCache, TTLCache
from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from crawler.events import wait_until_set
from crawler.frontier.leases import ADDRESS, Permit, Refusal
from crawler.scheduling.job import HandBack
from crawler.scheduling.worker import Worker

NAMES_KEPT, LOOKUP_TTL = 50_000, 300
#: More jobs than this wait for an address in Redis, where they take none of the worker's slots.
LONGEST_LINE = 2
POLL, LONGEST_WAIT, LONGEST_DEFERRAL = 0.05, 10, 60
#: How long an address's permit may lie unused while its download waits for its host.
HOST_PATIENCE = 1


@dataclass(slots=True)
class _Line:
    """This worker's downloads that wait for one address."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    freed: asyncio.Event = field(default_factory=asyncio.Event)
    length: int = 0
    served_at: float = 0
    #: The mean time between two of its permits, of late.
    spacing: float = POLL
    #: When the last host that was sent away comes back.
    deferred_to: float = 0

    def defer(self) -> float:
        """Seconds for a host to stay away. Hosts return twice as fast as the line moves."""
        now = monotonic()
        wait = min(max(self.deferred_to - now, 0) + self.spacing / 2, LONGEST_DEFERRAL)
        self.deferred_to = now + wait
        return wait

    def note_served(self) -> None:
        now = monotonic()
        if now - self.served_at < LONGEST_WAIT:
            self.spacing += (now - self.served_at - self.spacing) / 4
        self.served_at = now


class AddressPermits:
    """The permits that this worker holds for addresses. Redis grants them as it does a host's."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._names: TTLCache[str, str] = TTLCache(NAMES_KEPT, LOOKUP_TTL)
        self._lines: LRUCache[str, _Line] = LRUCache(NAMES_KEPT)
        self._in_use: dict[Request, Permit] = {}

    async def acquire(
        self, request: Request, for_host: Callable[[], Awaitable[Permit]], may_hand_back: bool
    ) -> Permit:
        """The host's permit, once the request has both. Neither waits long for the other."""
        name = await self._name_of(urlparse_cached(request).hostname or "")
        if not name:
            return await for_host()
        line, permits = self._lines.setdefault(name, _Line()), self._worker.permits
        while True:
            permit = await for_host()
            is_granted = not line.length and not await self._take(request, name, line)
            if is_granted and monotonic() <= permit.stale_at:
                return permit
            permits.end_use(request)
            permits.release(permit, unused=True, defer=line.defer() * 1000)
            if not is_granted:
                if may_hand_back and line.length >= LONGEST_LINE:
                    raise HandBack
                await self._wait_in_line(request, name, line, may_hand_back)
            with suppress(TimeoutError):
                async with asyncio.timeout(HOST_PATIENCE):
                    return await for_host()
            self.release(request, unused=True)
            if may_hand_back:
                raise HandBack

    def release(self, request: Request, unused: bool = False) -> None:
        if permit := self._in_use.pop(request, None):
            self._worker.permits.release(permit, unused=unused)
            if line := self._lines.get(permit.host):
                line.freed.set()

    async def _name_of(self, host: str) -> str:
        """The name of a host's address in Redis. Empty if it has none, which its download finds."""
        if (name := self._names.get(host)) is None:
            try:
                loop = asyncio.get_running_loop()
                found = await loop.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            except (OSError, UnicodeError):
                return ""
            # Every worker must pick the same one, in whatever order they come.
            _, address = min((row[0], str(row[4][0])) for row in found)
            name = self._names[host] = f"{address}.{ADDRESS}"
        return name

    async def _wait_in_line(
        self, request: Request, name: str, line: _Line, may_hand_back: bool
    ) -> None:
        leaves_at = monotonic() + LONGEST_WAIT
        line.length += 1
        try:
            async with line.turn:
                while True:
                    line.freed.clear()
                    if not (refusal := await self._take(request, name, line)):
                        return
                    is_late = monotonic() > leaves_at or self._worker.engine.is_closing
                    if may_hand_back and is_late:
                        raise HandBack
                    await wait_until_set(line.freed, min(refusal.retry_in, POLL))
        finally:
            line.length -= 1

    async def _take(self, request: Request, name: str, line: _Line) -> Refusal | None:
        """None if the request now has a permit that is due."""
        answer = await self._worker.permits.ask_once(name)
        if isinstance(answer, Refusal):
            return answer
        self.release(request)  # In case the same object is being downloaded twice.
        self._in_use[request] = answer
        line.note_served()
        await asyncio.sleep(answer.due - monotonic())
        return None
