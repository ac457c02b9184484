"""Hands discovered links to other workers, or to another team, through a broker."""

import asyncio
import logging
from typing import Any

from crawler.brokers.base import BATCH, MAIN, Broker, Waiting, deliver
from crawler.brokers.envelopes import job_as_seed, seed_message
from crawler.brokers.overflow import may_divert
from crawler.brokers.publisher import Publisher
from crawler.errors import FleetError
from crawler.frontier.jobs import (
    Field,
    NewJob,
    member,
    pack_payload,
    unpack_payload,
)
from crawler.frontier.keys import Keys
from crawler.policy.seeds import LARGEST_SEED
from crawler.scheduling.worker import Worker
from crawler.stores.base import pages
from crawler.stores.items import plain
from crawler.stores.record import digest

logger = logging.getLogger(__name__)

#: The key of ``meta`` that marks a request as a task, and holds its metadata.
TASK = "fleet_task"
_IDENTITY = (Field.URL, Field.METHOD, Field.BODY, Field.CALLBACK, Field.CB_KWARGS)


class _Holding(Waiting):
    """Also keeps the worker from taking jobs, whose links would pile up in Redis."""

    def __init__(self, worker: Worker, name: str) -> None:
        super().__init__(name)
        self._hand, self._stop = worker.jobs, name

    def join(self) -> None:
        self._hand.stops.add(self._stop)

    def leave(self, succeeded: bool) -> None:
        self._hand.stops.discard(self._stop)
        super().leave(succeeded)


class Tasks(Publisher):
    """Publishes the requests that are marked as tasks, as seeds, in place of fetching them."""

    _lock, _pause = "tasks_lock", 0.1

    def __init__(self, worker: Worker, broker: Broker) -> None:
        super().__init__(worker, broker)
        self._waiting = _Holding(worker, str(broker.address))
        self._terms = worker.config.terms.wire(len(self._crawl.shards))

    async def divert(self, jobs: list[NewJob]) -> list[NewJob]:
        kept, marker = [], TASK.encode()
        tasks: dict[Keys, list[list[Any]]] = {}
        for job in jobs:
            if marker in job.payload and may_divert(job) and (task := self._task(job)):
                tasks.setdefault(self._crawl.shard_of(job.host), []).append(task)
            else:
                kept.append(job)
        run = self._worker.membership.run
        for shard, own in tasks.items():
            for page in pages(own):
                arguments = self._terms | {"run": run.id, "generation": run.generation}
                await self._crawl.redis.call(
                    "broker_tasks", [shard.crawl], arguments | {"tasks": page}, durable=True
                )
        # A worker that only plans leaves once Redis has its jobs, and none may come after it.
        while self._worker.config.role == "plan" and not self._worker.engine.is_closing:
            if not await self.is_behind():
                break
            await asyncio.sleep(self._pause)
        return kept

    def _task(self, job: NewJob) -> list[Any] | None:
        request, _ = self._worker.enqueuer.codec.decode(job.payload)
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
            body = job_as_seed(self._worker.spider.name, job.payload, **seed)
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
        for refusal in filter(None, await deliver(self._broker, messages, self._waiting)):
            raise FleetError(
                f"{self._broker.address} will not take a link: {refusal}. The link is kept in "
                "Redis. Raise the broker's limit."
            )
        if messages:
            await self._redis("hdel", shard["tasks"], *flat[::2])
            self._worker.crawler.stats.inc_value("fleet/broker/published", len(messages))
