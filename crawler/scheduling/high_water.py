"""The mark at which ``start()`` and the seed list pause: in jobs, and in Redis's memory."""

import asyncio
import math
from collections.abc import Iterable
from dataclasses import dataclass

from crawler.frontier.batches import job_bytes
from crawler.frontier.client import FrontierClient
from crawler.frontier.jobs import NewJob
from crawler.policy.capacity import ANY_BELOW, Capacity

#: A larger job counts as several.
USUAL_JOB_BYTES = 2500
#: The share of ``maxmemory`` that starts and seeds may fill. The rest is for their children.
MEMORY_SHARE = 0.8
#: So many jobs keep workers busy. A Redis that is short of memory still gets them, as does a host
#: that would otherwise starve.
FEW_JOBS = 100


@dataclass
class Load:
    """One reading of the jobs that wait in Redis."""

    capacity: Capacity
    #: The queued jobs of each host that was asked for.
    hosts: dict[str, int]
    #: This worker has free slots, and no queued job may start now.
    is_starved: bool
    #: Redis is below ``MEMORY_SHARE``.
    has_memory: bool
    few: int

    @property
    def room(self) -> int:
        """How many more jobs may be queued, whatever their hosts."""
        return int(self.capacity.high_water * ANY_BELOW) - self.capacity.waiting

    def takes(self, host: str) -> bool:
        """Whether one more job of the host may be queued."""
        queued = self.hosts[host]
        return self.capacity.takes(queued) or (self.is_starved and queued < self.few)

    def add(self, host: str) -> None:
        self.capacity.waiting += 1
        self.hosts[host] = self.hosts.get(host, 0) + 1


class HighWater:
    """Reads how full the crawl's queue is, against ``FLEET_HIGH_WATER`` and Redis's memory."""

    def __init__(self, frontier: FrontierClient, jobs: int, pools: tuple[str, ...]) -> None:
        self.jobs = jobs
        #: So few jobs make no difference to it.
        self.few = min(FEW_JOBS, math.ceil(jobs / 20))
        self._frontier = frontier
        self._crawl = frontier.crawl
        self._pools = pools
        self._job_count = self._job_bytes = 0

    def note(self, job: NewJob) -> None:
        """Learn the size of a start or a seed."""
        self._job_count += 1
        self._job_bytes += job_bytes(job)

    async def read(self, hosts: Iterable[str] = ()) -> Load:
        crawl, frontier = self._crawl, self._frontier
        if frontier.backlog:
            await frontier.refresh()
        asked = {shard: list[str]() for shard in crawl.shards} | crawl.by_shard(hosts, str)
        replies = await asyncio.gather(
            *(
                crawl.redis.call("load", [shard.crawl], {"hosts": own, "pools": self._pools})
                for shard, own in asked.items()
            )
        )
        waiting = sum(reply[b"waiting"] for reply in replies)
        counts: dict[str, int] = {}
        for own, reply in zip(asked.values(), replies, strict=True):
            counts |= zip(own, reply[b"hosts"], strict=True)
        size = max(self._job_bytes / max(self._job_count, 1), 1)
        mark = self.jobs / max(size / USUAL_JOB_BYTES, 1)
        free = await self._free_bytes()
        fit = waiting + free / size
        mark = min(max(min(mark, fit), FEW_JOBS), self.jobs)
        is_starved = frontier.holder.want() > 0 and not any(r.get(b"has_due") for r in replies)
        is_starved &= not frontier.is_full
        return Load(Capacity(int(mark), waiting), counts, is_starved, free > 0, self.few)

    async def _free_bytes(self) -> float:
        """Of the fullest node. Without ``maxmemory``, or the right to ask, it has no limit."""
        free = [
            limit * MEMORY_SHARE - node["used_memory"] + node.get("mem_not_counted_for_evict", 0)
            for node in await self._crawl.redis.memory()
            if (limit := node.get("maxmemory"))
        ]
        return float(min(free, default=math.inf))
