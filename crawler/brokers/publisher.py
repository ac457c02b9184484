"""Publishes what is durable in Redis first, so that a broker is never in a heartbeat's way."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from crawler.brokers.base import Broker
from crawler.frontier.crawl import Crawl
from crawler.frontier.keys import Keys
from crawler.frontier.leases import Terms
from crawler.outage import OutagePolicy


@dataclass
class Publisher(ABC):
    """A loop that sends a broker what waits for it in Redis.

    One worker at a time publishes a shard's backlog. If it dies, a part is published twice.
    """

    _lock: ClassVar[str]
    _pause: ClassVar[float]

    broker: Broker
    outage_policy: OutagePolicy
    crawl: Crawl
    terms: Terms
    worker: str
    spider: str

    @abstractmethod
    async def _is_behind(self, shard: Keys) -> bool: ...

    @abstractmethod
    async def _publish(self, shard: Keys) -> None: ...

    async def _redis(self, command: str, *args: Any, **kwargs: Any) -> Any:
        redis = self.crawl.redis
        return await redis.persist(lambda: getattr(redis.client, command)(*args, **kwargs))

    async def is_behind(self) -> bool:
        return any(await asyncio.gather(*map(self._is_behind, self.crawl.shards)))

    async def run(self) -> None:
        while True:
            did_work = False
            for shard in self.crawl.shards:
                if await self._is_behind(shard) and await self._ask_lock(shard, release=False):
                    await self._publish(shard)
                    await self._ask_lock(shard, release=True)
                    did_work = True
            if not did_work:
                await asyncio.sleep(self._pause)

    async def _ask_lock(self, shard: Keys, release: bool) -> bool:
        lease = int(self.terms.lease_seconds * 1000)
        asked = {"name": self._lock, "worker": self.worker, "lease": lease, "release": release}
        return bool((await self.crawl.redis.call("broker_lock", [shard.crawl], asked))[b"accepted"])
