"""Brings seeds and spilled jobs from a broker into the frontier, as there is room."""

import asyncio
import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

from scrapy.statscollectors import StatsCollector

from crawler.brokers.address import Purpose
from crawler.brokers.backlog import PULSE, BacklogMonitor
from crawler.brokers.base import BATCH, HIGH, MAIN, Broker, Message, Rejections
from crawler.brokers.envelopes import PackedJob, death_headers, job_in_seed, read_spilled
from crawler.brokers.spill import Spiller
from crawler.compat.engine import Engine
from crawler.errors import FleetError
from crawler.frontier.client import FrontierClient
from crawler.frontier.jobs import NewJob, derive_id
from crawler.frontier.notes import NOTES
from crawler.outage import WaitOut, retry
from crawler.policy.seeds import BadSeed, context_refusal
from crawler.proxies.logins import CONTEXT, ProxyLogins
from crawler.runs.membership import Membership
from crawler.scheduling.classify import describe
from crawler.scheduling.enqueuer import Enqueuer
from crawler.scheduling.job import Source
from crawler.scheduling.seed_reader import SeedReader


@dataclass
class SeedDecoder:
    """The maker of a message's jobs, from a plain seed or from the job that is packed in one."""

    spider: str
    seeds: SeedReader
    enqueuer: Enqueuer
    logins: ProxyLogins

    def jobs_for(self, queue: str, message: Message) -> list[NewJob]:
        name = f"{queue}:{message.id}".encode(errors="replace")
        if packed := job_in_seed(message.body, self.spider):
            jobs = [self._unpack(name, packed)]
        else:
            jobs = self.seeds.jobs_for(name, message.body)
        for job in jobs:
            # A job_id marks a repeat for a time. A message's id would do so for the whole run.
            if job.extras and "job_id" in job.extras:
                job.id = os.urandom(8)
        return jobs

    def _unpack(self, name: bytes, packed: PackedJob) -> NewJob:
        try:
            request, _ = self.enqueuer.codec.decode(packed.payload, packed.priority)
            if why := context_refusal(request.meta.get(CONTEXT)):
                raise BadSeed(why)
            if not self.logins.restore(request, request.meta.get(NOTES, {})):
                raise BadSeed("this worker does not know the login of its proxy")
            source = Source(id=name, dupefilter=self.enqueuer.dupefilter)
            job = self.enqueuer.job_for(request, source, False, {})
        except (BadSeed, FleetError):
            raise
        except Exception as error:
            raise BadSeed(describe(error).rstrip(".")) from None
        if packed.job_id:
            job_id = derive_id(packed.job_id.encode(errors="replace"))
            job.extras = (job.extras or {}) | {"job_id": job_id.hex()}
        return job


@dataclass
class SeedConsumer:
    """The reader of one queue of seeds. It acknowledges a message once Redis has its jobs."""

    broker: Broker
    backlog: BacklogMonitor
    spiller: Spiller | None
    decoder: SeedDecoder
    frontier: FrontierClient
    membership: Membership
    engine: Engine
    stats: StatsCollector

    def __post_init__(self) -> None:
        self._outage_policy = WaitOut(self.broker.address)

    async def run(self) -> None:
        await self.backlog.read()
        while True:
            if messages := await retry(self._receive, self._outage_policy):
                self.backlog.was_busy = True
                await self._take(messages)

    async def _receive(self) -> list[Message]:
        await self._listen()
        return await self.broker.receive(PULSE)

    async def _listen(self) -> None:
        most = self.broker.address.number("prefetch", BATCH)
        most = self.backlog.capacity.prefetch(self.membership.run.workers, most)
        await self.broker.listen(() if self.engine.is_closing else await self._lanes(), most)

    @property
    def _reads_past_stuck_hosts(self) -> bool:
        """Whether to read on past the hosts that fill Redis, for those that could be fetched."""
        can_spill = self.spiller is not None and not self.spiller.is_failing
        return can_spill and self.backlog.is_starved and not self.backlog.capacity.is_full

    async def _lanes(self) -> Collection[int]:
        if self.backlog.capacity.reads() or self._reads_past_stuck_hosts:
            return MAIN, HIGH
        has_high_lane = not self.broker.address.is_kafka
        return (HIGH,) if has_high_lane and self.backlog.capacity.reads(urgent=True) else ()

    async def _take(self, messages: list[Message]) -> None:
        rejected = await self.decoder.seeds.admit(partial(self._queue, messages))
        await self.backlog.read()

        async def settle() -> None:
            # First, since an acknowledgement makes the broker send more.
            await self._listen()
            await self.broker.settle(rejected)

        await retry(settle, self._outage_policy)
        kind = "returned" if self.broker.address.purpose is Purpose.SPILL else "seeds"
        self.stats.inc_value(f"fleet/broker/{kind}", len(messages) - len(rejected))

    async def _queue(self, messages: list[Message]) -> Rejections:
        jobs: list[NewJob] = []
        urgent: set[bytes] = set()
        rejected = []
        for message in messages:
            try:
                own = self.decoder.jobs_for(self.broker.address.queue, message)
            except BadSeed as error:
                self._refuse(message, error, bury=not self.broker.keeps_dead)
                rejected.append((message, death_headers("bad_seed", str(error))))
                continue
            for job in own if message.lane == HIGH else ():
                job.priority = max(job.priority, 1)
                urgent.add(job.id)
            jobs += own
        if self.spiller:
            jobs = await self.spiller.divert(jobs, urgent)
        self._enqueue(jobs)
        return rejected

    def _enqueue(self, jobs: list[NewJob]) -> None:
        self.backlog.let_in(jobs)
        for job in jobs:
            self.frontier.enqueue(job)

    def _refuse(self, message: Message, error: BadSeed, bury: bool) -> None:
        raw, origin = message.body, str(self.broker.address)
        self.decoder.seeds.refuse(raw, error, raw if bury else None, origin)
        self.stats.inc_value("fleet/broker/rejected")


@dataclass
class SpillConsumer(SeedConsumer):
    """The reader of the spill queue, from the time that any worker has used it."""

    spiller: Spiller
    _resting: dict[int, float] = field(default_factory=dict)
    _tidied_at: float = field(default_factory=monotonic)

    async def run(self) -> None:
        while not self.backlog.lanes:
            await asyncio.sleep(PULSE)
        self.backlog.readers.append(self.broker)
        await super().run()

    async def _lanes(self) -> Collection[int]:
        if len(self.backlog.lanes) > 1 and monotonic() - self._tidied_at > 10:
            self._tidied_at = monotonic()
            if await self.broker.is_empty():
                await self.spiller.put_in_use(clear=True)
        if self.backlog.capacity.reads():
            return range(self.broker.lanes)
        lanes = await self.spiller.lanes_with_room() if self._reads_past_stuck_hosts else ()
        return [lane for lane in lanes if self._resting.get(lane, 0) < monotonic()]

    async def _queue(self, messages: list[Message]) -> Rejections:
        arrivals: list[tuple[int, NewJob]] = []
        for message in messages:
            try:
                arrivals.append((message.lane, read_spilled(message.body)))
            except BadSeed as error:
                self._refuse(message, error, bury=True)
        kept = await self.spiller.divert([job for _, job in arrivals], returning=True)
        self._enqueue(kept)
        # Hosts that share a lane go round while one of them has no room. That must not be a spin.
        stayed, lanes = {job.id for job in kept}, self.backlog.lanes
        read = Counter(lane for lane, _ in arrivals)
        circled = Counter(
            lane
            for lane, job in arrivals
            if job.id not in stayed and lanes.get(job.host, MAIN) % self.broker.lanes == lane
        )
        for lane, count in circled.items():
            if count > 0.9 * read[lane]:
                self._resting[lane] = monotonic() + 0.5
        return []
