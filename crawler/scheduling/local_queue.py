"""The local requests that wait for a permit: in memory what ``lua/parts/lease.lua`` is in Redis."""

import asyncio
import heapq
from collections.abc import Callable
from itertools import count
from time import monotonic

from crawler.frontier.client import FrontierClient
from crawler.frontier.keys import ALL_HOSTS
from crawler.frontier.leases import Permit
from crawler.scheduling.family import LocalRequest

#: When a host is asked again that was busy, and one that was paused.
BUSY_POLL, PAUSE_POLL = 0.05, 1.0


class LocalQueue:
    """Gives out requests as Redis grants their hosts' permits, so that none waits in the engine.

    Hosts take turns. Within a priority the deepest goes first, which frees memory soonest.
    """

    def __init__(
        self, frontier: FrontierClient, start: Callable[[LocalRequest, Permit | None], None]
    ) -> None:
        self._frontier = frontier
        self._start = start
        self._hosts: dict[str, list[tuple[int, int, int, LocalRequest]]] = {}
        self._not_before: dict[str, float] = {}
        self._serials = count()

    def __bool__(self) -> bool:
        return bool(self._hosts)

    def push(self, local: LocalRequest) -> None:
        entry = (-local.job.priority, -local.depth, next(self._serials), local)
        heapq.heappush(self._hosts.setdefault(local.job.host, []), entry)

    def _pop(self, host: str) -> LocalRequest | None:
        if not (heap := self._hosts.pop(host, None)):
            return None
        local = heapq.heappop(heap)[-1]
        if heap:
            self._hosts[host] = heap
        return local

    def remove(self, is_unwanted: Callable[[LocalRequest], bool]) -> list[LocalRequest]:
        entries = sorted(entry for heap in self._hosts.values() for entry in heap)
        self._hosts, removed = {}, []
        for *_, local in entries:
            if is_unwanted(local):
                removed.append(local)
            else:
                self.push(local)
        return removed

    def note_free_permit(self, host: str) -> None:
        self._not_before.pop(host, None)

    async def start_some(self, most: int) -> bool:
        """One round with Redis. Returns whether it started any."""
        now = monotonic()
        self._not_before = {host: at for host, at in self._not_before.items() if at > now}
        due = [host for host in self._hosts if host not in self._not_before][:most]
        paused, asks = await asyncio.gather(*map(self._is_paused, due)), []
        for host, is_paused in zip(due, paused, strict=True):
            if is_paused:
                self._not_before[host] = now + PAUSE_POLL
            else:
                share = min(len(self._hosts.get(host, ())), most // len(due))
                asks += [(host, self._frontier.ask(host)) for _ in range(share)]
        has_started = False
        for host, future in asks:
            # Shielded, since the client gives every future its result.
            answer = await asyncio.shield(future)
            permit = answer if isinstance(answer, Permit) else None
            if not isinstance(answer, Permit) and answer.hold != "down":
                wait = min(answer.retry_in, PAUSE_POLL if answer.hold else BUSY_POLL)
                self._not_before[host] = monotonic() + wait
            elif local := self._pop(host):
                has_started = True
                self._start(local, permit)
            elif permit:
                self._frontier.release(permit, unused=True)
        return has_started

    async def _is_paused(self, host: str) -> bool:
        """By ``fleet pause`` or the drift guard, which hold back jobs but not permits."""
        crawl = self._frontier.crawl
        key, redis = crawl.shard_of(host)["paused"], crawl.redis
        return any(await redis.persist(lambda: redis.client.hmget(key, ALL_HOSTS, host)))
