"""A worker's batched calls to the frontier: the queues, leases and permits in Redis.

Callers note what they want done and return at once. One task sends it in batches, new jobs always
before the answers that were noted after them: that order is what keeps a crash from losing work.
"""

import asyncio
import logging
import math
import random
import uuid
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Unpack

from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import NewJob, StoredJob
from crawler.frontier.keys import Keys, shard_index
from crawler.frontier.leases import (
    Lease,
    LeaseHolder,
    LeaseOutcome,
    Permit,
    Refusal,
    Settlement,
    Terms,
)
from crawler.frontier.replies import ExchangeReply
from crawler.frontier.runs import Run

logger = logging.getLogger(__name__)

#: Bounds the time for which one call keeps Redis busy.
JOBS_A_CALL = 1000
LEASES_A_CALL = 1000
FASTEST_POLL, IDLE_POLL = 0.005, 0.1
#: How often a worker with unused permits asks whether their hosts were paused.
HOLD_POLL = 0.04
#: A permit is not used on older news than this.
FRESH_FOR = 0.25


@dataclass(eq=False)
class _Shard:
    keys: Keys
    seq: int = 0
    confirmed: int = 0
    jobs: list[NewJob] = field(default_factory=list)
    releases: list[dict[str, Any]] = field(default_factory=list)
    answers: list[list[Any]] = field(default_factory=list)
    asks: list[tuple[str, bool, "asyncio.Future[Permit | Refusal]"]] = field(default_factory=list)
    synced_at: float = -math.inf
    #: When the call was sent that last brought news of its hosts' holds.
    news_at: float = -math.inf
    poll_at: float = 0
    poll_pause: float = FASTEST_POLL


class FrontierClient:
    """Sends a worker's new jobs and settlements to Redis, and leases jobs for it.

    Its leases and permits belong to ``owner``. If Redis voids them, it goes on under a new one.
    """

    def __init__(self, crawl: Crawl, terms: Terms, worker: str) -> None:
        self.crawl = crawl
        self.worker = worker
        self.holder = LeaseHolder()
        self.now = crawl.redis.now
        self.owner = ""
        #: None until a run is entered, and again once Redis says that a later one has begun.
        self.run: Run | None = None
        #: Whether the worker has adopted the run's spider arguments. A run of seeds has none yet.
        self.is_planned = False
        #: The last run whose jobs Redis kept from it, for want of those arguments.
        self.withheld_run = 0
        self.round_trip = math.inf
        self.is_full = False
        #: The worker is stopping, Redis is of no help, and its leases are left to expire.
        self.has_given_up = False
        #: Pools that it takes nothing from for now.
        self.full_pools: set[str] = set()
        #: How many of the jobs that it sent Redis already had.
        self.known_jobs = 0
        #: How many jobs with ``is_placed`` it has sent, ever.
        self.placed_jobs = 0
        #: Given new jobs on their way to Redis, makes some durable elsewhere and returns the rest.
        #: Heartbeats wait for it, so it must be quick.
        self.divert: Callable[[list[NewJob]], Awaitable[list[NewJob]]] | None = None
        self._terms = terms
        self._wire = terms.wire(len(crawl.shards))
        self._shards = [_Shard(keys) for keys in crawl.shards]
        self._heartbeat = min(terms.lease_seconds / 4, 1)
        self._woken = asyncio.Event()
        self._flushes: list[asyncio.Future[bool]] = []
        self._draining_until = 0.0
        self._late_at = math.inf
        self._leaving = False
        self._begin()

    def _begin(self) -> None:
        self.owner = f"{self.worker}/{uuid.uuid4().hex[:6]}"
        for shard in self._shards:
            shard.seq, shard.confirmed = 0, 0
            shard.synced_at = shard.news_at = -math.inf

    def _shard(self, host: str) -> _Shard:
        shards = self._shards
        return shards[0] if len(shards) == 1 else shards[shard_index(host, len(shards))]

    @property
    def backlog(self) -> int:
        """New jobs and answers that Redis does not have yet."""
        return sum(len(shard.jobs) + len(shard.answers) for shard in self._shards)

    @property
    def confirmed_home_seq(self) -> int:
        """The number of the last call that the run's shard has answered."""
        return self._shards[0].confirmed

    def wake(self) -> None:
        self._woken.set()

    def enter(self, run: Run) -> None:
        self.run = run
        self.wake()

    def enqueue(self, job: NewJob) -> None:
        self._shard(job.host).jobs.append(job)
        self._woken.set()

    def release(self, permit: Permit, **report: Any) -> None:
        """Give a permit back. ``report`` is what ``lua/parts/feedback.lua`` reads."""
        if permit.owner == self.owner:
            report |= {"host": permit.host, "grant": permit.grant, "probe": permit.probe}
            self._shard(permit.host).releases.append(report)
            self._woken.set()

    def note_crawl_delay(self, host: str, seconds: float) -> None:
        self._shard(host).releases.append({"host": host, "crawl_delay": seconds * 1000})

    def settle(self, lease: Lease, outcome: LeaseOutcome, **details: Unpack[Settlement]) -> None:
        if lease.owner == self.owner:
            answer = [lease.token, outcome, details] if details else [lease.token, outcome]
            self._shard(lease.job.host).answers.append(answer)
            self._woken.set()

    def ask(self, host: str, renew: bool = False) -> "asyncio.Future[Permit | Refusal]":
        """Ask for a permit without a job or, with ``renew``, for a new start for one held."""
        future: asyncio.Future[Permit | Refusal] = asyncio.get_running_loop().create_future()
        self._shard(host).asks.append((host, renew, future))
        self.wake()
        return future

    def flush(self) -> "asyncio.Future[bool]":
        """True once Redis has all that was noted so far; False if the leases were lost instead."""
        self._flushes.append(future := asyncio.get_running_loop().create_future())
        self.wake()
        return future

    async def confirms(self, owner: str) -> bool:
        """Whether Redis has all that was noted since ``owner`` began."""
        return await self.flush() and owner == self.owner

    def is_fresh(self, host: str) -> bool:
        return monotonic() - self._shard(host).news_at < FRESH_FOR + self.round_trip

    async def yield_to_heartbeat(self) -> None:
        """Await this before work that may block the loop, so that a heartbeat that is late goes
        first. Otherwise many short blocks in a row would cost a live worker its leases."""
        if monotonic() < self._late_at:
            return
        for _ in range(200):
            if monotonic() < self._late_at or self.crawl.redis.away_since or self.is_full:
                return
            await asyncio.sleep(FASTEST_POLL)

    def leave(self) -> None:
        """Make ``work`` send what is left, hand back every lease, and return."""
        self._leaving = True
        self.wake()

    async def work(self) -> None:
        while not self._leaving:
            self._woken.clear()
            pause = await self.exchange() if self.run else IDLE_POLL
            if self.is_full:
                await asyncio.sleep(self._heartbeat / 2)
            elif not self._woken.is_set():
                timer = asyncio.get_running_loop().call_later(max(pause, 0.001), self._woken.set)
                await self._woken.wait()
                timer.cancel()
            if self.holder.has_jobs_in_reserve():
                await asyncio.sleep(FASTEST_POLL)
        if self.run:
            await self.exchange()
        await self._end()

    async def exchange(self) -> float:
        """One round with Redis. Returns the time until the next is due."""
        flushes, self._flushes, run = self._flushes, [], self.run
        statuses = await self._send_all(everywhere=bool(flushes))
        lost = bool(statuses & {b"lost", b"stale"})
        if lost:
            await self._restart(stale=b"stale" in statuses, run=run)
        self._note_fullness(b"full" in statuses)
        if self.is_full and not lost:
            self._flushes += flushes
        else:
            for future in flushes:
                if not future.done():
                    future.set_result(not lost)
        self._late_at = min(s.synced_at for s in self._shards) + self._terms.lease_seconds / 3
        wanting, waiting = self.holder.want() > 0, self._waiting()
        return min(self._due(shard, wanting, waiting) for shard in self._shards) - monotonic()

    def _waiting(self) -> dict[_Shard, list[str]]:
        waiting: dict[_Shard, list[str]] = {}
        for host in self.holder.waiting_hosts():
            waiting.setdefault(self._shard(host), []).append(host)
        return waiting

    def _due(self, shard: _Shard, wanting: bool, waiting: Collection[_Shard]) -> float:
        if shard.jobs or shard.answers or shard.releases or shard.asks:
            return 0
        due = shard.synced_at + (HOLD_POLL if shard in waiting else self._heartbeat)
        return min(due, shard.poll_at) if wanting else due

    async def _send_all(self, everywhere: bool) -> set[bytes]:
        # Counted at one instant: these answers wait for exactly these jobs.
        owed = {shard: len(shard.jobs) for shard in self._shards}
        answerable = {shard: len(shard.answers) for shard in self._shards}
        owed = await self._divert(owed)
        # With one shard, the last jobs can share an atomic call with the answers.
        along = JOBS_A_CALL if len(self._shards) == 1 and not self.is_full else 0
        statuses: set[bytes] = set()
        while ahead := {s: min(n, JOBS_A_CALL) for s, n in owed.items() if n > along}:
            statuses = set(await asyncio.gather(*(self._send(s, n) for s, n in ahead.items())))
            if statuses - {b"ok", b"full"}:
                return statuses
            if b"full" in statuses:
                owed = answerable = dict.fromkeys(self._shards, 0)
                everywhere = True
            else:
                owed = {shard: n - ahead.get(shard, 0) for shard, n in owed.items()}
        want = 0 if self._leaving or b"full" in statuses else self.holder.want()
        waiting, now = self._waiting(), monotonic()
        due = [s for s in self._shards if everywhere or self._due(s, want > 0, waiting) <= now]
        share = min(math.ceil(want / max(len(due), 1)), LEASES_A_CALL)
        calls = [self._send(s, owed[s], answerable[s], share) for s in due]
        if len(calls) == 1:
            return statuses | {await calls[0]}
        return statuses | set(await asyncio.gather(*calls))

    async def _divert(self, owed: dict[_Shard, int]) -> dict[_Shard, int]:
        """Offer each shard's first ``owed`` jobs to ``divert``. Returns how many of them stay."""
        if not self.divert or not any(owed.values()):
            return owed
        offered = {shard: shard.jobs[:count] for shard, count in owed.items()}
        # In one call, because the room in Redis is for all shards together.
        kept = set(map(id, await self.divert([job for own in offered.values() for job in own])))
        staying = {}
        for shard, own in offered.items():
            shard.jobs[: len(own)] = rest = [job for job in own if id(job) in kept]
            staying[shard] = len(rest)
        return staying

    async def _send(
        self,
        shard: _Shard,
        job_count: int = 0,
        answer_count: int = 0,
        want: int = 0,
    ) -> bytes:
        jobs, asks, releases = shard.jobs[:job_count], shard.asks[:], shard.releases[:]
        sent_at = monotonic()
        reply = await self._call(
            shard,
            jobs=[job.wire() for job in jobs],
            answers=shard.answers[:answer_count],
            releases=releases,
            asks=[ask[:2] for ask in asks],
            want=want,
            waiting=self._waiting().get(shard, [])[:5000],
            full_pools=list(self.full_pools),
            empty_handed=not self.holder.has_jobs(),
            draining=sent_at < self._draining_until,
            # After an outage every worker looks dead, until it has had time to come back.
            reap=sent_at - self.crawl.redis.back_at > self._terms.lease_seconds,
        )
        status = reply["status"]
        if status != b"ok":
            return status
        now = shard.synced_at = monotonic()
        shard.confirmed, shard.news_at = shard.seq, sent_at
        # The least of late, so that it follows a failover to a more distant server.
        self.round_trip = min(self.round_trip * 1.05 + 0.0001, now - sent_at)
        doubt = now - sent_at - self.round_trip
        del shard.jobs[:job_count], shard.answers[:answer_count]
        del shard.releases[: len(releases)], shard.asks[: len(asks)]
        self.placed_jobs += sum(job.is_placed for job in jobs)
        self.known_jobs += len(reply["known"])
        for position in reply["known"]:
            jobs[position].was_known = True
        for (host, renew, future), row in zip(asks, reply["asked"], strict=True):
            if row[0]:
                permit = Permit.read(row[0], host, self.owner, now, doubt)
                permit.is_renewal = renew
                future.set_result(permit)
            else:
                future.set_result(Refusal(row[1] / 1000, row[2].decode()))
        for held, wait in reply["holds"]:
            self.holder.on_hold(held.decode(), wait / 1000)
        if want:
            self._take_leases(shard, reply, now, doubt)
        elif jobs or releases or answer_count:
            shard.poll_at = 0
        return status

    async def _call(self, shard: _Shard, **arguments: Any) -> ExchangeReply:
        assert self.run is not None
        shard.seq += 1
        arguments |= self._wire
        arguments |= {"owner": self.owner, "seq": shard.seq, "random": random.getrandbits(31)}
        arguments |= {"run": self.run.id, "generation": self.run.generation}
        arguments["planned"] = self.is_planned
        if shard.seq == 1:
            arguments["limits"] = self._terms.limits()
        durable = bool(arguments["jobs"] or arguments["answers"])
        return await self.crawl.redis.call_for(
            ExchangeReply, "exchange", [shard.keys.crawl], arguments, durable
        )

    def _take_leases(self, shard: _Shard, reply: ExchangeReply, now: float, doubt: float) -> None:
        leases = []
        for token, row, granted, mark in reply["leased"]:
            job = StoredJob.read(row)
            permit = Permit.read(granted, job.host, self.owner, now, doubt) if granted else None
            leases.append(Lease(token, self.owner, job, permit, mark == b"solo"))
        self.withheld_run = reply.get("withheld", self.withheld_run)
        if reply.get("drain"):
            self._draining_until = now + 3 * IDLE_POLL
        shard.poll_pause = FASTEST_POLL if leases else min(shard.poll_pause * 2, IDLE_POLL)
        due = reply.get("due", math.inf) / 1000
        # A host that is due and gave nothing is being left to other workers.
        wait = min(due, shard.poll_pause) if due > 0 or leases else shard.poll_pause
        shard.poll_at = now + wait
        if leases:
            self.holder.on_leased(leases)

    def _note_fullness(self, full: bool) -> None:
        if full and not self.is_full:
            logger.error(
                "Redis at %s is full, so new jobs cannot be queued. This worker keeps them and "
                "waits. Raise maxmemory, or free memory with `fleet reset` or `fleet dead purge`.",
                self.crawl.redis.address,
            )
        elif self.is_full and not full:
            logger.info("Redis has room again.")
        self.is_full = full

    async def _end(self) -> None:
        calls = (
            self.crawl.redis.call(
                "leave", [shard.keys.crawl], {**self._wire, "owner": self.owner, "leave": True}
            )
            for shard in self._shards
            if shard.seq
        )
        await asyncio.gather(*calls)

    async def _restart(self, stale: bool, run: Run | None) -> None:
        """Go on under a new owner. Unsent new jobs are kept: queueing them twice is harmless."""
        if stale and self.run is run:
            self.run = None
        elif not stale:
            logger.warning(
                "This worker's leases are void: it was silent for too long, or Redis lost writes. "
                "Its jobs will be done again."
            )
        self.holder.on_lost()
        await self._end()
        for shard in self._shards:
            for _, _, future in shard.asks:
                future.set_result(Refusal(0))
            shard.answers, shard.releases, shard.asks = [], [], []
        self._begin()
