"""Brings seeds and spilled jobs from a broker into the frontier, as there is room."""

import asyncio
import os
from collections import Counter
from collections.abc import Collection
from functools import partial
from time import monotonic

from crawler.brokers.address import Purpose
from crawler.brokers.base import BATCH, HIGH, MAIN, Broker, Message, Rejections, Waiting, insist
from crawler.brokers.envelopes import Carried, death_headers, job_in_seed, read_spilled
from crawler.brokers.gauge import PULSE, Gauge
from crawler.brokers.overflow import Overflow
from crawler.download.extension import fetching_of
from crawler.errors import FleetError
from crawler.frontier.jobs import NewJob, derive_id
from crawler.policy.seeds import BadSeed, context_refusal
from crawler.proxies.logins import CONTEXT
from crawler.scheduling.classify import describe
from crawler.scheduling.job import Source
from crawler.scheduling.worker import Worker


class Feed:
    """Reads seeds."""

    def __init__(
        self, worker: Worker, gauge: Gauge, broker: Broker, overflow: Overflow | None
    ) -> None:
        self._worker = worker
        self._gauge = gauge
        self._broker = broker
        self._overflow = overflow
        self._waiting = Waiting(broker.address)

    async def run(self) -> None:
        await self._gauge.read()
        while True:
            if messages := await insist(self._receive, self._waiting):
                self._gauge.was_busy = True
                await self._take(messages)

    async def _receive(self) -> list[Message]:
        await self._listen()
        return await self._broker.receive(PULSE)

    async def _listen(self) -> None:
        worker, address = self._worker, self._broker.address
        most = self._gauge.room.prefetch(
            worker.membership.run.workers, address.number("prefetch", BATCH)
        )
        await self._broker.listen(() if worker.engine.is_closing else await self._lanes(), most)

    @property
    def _digs(self) -> bool:
        """Whether to read on past the hosts that fill Redis, for those that could be fetched."""
        can_spill = self._overflow is not None and not self._overflow.is_failing
        return can_spill and self._gauge.is_starved and not self._gauge.room.is_full

    async def _lanes(self) -> Collection[int]:
        if self._gauge.room.reads() or self._digs:
            return MAIN, HIGH
        has_high_lane = not self._broker.address.is_kafka
        return (HIGH,) if has_high_lane and self._gauge.room.reads(urgent=True) else ()

    async def _take(self, messages: list[Message]) -> None:
        worker, broker = self._worker, self._broker
        rejected = await worker.seeds.admit(partial(self._queue, messages))
        await self._gauge.read()

        async def settle() -> None:
            # First, since an acknowledgement makes the broker send more.
            await self._listen()
            await broker.settle(rejected)

        await insist(settle, self._waiting)
        kind = "returned" if broker.address.purpose is Purpose.SPILL else "seeds"
        worker.crawler.stats.inc_value(f"fleet/broker/{kind}", len(messages) - len(rejected))

    async def _queue(self, messages: list[Message]) -> Rejections:
        jobs: list[NewJob] = []
        urgent: set[bytes] = set()
        rejected = []
        for message in messages:
            try:
                own = self._jobs_for(message)
            except BadSeed as error:
                self._refuse(message, error, bury=not self._broker.keeps_dead)
                rejected.append((message, death_headers("bad_seed", str(error))))
                continue
            for job in own if message.lane == HIGH else ():
                job.priority = max(job.priority, 1)
                urgent.add(job.id)
            jobs += own
        if self._overflow:
            jobs = await self._overflow.divert(jobs, urgent)
        self._enqueue(jobs)
        return rejected

    def _enqueue(self, jobs: list[NewJob]) -> None:
        self._gauge.let_in(jobs)
        for job in jobs:
            self._worker.frontier.enqueue(job)

    def _jobs_for(self, message: Message) -> list[NewJob]:
        name = f"{self._broker.address.queue}:{message.id}".encode(errors="replace")
        if carried := job_in_seed(message.body, self._worker.spider.name):
            jobs = [self._carried_job(name, carried)]
        else:
            jobs = self._worker.seeds.jobs_for(name, message.body)
        for job in jobs:
            # A job_id marks a repeat for a time. A message's id would do so for the whole run.
            if job.extras and "job_id" in job.extras:
                job.id = os.urandom(8)
        return jobs

    def _carried_job(self, name: bytes, carried: Carried) -> NewJob:
        enqueuer = self._worker.enqueuer
        try:
            request, _ = enqueuer.codec.decode(carried.payload, carried.priority)
            if why := context_refusal(request.meta.get(CONTEXT)):
                raise BadSeed(why)
            logins = fetching_of(self._worker.crawler).logins
            if not logins.restore(request, request.meta.get("_fleet", {})):
                raise BadSeed("this worker does not know the login of its proxy")
            job = enqueuer.job_for(
                request, Source(id=name, dupefilter=enqueuer.dupefilter), False, {}
            )
        except (BadSeed, FleetError):
            raise
        except Exception as error:
            raise BadSeed(describe(error).rstrip(".")) from None
        if carried.job_id:
            job_id = derive_id(carried.job_id.encode(errors="replace"))
            job.extras = (job.extras or {}) | {"job_id": job_id.hex()}
        return job

    def _refuse(self, message: Message, error: BadSeed, bury: bool) -> None:
        raw, origin = message.body, str(self._broker.address)
        self._worker.seeds.refuse(raw, error, raw if bury else None, origin)
        self._worker.crawler.stats.inc_value("fleet/broker/rejected")


class SpillFeed(Feed):
    """Reads the spill queue, from the time that any worker has used it."""

    _overflow: Overflow

    def __init__(self, worker: Worker, gauge: Gauge, overflow: Overflow) -> None:
        super().__init__(worker, gauge, overflow.broker, overflow)
        self._resting: dict[int, float] = {}
        self._tidied_at = monotonic()

    async def run(self) -> None:
        while not self._gauge.lanes:
            await asyncio.sleep(PULSE)
        self._gauge.readers.append(self._broker)
        await super().run()

    async def _lanes(self) -> Collection[int]:
        if len(self._gauge.lanes) > 1 and monotonic() - self._tidied_at > 10:
            self._tidied_at = monotonic()
            if await self._broker.is_empty():
                await self._overflow.put_in_use(clear=True)
        if self._gauge.room.reads():
            return range(self._broker.lanes)
        lanes = await self._overflow.lanes_with_room() if self._digs else ()
        return [lane for lane in lanes if self._resting.get(lane, 0) < monotonic()]

    async def _queue(self, messages: list[Message]) -> Rejections:
        arrivals: list[tuple[int, NewJob]] = []
        for message in messages:
            try:
                arrivals.append((message.lane, read_spilled(message.body)))
            except BadSeed as error:
                self._refuse(message, error, bury=True)
        kept = await self._overflow.divert([job for _, job in arrivals], returning=True)
        self._enqueue(kept)
        # Hosts that share a lane go round while one of them has no room. That must not be a spin.
        stayed, lanes = {job.id for job in kept}, self._gauge.lanes
        read = Counter(lane for lane, _ in arrivals)
        circled = Counter(
            lane
            for lane, job in arrivals
            if job.id not in stayed and lanes.get(job.host, MAIN) % self._broker.lanes == lane
        )
        for lane, count in circled.items():
            if count > 0.9 * read[lane]:
                self._resting[lane] = monotonic() + 0.5
        return []
