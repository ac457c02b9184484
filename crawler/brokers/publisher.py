"""Publishes what is durable in Redis first, so that a broker is never in a heartbeat's way."""

import asyncio
from abc import ABC, abstractmethod
from typing import Any

from crawler.brokers.base import Broker, Waiting
from crawler.frontier.keys import Keys
from crawler.scheduling.worker import Worker


class Publisher(ABC):
    """One worker at a time publishes a shard's backlog. If it dies, a part is published twice."""

    _lock: str
    _pause: float

    def __init__(self, worker: Worker, broker: Broker) -> None:
        self._worker = worker
        self._broker = broker
        self._crawl = worker.crawl
        self._waiting = Waiting(broker.address)

    @abstractmethod
    async def _is_behind(self, shard: Keys) -> bool: ...

    @abstractmethod
    async def _publish(self, shard: Keys) -> None: ...

    async def _redis(self, command: str, *args: Any, **kwargs: Any) -> Any:
        redis = self._crawl.redis
        return await redis.persist(lambda: getattr(redis.client, command)(*args, **kwargs))

    async def is_behind(self) -> bool:
        return any(await asyncio.gather(*map(self._is_behind, self._crawl.shards)))

    async def run(self) -> None:
        while True:
            did_work = False
            for shard in self._crawl.shards:
                if await self._is_behind(shard) and await self._ask_lock(shard, release=False):
                    await self._publish(shard)
                    await self._ask_lock(shard, release=True)
                    did_work = True
            if not did_work:
                await asyncio.sleep(self._pause)

    async def _ask_lock(self, shard: Keys, release: bool) -> bool:
        lease = int(self._worker.config.terms.lease_seconds * 1000)
        asked = {
            "name": self._lock,
            "worker": self._worker.name,
            "lease": lease,
            "release": release,
        }
        return bool(
            (await self._crawl.redis.call("broker_lock", [shard.crawl], asked))[b"accepted"]
        )
