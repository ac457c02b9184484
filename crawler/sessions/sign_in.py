"""Signs in again, once for the fleet, when a site ends its session."""

import logging
from collections.abc import Coroutine
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cachetools import LRUCache
from scrapy import Request, signals

from crawler.frontier.jobs import Field, derive_id
from crawler.outcomes import JobFailed
from crawler.policy.failures import FailureReason
from crawler.policy.pages import is_sign_in_path
from crawler.scheduling.job import SIGN_IN_STEP, HandBack, Job, Source, StartOver, current_source
from crawler.scheduling.redirects import is_sent_to_sign_in
from crawler.scheduling.worker import Worker
from crawler.sessions.jar import site_of
from crawler.sessions.named import Sessions
from crawler.sessions.restart import passed_on, requests_to_start_again

logger = logging.getLogger(__name__)

MOST_STEPS = 8
#: How many sign-ins one job may cause.
MOST_A_JOB = 3
#: How long a job waits in Redis before it looks again.
_WAIT = 0.5
_ENDINGS = {"done", "skip", "dead"}


class State(NamedTuple):
    """What ``lua/sign_in.lua`` answers."""

    round: int
    #: The id of the job that began the sign-in that is under way, if one is.
    by: bytes | None
    is_given_up: bool


class SignIns:
    """The sign-ins of a spider that has ``session_lost``: one at a time for a session and a site.

    The first job that meets a sign-in page queues what that method gives. Those requests, and the
    forms that they send, are the sign-in's steps. Other jobs wait until the last step has ended.
    """

    def __init__(self, worker: Worker, sessions: Sessions, ttl: float) -> None:
        self._worker = worker
        self._sessions = sessions
        # A step whose worker is killed runs again well within this.
        patience = 4 * worker.config.terms.lease_seconds
        self._terms = {"ttl": int(ttl * 1000), "patience": int(patience * 1000)}
        #: By identity, the last round whose cookies this worker has, and the last that it saw work.
        self._caught_up: LRUCache[str, int] = LRUCache(10_000)
        self._worked: LRUCache[str, int] = LRUCache(10_000)
        #: The steps in hand that have yielded another.
        self._continued: set[Job] = set()
        worker.crawler.signals.connect(self._request_scheduled, signals.request_scheduled)

    async def admit(self, job: Job) -> None:
        """Before a download. Raises HandBack while the job must wait for a sign-in."""
        if step := job.request.meta.get(SIGN_IN_STEP):
            # With anything here, no link that it yields is dropped before it is looked at.
            job.inherited = (job.inherited or {}) | {SIGN_IN_STEP: None}
            await self._call("go_on", *step[:2])
            return
        identity = self._identity(job)
        state = await self._call("look", identity, 0)
        if state.by == job.lease.job.id:
            # Its worker was killed before the first step was in Redis.
            await self._queue_first_steps(job, identity, state.round)
            raise StartOver(_WAIT)
        if state.by:
            raise HandBack(_WAIT)
        was_sent_in = job.payload.setdefault(Field.SIGN_IN_ROUND, state.round)
        if was_sent_in < state.round and is_sent_to_sign_in(job.request):
            # That page would now send it to the account's front page.
            raise StartOver
        if self._caught_up.get(identity, 0) != state.round:
            await self._sessions.common.refresh()
            self._caught_up[identity] = state.round

    async def is_outdated(self, request: Request) -> bool:
        """Whether a sign-in has begun since it was sent, which its answer's cookies would undo."""
        job = self._worker.jobs.active.get(request)
        if job is None or request.meta.get(SIGN_IN_STEP):
            return False
        state = await self._call("look", self._identity(job), 0)
        return bool(state.round > job.payload.get(Field.SIGN_IN_ROUND, state.round))

    async def sign_in(self, job: Job) -> FailureReason | None:
        """For a job that met a sign-in page. None if it is to start over, or else why not."""
        if job.request.meta.get(SIGN_IN_STEP):
            return FailureReason("login_page", "signing in again led to a sign-in page")
        identity, caused = self._identity(job), job.payload.setdefault(Field.SIGN_INS, 0)
        state = await self._call(
            "begin",
            identity,
            job.payload.get(Field.SIGN_IN_ROUND, 0),
            job=job.lease.job.id,
            may_begin=caused < MOST_A_JOB,
            replayed_at=job.payload.get(Field.REPLAYED_AT, 0) * 1000,
        )
        if state.is_given_up:
            return FailureReason("login_page", "signing in again with session_lost() did not help")
        if state.by == job.lease.job.id:
            try:
                await self._queue_first_steps(job, identity, state.round)
            except JobFailed as error:
                return FailureReason(error.failure, error.detail)
        return None

    async def _queue_first_steps(self, job: Job, identity: str, number: int) -> None:
        url = job.payload.get(Field.ORIGIN, job.request.url)
        logger.info("%s led to a sign-in page, so session_lost() signs in again.", url)
        self._worker.crawler.stats.inc_value("fleet/sign_ins")
        job.payload[Field.SIGN_INS] = job.payload.get(Field.SIGN_INS, 0) + 1
        # The same for whoever does this, so that a repeat queues nothing twice.
        source_id = derive_id(identity.encode(), b"%d" % number)
        source = Source(id=source_id, dupefilter=job.dupefilter, inherited=passed_on(job))
        try:
            why = "the site ended its session"
            for request in await requests_to_start_again(self._worker.spider, job, why):
                meta = request.meta | {SIGN_IN_STEP: [identity, number, 1]}
                step = request.replace(meta=meta, dont_filter=True)
                self._worker.enqueuer.schedule(step, source)
            if source.problem:
                raise JobFailed(source.problem.name, source.problem.detail)
        except JobFailed:
            await self._call("finish", identity, number)
            raise

    def _request_scheduled(self, request: Request) -> None:
        """Makes the next step of a request that a step's callback yields, if it is one."""
        job = current_source.get()
        if not isinstance(job, Job) or not (step := job.request.meta.get(SIGN_IN_STEP)):
            return
        if not job.reached_spider:
            return  # A redirect, which has its job's meta.
        is_step = request.method != "GET" or is_sign_in_path(urlsplit(request.url).path)
        if is_step and step[2] < MOST_STEPS:
            # It is the same request as when the spider first signed in.
            request.meta[SIGN_IN_STEP], request.dont_filter = [*step[:2], step[2] + 1], True
            self._continued.add(job)
        else:
            request.meta[SIGN_IN_STEP] = None

    def job_ended(self, job: Job, outcome: str) -> Coroutine[Any, Any, State] | None:
        """A call to run, if the end of the job's lease is news for the fleet."""
        if step := job.request.meta.get(SIGN_IN_STEP):
            is_last = outcome in _ENDINGS and job not in self._continued
            self._continued.discard(job)
            return self._call("finish", *step[:2]) if is_last else None
        if outcome == "done" and Field.SIGN_INS in job.payload:
            identity, number = self._identity(job), job.payload.get(Field.SIGN_IN_ROUND, 0)
            if self._worked.get(identity) != number:
                self._worked[identity] = number
                return self._call("worked", identity, number)
        return None

    def _identity(self, job: Job) -> str:
        host = urlsplit(job.payload.get(Field.ORIGIN, job.request.url)).hostname or ""
        name = self._sessions.name_of(job.request) or ""
        return f"{self._worker.membership.run.id}:{site_of(host)}:{name}"

    async def _call(self, act: str, identity: str, number: int, **more: Any) -> State:
        worker = self._worker
        key = worker.crawl.shard_of(identity)[f"sign_in:{identity}"]
        arguments = self._terms | more | {"act": act, "round": number}
        reply = await worker.unless_stopping(worker.redis.call("sign_in", [key], arguments))
        return State(reply[b"round"], reply.get(b"by"), bool(reply.get(b"given_up")))
