"""Runs the requests that cannot be stored on the worker that made them.

Each attempt is a ``Job`` with a lease that Redis never gave, so it meets the same middlewares,
retries and counters as any other. The parent's own lease is settled last: after a kill the parent
runs again, and makes its local requests again.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from scrapy import Request
from scrapy.crawler import Crawler

from crawler.config.table import FleetSettings
from crawler.events import wait_until_set
from crawler.frontier.client import FrontierClient
from crawler.frontier.jobs import Field, NewJob, unpack_payload
from crawler.frontier.leases import Lease, LeaseOutcome, Permit, Settlement
from crawler.policy.failures import FailureReason
from crawler.scheduling.codec import Unstorable
from crawler.scheduling.family import Family, LocalRequest, claim
from crawler.scheduling.job import Job, Source, current_source
from crawler.scheduling.local_queue import BUSY_POLL, LocalQueue
from crawler.scheduling.local_reports import LocalReports, log_dead

logger = logging.getLogger(__name__)

_RUNS_AGAIN = {LeaseOutcome.RETRY, LeaseOutcome.BACK, LeaseOutcome.EXPIRE}
#: Bounds the log of a spider whose meta keys never repeat.
_MOST_WARNINGS = 20


class LocalJobs:
    """This worker's local requests, from being yielded to the settlement of their parents."""

    def __init__(self, crawler: Crawler, frontier: FrontierClient) -> None:
        self.reports = LocalReports(frontier)
        #: Oldest first.
        self.families: dict[Family, None] = {}
        #: The jobs, local or not, that have yielded a local request.
        self.parents: WeakSet[Source] = WeakSet()
        #: Set by ``LeasedJobs``: begins an attempt, and says how many it would take now.
        self.take: Callable[[Lease, LocalRequest], None]
        self.room: Callable[[], int]
        settings = FleetSettings(crawler.settings)
        self._most, self._deepest = settings.FLEET_LOCAL_REQUESTS, settings.FLEET_LOCAL_DEPTH
        self._stats = crawler.stats
        self._frontier = frontier
        self._queue = LocalQueue(frontier, self._begin_attempt)
        self._unclaimed: list[tuple[LocalRequest, NewJob]] = []
        self._unfinished = self.running = 0
        self._kept: WeakSet[Request] = WeakSet()
        #: The unfinished requests that nothing would make again.
        self._orphans: set[LocalRequest] = set()
        self._warned: set[str] = set()
        self._woken = asyncio.Event()

    @property
    def is_crowded(self) -> bool:
        """The worker should take no new work, which leaves room for what its families yield."""
        return self._unfinished * 10 > self._most

    # From being yielded to the queue.

    def warn(self, why: Unstorable) -> None:
        self._stats.inc_value("scheduler/unserializable")
        self._stats.inc_value("scheduler/enqueued/memory")
        if why.part not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(why.part)
            logger.warning(
                "Unable to serialize request <%s %s>: %s holds %s. Such requests run on the worker "
                "that made them, and start over from their parent if it stops. To share them, use "
                "plain data and methods of the spider.",
                *(why.request.method, why.request.url, why.part, why.what),
            )

    def keep(self, request: Request, job: NewJob, source: Source | None, wait: float = 0) -> bool:
        """False if it is known to be a duplicate, or is beyond a limit."""
        # What a pipeline or a signal's handler gives to the engine belongs to the job under way.
        if not (source and (isinstance(source, Job) or source.family)):
            running = current_source.get()
            source = running if isinstance(running, Job) and not running.settled else None
        if isinstance(source, Job) and source.settled:
            return False
        family = self._family_of(source)
        if family.is_abandoned:
            return False
        if job.filtered and job.id in family.seen:
            self._stats.inc_value("dupefilter/filtered")
            return False
        # The engine tells downloads apart by their request.
        request = request.copy() if request in self._kept else request
        depth = source.local.depth + 1 if isinstance(source, Job) and source.local else 1
        local = LocalRequest(request, job, family, depth, self._frontier.now())
        if not self._has_room_for(local):
            return False
        self._kept.add(request)
        if source:
            self.parents.add(source)
        if job.filtered:
            family.seen.add(job.id)
        if family.is_orphan:
            self._orphans.add(local)
        self.families[family] = None
        family.unfinished += 1
        self._unfinished += 1
        if wait:
            self._queue_after(wait, local)
        else:
            self._unclaimed.append((local, claim(job, family.origin)))
            self._woken.set()
        return True

    def _family_of(self, source: Source | None) -> Family:
        run = self._frontier.run.id if self._frontier.run else 0
        if source is None:
            return Family((os.urandom(8), run), is_orphan=True)
        if source.family is None:
            assert isinstance(source, Job)
            origin = source.payload.get(Field.CLAIMS_AS) or source.payload.get(Field.FAMILY)
            first_id, first_run = origin or (source.lease.job.id, run)
            source.family = Family((first_id, first_run), source.lease, source.dupefilter)
        return source.family

    def _has_room_for(self, local: LocalRequest) -> bool:
        family = local.family
        # The youngest parents wait in Redis again. The oldest never does, so it gets to its end.
        while self._unfinished >= self._most and not family.is_abandoned:
            parents = [one for one in self.families if one.lease]
            may_repeat = (one for one in reversed(parents[1:]) if one.is_get)
            if (youngest := next(may_repeat, None)) is None:
                break
            self.abandon(youngest, wait=1000)
        if family.is_abandoned:
            return False
        if local.depth > self._deepest:
            limit = f"it ends a chain of more than FLEET_LOCAL_DEPTH ({self._deepest:,})"
        elif self._unfinished >= self._most:
            limit = f"the worker holds FLEET_LOCAL_REQUESTS ({self._most:,})"
        else:
            return True
        # One letter is enough, since its replay runs the whole family again.
        if not family.has_overflowed:
            family.has_overflowed = True
            advice = "Raise that, or use plain data and methods of the spider, and replay it"
            detail = f"{limit} requests that cannot be stored. {advice}. Others may be left out too"
            self.reports.bury(local, FailureReason("bad_request", detail))
        return False

    async def work(self) -> None:
        while True:
            self._woken.clear()
            if batch := self._unclaimed:
                self._unclaimed = []
                for _, claimed in batch:
                    self._frontier.enqueue(claimed)
                self._frontier.flush().add_done_callback(partial(self._admit, batch))
            if self._queue and self._frontier.skips_as:
                for local in self._queue.remove(lambda _: True):
                    self._begin_attempt(local, None)
            room = self.room() if self._queue else 0
            if room <= 0 or not await self._queue.start_some(room):
                await wait_until_set(self._woken, BUSY_POLL / 2 if self._queue else None)

    def _admit(self, batch: list[tuple[LocalRequest, NewJob]], _: object) -> None:
        for local, claimed in batch:
            if claimed.was_known and claimed.filtered:
                self._finish(local)
            else:
                self._enter_queue(local)

    def _queue_after(self, wait: float, local: LocalRequest) -> None:
        asyncio.get_running_loop().call_later(wait, self._enter_queue, local)

    def _enter_queue(self, local: LocalRequest) -> None:
        if not local.family.is_abandoned:
            self._queue.push(local)
            self._woken.set()

    # An attempt.

    def _begin_attempt(self, local: LocalRequest, permit: Permit | None) -> None:
        self.running += 1
        self.take(self.reports.lease(local, permit), local)

    def amend(self, job: Job, outcome: LeaseOutcome, details: Settlement) -> LeaseOutcome:
        """A callback may have used up what its request holds, so it never gets it twice."""
        is_spent = outcome is LeaseOutcome.RETRY and _has_run(job)
        if job.local is None or not (is_spent or outcome is LeaseOutcome.EXPIRE):
            return outcome
        label = details.setdefault("label", "lease_expired")
        log_dead(label, job.request, job.problem.detail if job.problem else "it was cut short")
        return LeaseOutcome.DEAD

    def settle(self, job: Job, outcome: LeaseOutcome, details: Settlement) -> None:
        """Takes the outcome of a local job, or of a parent."""
        family, local = job.family, job.local
        assert family is not None
        if local is None:
            family.answer = outcome, details
            if outcome in _RUNS_AGAIN or family.is_abandoned:
                self.abandon(family)
            elif not family.unfinished:
                self._end(family)
            return
        self.running -= 1
        self._queue.note_free_permit(local.job.host)
        self._woken.set()
        if family.is_abandoned:
            return
        if outcome not in _RUNS_AGAIN:
            self.reports.report(local, job.lease, outcome, details)
            self._finish(local)
        elif _has_run(job) and not family.is_orphan:
            self.abandon(family, details.get("wait", 0))
        else:
            local.job.payload = details.get("payload", job.lease.job.payload)
            self._queue_after(max(details.get("wait", 0) / 1000, BUSY_POLL), local)

    # The end of a family.

    def _finish(self, local: LocalRequest) -> None:
        family = local.family
        self._orphans.discard(local)
        if not family.is_abandoned:
            family.unfinished -= 1
            self._unfinished -= 1
            if not family.unfinished and (family.answer or family.is_orphan):
                self._end(family)

    def abandon(self, family: Family, wait: int = 0) -> None:
        """Forget its requests, and have its parent run again."""
        family.is_abandoned = True
        self._unfinished -= family.unfinished
        if family.unfinished:
            family.unfinished = 0
            self._queue.remove(lambda local: local.family is family)
        if family.lease and family.answer:
            outcome, details = family.answer
            if outcome not in _RUNS_AGAIN:
                outcome, details = LeaseOutcome.BACK, {"wait": wait}
            if outcome is not LeaseOutcome.EXPIRE:
                payload = details.get("payload", family.lease.job.payload)
                details["payload"] = family.with_origin(unpack_payload(payload))
            family.answer = outcome, details
        self._end(family)

    def _end(self, family: Family) -> None:
        self.families.pop(family, None)
        family.ended.set()
        if family.lease and family.answer:
            (outcome, details), family.answer = family.answer, None
            if revisit := details.get("revisit"):
                # Only its callback can make its local requests again, and a 304 would not call it.
                payload = unpack_payload(revisit[2])
                payload[Field.VALIDATORS] = {}
                details["revisit"] = (*revisit[:2], family.with_origin(payload), *revisit[3:])
            self._frontier.settle(family.lease, outcome, **details)

    def family_for_start(self) -> Family:
        return Family((b"start", self._frontier.run.id if self._frontier.run else 0))

    async def pace(self, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Holds ``start()`` while the worker is crowded. No local request waits for that."""
        async for one in output:
            yield one
            while self.is_crowded:
                await asyncio.sleep(BUSY_POLL)

    async def wait_for(self, family: Family) -> bool:
        """For ``start()``, once it has yielded everything. False if it must run again."""
        family.answer = LeaseOutcome.DONE, {}
        if family.unfinished:
            await family.ended.wait()
        self._end(family)
        return not family.is_abandoned

    def on_lost(self, attempts: list[Job]) -> None:
        """Redis has voided the leases, and with them the ``attempts`` that were under way."""
        for family in [one for one in self.families if not one.is_orphan]:
            self.abandon(family)
        for job in attempts:
            self.settle(job, LeaseOutcome.BACK, {})

    def hand_back(self) -> None:
        """The worker is leaving, and no attempt is under way."""
        for family in [one for one in self.families if one.lease]:
            self.abandon(family)
        why = FailureReason(
            "bad_request", "it cannot be stored, has no parent, and its worker left"
        )
        for local in list(self._orphans):
            self.reports.bury(local, why)
            self.abandon(local.family)
        self._orphans.clear()


def _has_run(job: Job) -> bool:
    """Whether the spider's callback or errback has had its request."""
    return job.reached_spider or job.reached_callback or job.problem is not None
