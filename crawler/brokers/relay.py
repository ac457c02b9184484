"""What publishes to a broker from Redis: discovered links, and copies of dead letters.

Both are durable in Redis first, so the broker is never in the way of a heartbeat.
"""

import asyncio
import copy
import logging
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from time import monotonic
from typing import Any

from crawler.brokers.base import BATCH, DEAD, MAIN, Broker, Message, Waiting, deliver
from crawler.brokers.envelopes import death_headers, job_as_seed, seed_message
from crawler.brokers.overflow import may_divert
from crawler.errors import FleetError
from crawler.frontier import dead
from crawler.frontier.jobs import (
    Ending,
    Field,
    NewJob,
    member,
    pack_payload,
    renewed,
    unpack_payload,
)
from crawler.frontier.keys import Keys
from crawler.observe.views import letter_view
from crawler.policy.seeds import LARGEST_SEED
from crawler.scheduling.worker import Worker
from crawler.stores.base import pages
from crawler.stores.items import plain
from crawler.stores.record import digest, timestamp

logger = logging.getLogger(__name__)

#: The key of ``meta`` that marks a request as a task, and holds its metadata.
TASK = "fleet_task"
_IDENTITY = (Field.URL, Field.METHOD, Field.BODY, Field.CALLBACK, Field.CB_KWARGS)


class _Relay(ABC):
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
        link = self._crawl.link
        return await link.persist(lambda: getattr(link.redis, command)(*args, **kwargs))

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
        return bool((await self._crawl.link.call("broker_lock", [shard.crawl], asked))[b"accepted"])


class _Holding(Waiting):
    """Also keeps the worker from taking jobs, whose links would pile up in Redis."""

    def __init__(self, worker: Worker, name: str) -> None:
        super().__init__(name)
        self._hand, self._stop = worker.hand, name

    def join(self) -> None:
        self._hand.stops.add(self._stop)

    def leave(self, succeeded: bool) -> None:
        self._hand.stops.discard(self._stop)
        super().leave(succeeded)


class Tasks(_Relay):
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
                await self._crawl.link.call(
                    "broker_tasks", [shard.crawl], arguments | {"tasks": page}, durable=True
                )
        # A worker that only plans leaves once Redis has its jobs, and none may come after it.
        while self._worker.config.role == "plan" and not self._worker.engine.is_closing:
            if not await self.is_behind():
                break
            await asyncio.sleep(self._pause)
        return kept

    def _task(self, job: NewJob) -> list[Any] | None:
        request, _ = self._worker.hand.outbox.codec.decode(job.payload)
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


class DeadCopies(_Relay):
    """Copies each of the frontier's dead letters to the seeds' dead-letter queue."""

    _lock, _pause = "dead_copies_lock", 0.5

    def _progress(self, shard: Keys) -> str:
        # Outside the crawl's prefix: like the dead letters, it outlives a reset.
        return f"{shard.shard}dead_copied:{self._crawl.name}"

    async def _deaths(self, shard: Keys) -> tuple[bytes, int]:
        """What changes with each death, or nothing if the run had none; and the shard's time."""
        reply = await self._crawl.link.call("level", [shard.crawl], {})
        run, count = dict(reply[b"level"]).get(b"run"), dict(reply[b"tally"]).get(b"dead")
        return b"%s:%s" % (run, count) if run and count else b"", reply[b"now"]

    async def _is_behind(self, shard: Keys) -> bool:
        deaths, _ = await self._deaths(shard)
        return bool(deaths) and deaths != await self._redis("hget", self._progress(shard), "deaths")

    async def _publish(self, shard: Keys) -> None:
        deaths, _ = await self._deaths(shard)
        # So that every letter counted above is from before ``until``.
        await asyncio.sleep(0.005)
        began, (_, until) = monotonic(), await self._deaths(shard)
        since = int(await self._redis("hget", self._progress(shard), "until") or 0)
        one_shard = copy.copy(self._crawl)
        one_shard.shards = [shard]
        new = dead.Selection(died_after=(since - 0.5) / 1000, died_before=(until - 0.5) / 1000)

        async def read() -> list[Message]:
            return [self._copy(letter) async for letter in dead.read(one_shard, new)]

        copies = await self._crawl.link.persist(read)
        took = monotonic() - began
        for page in pages(copies):
            for refusal in filter(None, await deliver(self._broker, page, self._waiting)):
                logger.warning("A dead letter is kept in Redis alone: %s.", refusal)
        await self._redis("hset", self._progress(shard), mapping={"until": until, "deaths": deaths})
        # Finding the new letters reads all of them.
        await asyncio.sleep(min(10 * took, self._worker.config.terms.lease_seconds / 4))

    def _copy(self, letter: Ending) -> Message:
        job, view = letter.job, letter_view(letter)
        fields = job.fields()
        if Field.RAW_SEED in fields:
            body = fields[Field.RAW_SEED]
        else:
            seed = {"url": fields.get(Field.URL, ""), "priority": job.priority}
            payload = pack_payload(renewed(fields))
            body = job_as_seed(self._worker.spider.name, payload, **seed)
        at = timestamp(datetime.fromtimestamp(letter.at, UTC))
        headers = death_headers(letter.label, view["detail"], view["attempts"], at)
        return Message(body, job.host, DEAD, f"{job.id.hex()}@{at}", headers)
