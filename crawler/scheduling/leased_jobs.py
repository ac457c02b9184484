"""The jobs that a worker has leased: waiting for the engine, or under way."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Collection
from time import monotonic
from typing import Unpack

from scrapy import Request
from scrapy.crawler import Crawler

from crawler.compat.engine import Engine
from crawler.compat.slots import drop_idle_slots
from crawler.config.table import FleetSettings
from crawler.frontier.client import LEASES_A_CALL, FrontierClient
from crawler.frontier.jobs import Attempt, Field, derive_id, pack_payload, unpack_payload
from crawler.frontier.leases import Lease, LeaseHolder, LeaseOutcome, Permit, Settlement
from crawler.scheduling.codec import CodecError, NeedsOtherCode, Payload
from crawler.scheduling.enqueuer import Enqueuer
from crawler.scheduling.family import LocalRequest
from crawler.scheduling.job import Job, dead_letter
from crawler.scheduling.parked_jobs import ParkedJobs, own_pool
from crawler.scheduling.permits import Permits
from crawler.scheduling.slowdown import Slowdown
from crawler.scheduling.spider_state import SpiderState

logger = logging.getLogger(__name__)

#: Work is leased ahead for about this long, at the pace of late.
AHEAD_SECONDS = 0.1
#: A job that the engine has not taken by then is better off with another worker.
LONGEST_WAIT = 1.5
_ENDS_WITH_RECORDS = {LeaseOutcome.DONE, LeaseOutcome.SKIP}


class LeasedJobs(LeaseHolder):
    """The jobs that this worker has leased and not yet settled."""

    def __init__(
        self, crawler: Crawler, engine: Engine, frontier: FrontierClient, enqueuer: Enqueuer
    ) -> None:
        self.permits = Permits(frontier, engine, self._hand_back_active)
        #: Every job that the engine has, settled or not.
        self.active: dict[Request, Job] = {}
        #: Why it takes no work now, if anything.
        self.stops: set[str] = set()
        #: Set when the last job is settled.
        self.emptied = asyncio.Event()
        #: Each is told of a job whose lease has ended: the outcome, "lost" included, and its label.
        self.observers: list[Callable[[Job, str, str], None]] = []
        #: Set if the crawl has a store. Gives what Redis logs of a job's visit, with its outcome.
        self.describe_visit: Callable[[Job, LeaseOutcome, Settlement], bytes | None] | None = None
        #: Settles a job that a run which is being ended early has no more use for.
        self.skip_left_over: Callable[[Job], None]
        values = FleetSettings(crawler.settings)
        assert crawler.spider is not None
        self.parked = ParkedJobs(frontier, values.FLEET_PARKED_TIMEOUT)
        self.spider_state = SpiderState(crawler.spider, frontier, values.FLEET_LOCAL_STATE)
        self._local = local = enqueuer.local
        local.take, local.room = self._take_local, self._room_for_local
        self._blank_filter = enqueuer.dupefilter.without_memory()
        self._crawler = crawler
        self._engine = engine
        self._stats = crawler.stats
        self._frontier = frontier
        self._enqueuer = enqueuer
        frontier.holder = self
        self._concurrency = crawler.settings.getint("CONCURRENT_REQUESTS") or 1000
        self.slowdown = Slowdown(self._concurrency)
        self._waiting: deque[Job] = deque()
        self._open: set[Job] = set()
        self._solo: Job | None = None
        self._suspect: Job | None = None
        self._taken, self._counted_at, self._ahead = 0, monotonic(), 0

    def want(self) -> int:
        if self.stops or self._is_under_way(self._solo) or not self._engine.takes_work:
            return 0
        if self._frontier.skips_as:
            return LEASES_A_CALL
        most = int(self.slowdown.limit)
        # The engine would start at once whatever is leased ahead of a lower limit than its own.
        ahead = self._ahead if most == self._concurrency else 0
        free = most + ahead - self._engine.downloads - len(self._waiting)
        # Slow pipelines or local requests must not let one worker gather the whole queue.
        room = max(8 * self._concurrency, 256) - len(self._open) - len(self._local.families)
        return 0 if self._local.is_crowded else max(min(free, room), 0)

    def _room_for_local(self) -> int:
        # A worker that only plans has nobody else to run the local requests of its start().
        if self.stops - {"role"} or not self._engine.takes_work:
            return 0
        return self._concurrency - self._local.running

    def has_jobs(self) -> bool:
        return bool(self._open or self._local.families)

    def has_local_requests(self) -> bool:
        return bool(self._local.families)

    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def has_suspect(self) -> bool:
        return self._is_under_way(self._suspect)

    def _is_under_way(self, job: Job | None) -> bool:
        """Redis has a parent's lease until its local requests end, and blames it for a crash."""
        return job is not None and (job in self._open or job.family in self._local.families)

    def has_jobs_in_reserve(self) -> bool:
        return len(self._waiting) > self._concurrency // 4

    def waiting_hosts(self) -> Collection[str]:
        return self.permits.waiting_hosts()

    def on_leased(self, leases: list[Lease]) -> None:
        for lease in leases:
            is_in_the_way = self._is_in_the_way(lease)
            if self._engine.is_closing or (is_in_the_way and not self._frontier.skips_as):
                self._end_lease(lease, lease.permit, LeaseOutcome.BACK)
                continue
            try:
                request, payload = self._enqueuer.codec.decode(
                    lease.job.payload, lease.job.priority
                )
            except CodecError as error:
                self._turn_away(lease, error)
            else:
                self._take(lease, request, payload)
        self._engine.wake()

    def _take_local(self, lease: Lease, local: LocalRequest) -> None:
        if local.request in self.active:  # An attempt that was cut short is still in the engine.
            local.request = local.request.copy()
        self._take(lease, local.for_attempt(), unpack_payload(lease.job.payload), local)
        self._engine.wake()

    def _take(
        self, lease: Lease, request: Request, payload: Payload, local: LocalRequest | None = None
    ) -> None:
        job = Job(
            id=lease.job.id,
            dupefilter=self._enqueuer.dupefilter,
            lease=lease,
            request=request,
            payload=payload,
            permit=lease.permit,
            since=monotonic(),
        )
        if local:
            job.local, job.family = local, local.family
            job.dupefilter = local.family.dupefilter or self._blank_filter
        elif Field.FAMILY in payload:
            job.id = lease.job.id = payload[Field.FAMILY][0]
            job.dupefilter = self._blank_filter
        elif lease.job.expiries or Field.HISTORY in payload or Field.CLAIMS_AS in payload:
            job.dupefilter = self._blank_filter
        self.permits.add(job)
        if self._frontier.skips_as:
            return self.skip_left_over(job)
        if Field.VALIDATORS in payload:
            request.headers.update(payload[Field.VALIDATORS])
            # Each visit's unfiltered requests are new ones.
            job.id = derive_id(job.id, b"%f" % lease.job.queued_at)
        if attempts := payload.get(Field.ATTEMPTS):
            # A spider that retries by itself counts here too, and its count must only rise.
            own = request.meta.get("retry_times")
            request.meta["retry_times"] = max(attempts, own if isinstance(own, int) else 0)
        if lease.solo:
            self._solo = job
        elif lease.suspect:
            self._suspect = job
        self.spider_state.before_job()
        self._open.add(job)
        self._waiting.append(job)

    def _is_in_the_way(self, lease: Lease) -> bool:
        """Whether it would blur whose fault a crash is. Shards give their jobs at the same time."""
        is_second_suspect = lease.suspect and self.has_suspect()
        is_not_alone = lease.solo and self.has_jobs()
        return self._is_under_way(self._solo) or is_not_alone or is_second_suspect

    def _turn_away(self, lease: Lease, error: CodecError) -> None:
        """For a job that this worker cannot read."""
        lack = error.lack if isinstance(error, NeedsOtherCode) else None
        is_ending = bool(self._frontier.skips_as)
        if lack and is_ending and (request := _bare_request(lease)):
            self._take(lease, request, lease.job.fields())
        elif lack and not is_ending and (pool := self.parked.pool_for(lease, lack)):
            self._end_lease(lease, lease.permit, LeaseOutcome.BACK, pool=pool)
        elif self._local.reports.replay(lease):
            self._end_lease(lease, lease.permit, LeaseOutcome.MOVED)
        else:
            self._bury_unreadable(lease, str(error))

    def _bury_unreadable(self, lease: Lease, detail: str) -> None:
        logger.error("%s It is now a dead letter.", detail, extra=dead_letter("bad_request"))
        details: Settlement = {"label": "bad_request", "pool": own_pool(lease.job.pool)}
        # Bytes that are no payload at all are kept as they are.
        if payload := lease.job.fields():
            now, worker = self._frontier.now(), self._frontier.worker
            attempt = Attempt(now, worker, "bad_request", None, detail)
            payload[Field.HISTORY] = [*payload.get(Field.HISTORY, ()), attempt]
            details["payload"] = pack_payload(payload)
        self._end_lease(lease, lease.permit, LeaseOutcome.DEAD, **details)

    def on_hold(self, host: str, seconds: float) -> None:
        self.permits.hold(host, seconds)

    def on_full(self) -> None:
        self._enqueuer.dupefilter.known.clear()

    def on_lost(self) -> None:
        for job in self._open:
            job.settled = True
            self.permits.take(job)
            for observe in self.observers:
                observe(job, "lost", "")
        self._local.on_lost([job for job in self._open if job.family])
        self._open.clear()
        self._waiting.clear()
        self._solo = None
        self._enqueuer.dupefilter.known.clear()

    def next_request(self) -> Request | None:
        while self._waiting:
            job = self._waiting.popleft()
            is_late = job.lease.permit and not self.permits.is_usable(job.permit)
            if is_late or self._frontier.skips_as:
                self.settle(job, LeaseOutcome.BACK)
                continue
            self.active[job.request] = job
            self._taken += 1
            self._frontier.wake()
            return job.request
        return None

    def _hand_back_active(self) -> None:
        for job in list(self.active.values()):
            self.settle(job, LeaseOutcome.BACK)

    def settle(self, job: Job, outcome: LeaseOutcome, **details: Unpack[Settlement]) -> None:
        if job.settled:
            return
        job.settled = True
        self._open.discard(job)
        self.spider_state.after_job()
        if job.local:
            outcome = self._local.amend(job, outcome, details)
        if outcome in _ENDS_WITH_RECORDS and job.items > job.dropped:
            details["records"] = job.items - job.dropped
        if self.describe_visit and (visit := self.describe_visit(job, outcome, details)):
            details["visit"] = visit
        if job.family:
            self.permits.give_back(job)
            self._stats.inc_value(f"fleet/jobs/{outcome}")
            self._local.settle(job, outcome, details)
        else:
            self._end_lease(job.lease, self.permits.take(job), outcome, **details)
        for observe in self.observers:
            observe(job, outcome, details.get("label", ""))
        if not self._open:
            self.emptied.set()

    def _end_lease(
        self,
        lease: Lease,
        unused: Permit | None,
        outcome: LeaseOutcome,
        **details: Unpack[Settlement],
    ) -> None:
        if unused:
            self._frontier.release(unused, unused=True)
        self._frontier.settle(lease, outcome, **details)
        self._stats.inc_value(f"fleet/jobs/{outcome}")

    def maintain(self, longest_lease: float) -> None:
        """Housekeeping, several times a second."""
        now = monotonic()
        pace = self._taken / max(now - self._counted_at, 0.05)
        ahead = pace * (AHEAD_SECONDS + min(self._frontier.round_trip, 1))
        self._ahead = int(min((self._ahead + ahead) / 2, self._concurrency))
        self._taken, self._counted_at = 0, now
        self.permits.forget_old_holds(now)
        self.slowdown.recover()
        drop_idle_slots(self._crawler)
        longest_wait = -1 if self._engine.is_closing else LONGEST_WAIT
        # From the back, because each goes to the front of its queue.
        for job in [job for job in reversed(self._waiting) if now - job.since > longest_wait]:
            self._waiting.remove(job)
            self.settle(job, LeaseOutcome.BACK)
        if self.stops or self._frontier.is_full or self._frontier.crawl.redis.away_since:
            for job in self.active.values():
                job.since = now
        for job in [job for job in self._open if now - job.since > longest_lease]:
            logger.error("%s outlasted FLEET_LEASE_MAX, so its lease expires.", job.request)
            self.settle(job, LeaseOutcome.EXPIRE)
            if job.task:
                job.task.cancel()
        if self._engine.is_closing and not self._open:
            self._local.hand_back()
        self.spider_state.look()
        self._count_links()

    def _count_links(self) -> None:
        enqueuer, frontier = self._enqueuer, self._frontier
        self._stats.inc_value("scheduler/enqueued", enqueuer.enqueued)
        self._stats.inc_value(
            "dupefilter/filtered", enqueuer.dupefilter.dropped + frontier.known_jobs
        )
        # These are in both of the above: they were on their way when Redis knew them.
        self._stats.inc_value("fleet/known_to_redis", frontier.known_jobs)
        enqueuer.enqueued = enqueuer.dupefilter.dropped = frontier.known_jobs = 0


def _bare_request(lease: Lease) -> Request | None:
    """A request with only the job's URL, which is enough to skip it. None if it has no URL."""
    try:
        return Request(lease.job.fields()[Field.URL])
    except (KeyError, TypeError, ValueError):
        return None
