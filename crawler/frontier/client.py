"""A worker's batched calls to the frontier: the queues, leases and permits in Redis.

Callers note what they want done and return at once. One task sends it in batches, new jobs always
before the answers that were noted after them: that order is what keeps a crash from losing work.
On a full Redis, ``Overflow`` lets the answers pass whose own jobs are in.
"""

import asyncio
import logging
import math
import random
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from time import monotonic
from typing import Any, Unpack

from crawler.frontier.batches import JOB_BYTES, JOBS_A_CALL, job_bytes, jobs_in_call
from crawler.frontier.budget import PageBudget
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import NewJob
from crawler.frontier.keys import shard_index
from crawler.frontier.leases import (
    Lease,
    LeaseHolder,
    LeaseOutcome,
    Permit,
    Refusal,
    Settlement,
    Terms,
)
from crawler.frontier.overflow import Overflow
from crawler.frontier.replies import ExchangeReply
from crawler.frontier.runs import Run
from crawler.frontier.shards import FASTEST_POLL, IDLE_POLL, Shard, shares, shortened

logger = logging.getLogger(__name__)

LEASES_A_CALL = 1000
#: How often a worker with unused permits asks whether their hosts were paused.
HOLD_POLL = 0.04
#: A permit is not used on older news than this.
FRESH_FOR = 0.25
#: Bytes of new jobs that Redis does not have yet: above the first, whatever yields many of them
#: waits, and above the second the worker leases no more.
LARGE_BACKLOG, LARGEST_BACKLOG = 2**20, 32 * 2**20

Divert = Callable[[list[NewJob]], Awaitable[list[NewJob]]]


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
        #: While the run is being ended early, the reason as which its jobs are skipped.
        self.skips_as = ""
        self.round_trip = math.inf
        #: Set from Redis's first refusal of new jobs, until it has had room for a while.
        self.overflow: Overflow | None = None
        #: The size of all the jobs that it was ever given.
        self.noted_bytes = 0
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
        self.divert: Divert | None = None
        #: Set while its run has a limit on pages.
        self.budget: PageBudget | None = None
        self._terms = terms
        self._wire = terms.wire(len(crawl.shards))
        self._shards = [Shard(keys) for keys in crawl.shards]
        self._heartbeat = min(terms.lease_seconds / 4, 1)
        self._woken = asyncio.Event()
        self._flushes: list[asyncio.Future[bool]] = []
        self._refreshes: list[asyncio.Future[None]] = []
        #: How many of each shard's answers have all their jobs in Redis since the last round.
        self._cleared: dict[Shard, int] = {}
        self._sent_bytes = 0
        self._draining_until = 0.0
        self._late_at = math.inf
        self._leaving = False
        #: It has local requests, or Redis may not have heard yet how they ended.
        self._has_locals = False
        #: A suspect has ended since this round began, and Redis would still blame it for a crash.
        self._suspect_ended = False
        #: The one shard that may give a suspect in this round, or a crash would blame several.
        self._suspects_from = self._shards[0]
        self._begin()

    def _begin(self) -> None:
        self.owner = f"{self.worker}/{uuid.uuid4().hex[:6]}"
        for shard in self._shards:
            shard.seq = shard.confirmed = shard.renewed = 0
            shard.synced_at = shard.news_at = -math.inf

    async def take_over(self, owner: str) -> None:
        """Go on as ``owner``, whose own client has stopped for good."""
        self.owner, redis = owner, self.crawl.redis.client
        for shard in self._shards:
            shard.seq = int(await redis.hget(shard.keys[f"session:{owner}"], "seq") or 0)

    def _shard(self, host: str) -> Shard:
        shards = self._shards
        return shards[0] if len(shards) == 1 else shards[shard_index(host, len(shards))]

    @property
    def backlog(self) -> int:
        """New jobs and answers that Redis does not have yet."""
        noted = sum(len(s.jobs) + len(s.refused) + len(s.answers) for s in self._shards)
        return noted + len(self.overflow or ())

    @property
    def is_behind(self) -> bool:
        """Whether so many new jobs wait for Redis that no more should be made."""
        return self.noted_bytes - self._sent_bytes > LARGE_BACKLOG

    @property
    def is_full(self) -> bool:
        """Whether it has new jobs that Redis has no memory for."""
        return self.overflow is not None and any(shard.refused for shard in self._shards)

    @property
    def may_reap(self) -> bool:
        """After an outage every worker looks dead, until it has had time to come back."""
        return monotonic() - self.crawl.redis.back_at > self._terms.lease_seconds

    @property
    def confirmed_home_seq(self) -> int:
        """The number of the last call that the run's shard has answered."""
        return self._shards[0].confirmed

    def wake(self) -> None:
        self._woken.set()

    def enter(self, run: Run) -> None:
        self.run = run
        self.wake()

    def keep_to_budget(self, run: Run) -> None:
        if not run.budget.page_limits:
            self.budget = None
        elif not self.budget or (self.budget.run.id, self.budget.run.budget) != (
            run.id,
            run.budget,
        ):
            self.budget = PageBudget(self.crawl, run, self._terms)

    def enqueue(self, job: NewJob, parent: Lease | bool = True) -> None:
        """``parent`` is the lease that yielded it: False for none, and True if it may be any."""
        self._shard(job.host).jobs.append(job)
        self.noted_bytes += len(job.payload) + JOB_BYTES
        if self.overflow is not None:
            self.overflow.note_job(job, parent)
        self._woken.set()

    def release(self, permit: Permit, **report: Any) -> None:
        """Give a permit back. ``report`` is what ``lua/parts/feedback.lua`` reads."""
        if permit.owner == self.owner:
            self._shard(permit.host).release(permit, report)
            self._woken.set()

    def note(self, host: str, **report: Any) -> None:
        """Tell of a host's robots.txt, in a report that gives no permit back."""
        self._shard(host).releases.append(report | {"host": host})

    def note_crawl_delay(self, host: str, seconds: float) -> None:
        self.note(host, crawl_delay=seconds * 1000)

    def settle(self, lease: Lease, outcome: LeaseOutcome, **details: Unpack[Settlement]) -> None:
        if lease.owner == self.owner:
            answer = [lease.token, outcome, details] if details else [lease.token, outcome]
            answers = self._shard(lease.job.host).answers
            self._suspect_ended |= lease.solo or lease.suspect
            if self.overflow is None:
                answers.append(answer)
            else:
                self.overflow.hold(answer, lease, answers)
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

    def refresh(self) -> "asyncio.Future[None]":
        """Done after a round with every shard. Unlike ``flush``, also on a full Redis."""
        self._refreshes.append(future := asyncio.get_running_loop().create_future())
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
            is_sending = self.run and not (self.has_given_up or self.crawl.redis.away_since)
            if monotonic() < self._late_at or not is_sending:
                return
            await asyncio.sleep(FASTEST_POLL)

    def leave(self) -> None:
        """Make ``work`` send what is left, hand back every lease, and return."""
        self._leaving = True
        self.wake()

    async def work(self) -> None:
        try:
            await self._work()
        except Exception:
            # Or whatever waits for Redis would keep the worker from stopping.
            self.has_given_up = True
            raise

    async def _work(self) -> None:
        while not self._leaving:
            self._woken.clear()
            pause = await self.exchange() if self.run else IDLE_POLL
            if not self._woken.is_set():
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
        refreshes, self._refreshes = self._refreshes, []
        if len(self._shards) > 1 and (offering := [s for s in self._shards if s.has_suspects]):
            self._suspects_from = random.choice(offering)
            self._suspects_from.poll_at = 0
        statuses = await self._send_all(
            everywhere=bool(refreshes or (flushes and not self.is_full))
        )
        lost = bool(statuses & {b"lost", b"stale"})
        if lost:
            await self._restart(stale=b"stale" in statuses, run=run)
        refused = sum(len(shard.refused) for shard in self._shards)
        if self.overflow is not None and self.overflow.review(refused):
            self.overflow = None
        for refreshed in refreshes:
            if not refreshed.done():
                refreshed.set_result(None)
        if self.is_full and not lost:
            self._flushes += flushes
        else:
            for future in flushes:
                if not future.done():
                    future.set_result(not lost)
        self._late_at = min(s.synced_at for s in self._shards) + self._terms.lease_seconds / 3
        wanting, waiting = self._want() > 0, self._waiting()
        return min(self._due(shard, wanting, waiting) for shard in self._shards) - monotonic()

    def _want(self) -> int:
        is_crammed = self.noted_bytes - self._sent_bytes > LARGEST_BACKLOG
        return 0 if self._leaving or is_crammed or self._suspect_ended else self.holder.want()

    def _waiting(self) -> dict[Shard, list[str]]:
        waiting: dict[Shard, list[str]] = {}
        for host in self.holder.waiting_hosts():
            waiting.setdefault(self._shard(host), []).append(host)
        return waiting

    def _sync_due(self, shard: Shard, waiting: Collection[Shard]) -> float:
        """When the shard needs a call, whether or not it has work to give."""
        if shard.jobs or shard.answers or shard.releases or shard.asks:
            return 0
        if shard in waiting:
            return shard.synced_at + HOLD_POLL
        # Every heartbeat is written to Redis's disk, and with no jobs there is little to renew.
        has_jobs = self.holder.has_jobs()
        return shard.synced_at + (self._heartbeat if has_jobs else self._terms.lease_seconds / 4)

    def _due(self, shard: Shard, wanting: bool, waiting: Collection[Shard]) -> float:
        due = self._sync_due(shard, waiting)
        return min(due, shard.poll_at) if wanting else due

    async def _send_all(self, everywhere: bool) -> set[bytes]:
        # Counted at one instant: these answers wait for exactly these jobs.
        owed = {shard: len(shard.jobs) for shard in self._shards}
        answerable = {shard: len(shard.answers) for shard in self._shards}
        cleared, self._cleared = self._cleared, {}
        is_urgent, self._suspect_ended = everywhere or self._suspect_ended, False
        self._has_locals = self.holder.has_local_requests() or (
            self._has_locals and self.backlog > 0
        )
        if self.budget:
            owed = await self._divert(owed, self.budget.admit)
        if self.divert:
            owed = await self._divert(owed, self.divert)
        if not is_urgent and self._can_overlap(owed, cleared):
            # One call a shard instead of two: this round's jobs, with the last round's answers.
            if (statuses := await self._call_due(owed, cleared, everywhere=False)) == {b"ok"}:
                self._cleared = {s: count - cleared.get(s, 0) for s, count in answerable.items()}
            return statuses
        if self.is_full:
            statuses = set(await asyncio.gather(*map(self._send_refused, self._shards)))
            if statuses - {b"ok", b"full"}:
                return statuses
            # A flush that has waited for these jobs must hear from every shard.
            everywhere = everywhere or not self.is_full
        while ahead := {s: jobs_in_call(s.jobs, n) for s, n in owed.items() if n}:
            # With one shard, the last jobs can share an atomic call with the answers.
            if len(self._shards) == 1 and ahead == owed and self.overflow is None:
                break
            statuses = set(await asyncio.gather(*(self._send(s, n) for s, n in ahead.items())))
            if statuses - {b"ok", b"full"}:
                return statuses
            owed = {shard: n - ahead.get(shard, 0) for shard, n in owed.items()}
        if self.overflow is not None:
            if statuses := await self._send_paid(self.overflow.take_paid_jobs()):
                return statuses
            self.overflow.release()
            answerable = {shard: len(shard.answers) for shard in self._shards}
        if len(self._shards) > 1 and (statuses := await self._send_local_ends(answerable)):
            return statuses
        return await self._call_due(owed, answerable, everywhere)

    async def _call_due(
        self, jobs: dict[Shard, int], answers: dict[Shard, int], everywhere: bool
    ) -> set[bytes]:
        """Send so many of each shard's jobs and answers, and ask for work where some may be."""
        want, waiting, now = self._want(), self._waiting(), monotonic()
        due = [s for s in self._shards if everywhere or self._due(s, want > 0, waiting) <= now]
        calls = []
        for shard, share in shares(due, want, in_turns=not everywhere).items():
            asked = min(share, LEASES_A_CALL)
            if everywhere or self._sync_due(shard, waiting) <= now:
                calls.append(self._send_rest(shard, jobs[shard], answers.get(shard, 0), asked))
            elif asked:
                calls.append(self._poll(shard, asked))
        if len(calls) == 1:
            return {await calls[0]}
        return set(await asyncio.gather(*calls))

    def _can_overlap(self, owed: dict[Shard, int], cleared: dict[Shard, int]) -> bool:
        """Whether another round is sure to follow, and no answer needs more care than usual."""
        if len(owed) == 1 or self.overflow is not None or self._has_locals or not self._want():
            return False
        # A worker with no jobs may be given one that must be its only lease.
        if not (self.holder.has_jobs() and any(owed.values())):
            return False
        return all(
            s.fits_a_call(owed[s], cleared.get(s, 0)) and not s.has_local_ends() for s in owed
        )

    async def _send_local_ends(self, answerable: dict[Shard, int]) -> set[bytes]:
        """Send these answers before their parents', which may go to other shards.

        Takes them off ``answerable``. Returns any statuses that are not "ok".
        """
        calls = []
        for shard, count in answerable.items():
            answers = shard.answers[:count]
            if ends := [answer for answer in answers if answer[0] < 0]:
                shard.answers[:count] = ends + [answer for answer in answers if answer[0] >= 0]
                answerable[shard] -= len(ends)
                calls.append(self._send_rest(shard, 0, len(ends), 0))
        return set(await asyncio.gather(*calls)) - {b"ok"}

    async def _send_refused(self, shard: Shard) -> bytes:
        """One job first, to see whether there is room."""
        status, most = b"ok", 1
        while shard.refused and status == b"ok":
            status = await self._send(shard, jobs_in_call(shard.refused, most), queue=shard.refused)
            most = JOBS_A_CALL
        return status

    async def _send_paid(self, paid: list[NewJob]) -> set[bytes]:
        """Send these refused jobs past ``maxmemory``. Returns any status that is not "ok"."""
        ids = set(map(id, paid))
        for shard, count in Counter(self._shard(job.host) for job in paid).items():
            shard.refused.sort(key=lambda job: id(job) not in ids)
            rest = len(shard.refused) - count
            while jobs := jobs_in_call(shard.refused, len(shard.refused) - rest):
                status = await self._send(shard, jobs, queue=shard.refused, is_paid=True)
                if status != b"ok":
                    return {status}
        return set()

    async def _send_rest(self, shard: Shard, jobs: int, answers: int, want: int) -> bytes:
        while True:
            count = shard.answers_in_call(answers, jobs)
            status = await self._send(shard, jobs, count, want if count == answers else 0)
            if count == answers or status != b"ok":
                return status
            jobs, answers = 0, answers - count

    async def _poll(self, shard: Shard, want: int) -> bytes:
        """Ask for work. An idle worker first looks, without a write, whether there is any."""
        if shard.poll_pause == IDLE_POLL and not (self.holder.has_jobs() or self.skips_as):
            assert self.run is not None
            asked = {"owner": self.owner, "seq": shard.seq, "run": self.run.id}
            reply = await self.crawl.redis.call("peek", [shard.keys.crawl], self._wire | asked)
            if (due := reply.get(b"due", math.inf)) > 0:
                shard.poll_at = monotonic() + min(due / 1000, IDLE_POLL)
                return b"ok"
        return await self._send(shard, want=want)

    async def _divert(self, owed: dict[Shard, int], divert: Divert) -> dict[Shard, int]:
        """Offer each shard's first ``owed`` jobs to ``divert``. Returns how many of them stay."""
        if not any(owed.values()):
            return owed
        offered = {shard: shard.jobs[:count] for shard, count in owed.items()}
        # In one call, because the room in Redis is for all shards together.
        kept = set(map(id, await divert([job for own in offered.values() for job in own])))
        staying = {}
        for shard, own in offered.items():
            shard.jobs[: len(own)] = rest = [job for job in own if id(job) in kept]
            staying[shard] = len(rest)
            self._note_sent([job for job in own if id(job) not in kept])
        return staying

    async def _send(
        self,
        shard: Shard,
        job_count: int = 0,
        answer_count: int = 0,
        want: int = 0,
        queue: list[NewJob] | None = None,
        is_paid: bool = False,
    ) -> bytes:
        """One call. Its jobs are the first of ``queue``, by default of the shard's new ones."""
        queue = shard.jobs if queue is None else queue
        jobs, asks, releases = queue[:job_count], shard.asks[:], shard.releases[:]
        sent_at, takes_suspect = monotonic(), shard is self._suspects_from
        reply = await self._call(
            shard,
            jobs=[field for job in jobs for field in job.wire()],
            paid=is_paid,
            renewed=shard.renewed,
            answers=[shortened(answer) for answer in shard.answers[:answer_count]],
            releases=releases,
            asks=[ask[:2] for ask in asks],
            want=want,
            waiting=self._waiting().get(shard, [])[:5000],
            full_pools=list(self.full_pools),
            empty_handed=takes_suspect and not self.holder.has_jobs(),
            has_suspect=not takes_suspect or self.holder.has_suspect(),
            has_locals=self._has_locals,
            draining=sent_at < self._draining_until,
            ending=bool(self.skips_as),
        )
        status = reply["status"]
        if status == b"full":
            self._keep_refused(shard, queue, jobs, set(reply["known"]))
        if status != b"ok":
            return status
        now = shard.synced_at = monotonic()
        shard.confirmed, shard.news_at = shard.seq, sent_at
        shard.renewed = reply.get("renewed", shard.renewed)
        # The least of late, so that it follows a failover to a more distant server.
        self.round_trip = min(self.round_trip * 1.05 + 0.0001, now - sent_at)
        doubt = now - sent_at - self.round_trip
        self._note_sent(jobs)
        if (jobs or answer_count) and self.overflow is not None:
            self.overflow.note_progress(had_room=bool(jobs) and not is_paid)
        del queue[:job_count], shard.answers[:answer_count]
        del shard.releases[: len(releases)], shard.asks[: len(asks)]
        self.placed_jobs += sum(job.is_placed for job in jobs)
        self.known_jobs += len(reply["known"])
        for position in reply["known"]:
            jobs[position].was_known = True
        for position in reply.get("hung", ()):
            # Its worker drops a local request only as a duplicate.
            jobs[position].filtered = True
        for (host, renew, future), row in zip(asks, reply.get("asked", ()), strict=True):
            if row[0]:
                permit = Permit.read(row[0], host, self.owner, now, doubt)
                permit.is_renewal = renew
                future.set_result(permit)
            else:
                future.set_result(Refusal(row[1] / 1000, row[2].decode()))
        for held, wait in reply.get("holds", ()):
            self.holder.on_hold(held.decode(), wait / 1000)
        if want:
            self._take_leases(shard, reply, want, now, doubt)
        elif jobs or releases or answer_count:
            shard.poll_at = 0
        return status

    async def _call(self, shard: Shard, **arguments: Any) -> ExchangeReply:
        assert self.run is not None
        shard.seq += 1
        # Redis pays for each field that it reads.
        arguments = {name: value for name, value in arguments.items() if value}
        arguments |= self._wire | {"reap": self.may_reap, "planned": self.is_planned}
        arguments |= {"owner": self.owner, "seq": shard.seq, "random": random.getrandbits(31)}
        arguments |= {"run": self.run.id, "generation": self.run.generation}
        if "releases" not in arguments and "want" not in arguments:
            del arguments["breaker"]
        if shard.seq == 1:
            arguments["limits"] = self._terms.limits()
        durable = "jobs" in arguments or "answers" in arguments
        return await self.crawl.redis.call_for(
            ExchangeReply, "exchange", [shard.keys.crawl], arguments, durable
        )

    def _take_leases(
        self, shard: Shard, reply: ExchangeReply, want: int, now: float, doubt: float
    ) -> None:
        leases = Lease.read_all(reply, self.owner, now, doubt)
        self.withheld_run = reply.get("withheld", self.withheld_run)
        shard.has_suspects = reply.get("suspects", False)
        if reply.get("drain"):
            self._draining_until = now + 3 * IDLE_POLL
        shard.plan_poll(now, reply.get("due", math.inf) / 1000, want, len(leases))
        if self.overflow is not None:
            self.overflow.note_leases(leases)
        if leases:
            self.holder.on_leased(leases)

    def _note_sent(self, jobs: list[NewJob]) -> None:
        self._sent_bytes += sum(map(job_bytes, jobs))
        if self.overflow is not None:
            self.overflow.note_sent(jobs)

    def _keep_refused(
        self, shard: Shard, queue: list[NewJob], jobs: list[NewJob], known: Collection[int]
    ) -> None:
        """Redis had no memory for ``jobs``, the first of ``queue``. It had the ``known`` ones."""
        if self.overflow is None:
            self.overflow = self._begin_overflow()
        for position in known:
            jobs[position].was_known = True
        self.known_jobs += len(known)
        self.placed_jobs += sum(jobs[position].is_placed for position in known)
        self._note_sent([jobs[position] for position in known])
        refused = [job for position, job in enumerate(jobs) if position not in known]
        self.overflow.note_refused(refused)
        if queue is shard.refused:
            queue[: len(jobs)] = refused
        else:
            del queue[: len(jobs)]
            shard.refused += refused

    def _begin_overflow(self) -> Overflow:
        logger.error(
            "Redis at %s is full. This worker keeps the new jobs, and goes on with the queued ones "
            "to make room. If the crawl stands still, raise maxmemory, or free memory with "
            "`fleet reset` or `fleet dead purge`.",
            self.crawl.redis.address,
        )
        overflow = Overflow((job for s in self._shards for job in s.jobs), len(self._shards))
        for shard in self._shards:
            for answer in shard.answers:
                overflow.hold(answer, None, shard.answers)
            shard.answers.clear()
        self.holder.on_full()
        return overflow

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
        if self.overflow is not None:
            self.overflow.forget_leases()
        self._begin()
