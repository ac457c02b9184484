"""Hands discovered links to other workers, or to another team, through a broker."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scrapy.statscollectors import StatsCollector

from crawler.brokers.base import BATCH, MAIN, deliver
from crawler.brokers.envelopes import job_as_seed, seed_message
from crawler.brokers.publisher import Publisher
from crawler.brokers.spill import may_divert
from crawler.errors import FleetError
from crawler.frontier.jobs import Field, NewJob, member, pack_payload, unpack_payload
from crawler.frontier.keys import Keys
from crawler.outage import WaitOut
from crawler.policy.seeds import LARGEST_SEED
from crawler.runs.membership import Membership
from crawler.scheduling.codec import Codec
from crawler.stores.base import pages
from crawler.stores.items import plain
from crawler.stores.record import digest

logger = logging.getLogger(__name__)

#: The key of ``meta`` that marks a request as a task, and holds its metadata.
TASK = "fleet_task"
_IDENTITY = (Field.URL, Field.METHOD, Field.BODY, Field.CALLBACK, Field.CB_KWARGS)


class StopLeasing(WaitOut):
    """An outage policy that keeps the worker from taking jobs, whose links would pile up."""

    def __init__(self, name: str, stops: set[str]) -> None:
        super().__init__(name)
        self._stops = stops

    def join(self) -> None:
        self._stops.add(str(self.name))

    def leave(self, succeeded: bool) -> None:
        self._stops.discard(str(self.name))
        super().leave(succeeded)


@dataclass
class TaskPublisher(Publisher):
    """The publisher of requests that are marked as tasks. They become seeds, and aren't fetched."""

    _lock, _pause = "tasks_lock", 0.1

    codec: Codec
    membership: Membership
    stats: StatsCollector
    #: Whether to wait until the broker has them: a worker that only plans leaves right after.
    waits: Callable[[], bool]

    async def divert(self, jobs: list[NewJob]) -> list[NewJob]:
        kept, marker = [], TASK.encode()
        tasks: dict[Keys, list[list[Any]]] = {}
        for job in jobs:
            if marker in job.payload and may_divert(job) and (task := self._task(job)):
                tasks.setdefault(self.crawl.shard_of(job.host), []).append(task)
            else:
                kept.append(job)
        run = self.membership.run
        for shard, own in tasks.items():
            for page in pages(own):
                arguments = self.terms.wire(len(self.crawl.shards))
                arguments |= {"run": run.id, "generation": run.generation}
                await self.crawl.redis.call(
                    "broker_tasks", [shard.crawl], arguments | {"tasks": page}, durable=True
                )
        while self.waits() and await self.is_behind():
            await asyncio.sleep(self._pause)
        return kept

    def _task(self, job: NewJob) -> list[Any] | None:
        request, _ = self.codec.decode(job.payload)
        if (about := request.meta.get(TASK)) is None or about is False:
            return None
        fields = unpack_payload(job.payload)
        identity = pack_payload({int(field): fields.get(field) for field in _IDENTITY})
        job_id = digest(f"{request.meta.get('market')} {identity.hex()}")[:32]
        seed: dict[str, Any] = {"url": request.url, "job_id": job_id}
        try:
            if job.priority:
                seed["priority"] = job.priority
            if request.method != "GET":
                seed |= {"method": request.method, "body": request.body.decode()}
            seed["meta"] = plain(about) if isinstance(about, dict) else {}
            body = job_as_seed(self.spider, job.payload, **seed)
            if len(body) > LARGEST_SEED // 2:
                raise ValueError(f"it has {len(body):,} bytes")
        except ValueError as error:
            logger.warning("%s cannot be a seed (%s), so it is fetched here.", request.url, error)
            return None
        return [member(job.id), int(not job.filtered), job_id, body]

    async def _is_behind(self, shard: Keys) -> bool:
        return bool(await self._redis("exists", shard["tasks"]))

    async def _publish(self, shard: Keys) -> None:
        pairs = await self._redis("hrandfield", shard["tasks"], BATCH, withvalues=True)
        # A flat list or a list of pairs, by the version of Redis's protocol.
        flat = [part for pair in pairs for part in (pair if isinstance(pair, list) else [pair])]
        messages = [seed_message(body) for body in flat[1::2]]
        for message in messages:
            # A spider's priorities order its own requests. They do not make a link urgent.
            message.lane = MAIN
        for refusal in filter(None, await deliver(self.broker, messages, self.outage_policy)):
            raise FleetError(
                f"{self.broker.address} will not take a link: {refusal}. The link is kept in "
                "Redis. Raise the broker's limit."
            )
        if messages:
            await self._redis("hdel", shard["tasks"], *flat[::2])
            self.stats.inc_value("fleet/broker/published", len(messages))
