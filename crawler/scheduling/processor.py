"""Takes a job from the end of its download to its settlement. Read it from top to bottom.

Every way out ends in ``LeasedJobs.settle``. What follows a failure is decided by ``policy``.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.python.failure import Failure

from crawler import signals
from crawler.compat.engine import Downloaded, Engine
from crawler.config.startup import startup_of
from crawler.errors import FleetError
from crawler.frontier import marks
from crawler.frontier.client import FrontierClient
from crawler.frontier.jobs import Field, NewJob, pack_payload, unpack_payload, with_attempt
from crawler.frontier.leases import LeaseOutcome, Settlement
from crawler.outcomes import JobFailed, Skip
from crawler.policy.failures import Action, Budget, FailureReason, Step, classify_status
from crawler.scheduling import redirects, revisits
from crawler.scheduling.classify import classify, deadline_of, describe
from crawler.scheduling.codec import CodecError, Payload, Unstorable
from crawler.scheduling.enqueuer import Enqueuer
from crawler.scheduling.job import HandBack, Job, current_source, dead_letter
from crawler.scheduling.leased_jobs import LeasedJobs
from crawler.scheduling.visits import Visit

logger = logging.getLogger(__name__)

_PROJECT_RETRY = FailureReason(
    "retried_by_project", "a middleware of the project asked for it again"
)


class Processor:
    """Runs a downloaded job's callback and pipelines, and settles its lease by how they went."""

    def __init__(
        self,
        crawler: Crawler,
        engine: Engine,
        frontier: FrontierClient,
        jobs: LeasedJobs,
        enqueuer: Enqueuer,
        stop: Callable[[FleetError], None],
    ) -> None:
        #: Whether its worker stays when the run's work is done.
        self.waits_for_work = False
        #: Returns once Redis knows that the run is being ended early.
        self.confirm_early_end: Callable[[], Awaitable[None]]
        jobs.skip_left_over = self._skip_left_over
        self._crawler = crawler
        self._stats = crawler.stats
        self._config = startup_of(crawler).config
        self._retries_downloads = startup_of(crawler).retries_downloads
        self._engine = engine
        self._frontier = frontier
        self._jobs = jobs
        self._enqueuer = enqueuer
        self._stop = stop
        extensions = crawler.extensions.middlewares
        self._tells_successes = any(getattr(one, "wants_successes", False) for one in extensions)

    def on_downloaded(self, request: Request, result: Downloaded) -> Coroutine[Any, Any, None]:
        return self._process(self._jobs.active[request], result)

    async def _process(self, job: Job, result: Downloaded) -> None:
        job.task = asyncio.current_task()
        current_source.set(job)
        self._jobs.permits.give_back(job)
        try:
            await self._dispatch(job, result)
        except asyncio.CancelledError:
            pass
        except Exception:
            logger.exception("Error while recording the failure of %s", job.request)
        finally:
            job.task = None
            del self._jobs.active[job.request]
            # Whatever cut it short, Redis runs it again, and buries it if that keeps happening.
            self._jobs.settle(job, LeaseOutcome.EXPIRE)

    async def _dispatch(self, job: Job, result: Downloaded) -> None:
        if job.settled:
            return
        try:
            if self._jobs.describe_visit:
                job.visit = Visit.begin(job.lease.job.id, job.request, job.payload, job.dupefilter)
            if isinstance(result, Request):
                await self._redirect(job, result)
            elif isinstance(result, Failure) and isinstance(result.value, HandBack):
                self._jobs.settle(job, LeaseOutcome.BACK, wait=int(result.value.wait * 1000))
            else:
                await self._deliver(job, result)
        except Exception as error:
            logger.exception("Error while completing %s", job.request)
            failure = FailureReason("callback_error", describe(error))
            await self._fail(job, self._next_step(job, failure))

    # A response, or the error of a download.

    async def _deliver(self, job: Job, result: Response | Failure) -> None:
        request, config = job.request, self._config
        response = result if isinstance(result, Response) else None
        seen = result if isinstance(result, Response) else result.value or Exception()
        if job.visit:
            job.visit.response = response
        if revisits.is_unchanged(job, response):
            self._stats.inc_value("fleet/unchanged")
            return self._done(job, response, {"tally": "unchanged"})
        now = self._frontier.now()
        failure = classify(request, seen, config.classifier, now, config.longest_pause)
        if job.visit and failure:
            job.visit.failure = failure.name
        step = self._next_step(job, failure, downloading=True) if failure else None
        if step and step.action is Action.PASS:
            step = None
        if step and step.action in {Action.RETRY, Action.WAIT, Action.STOP}:
            return await self._fail(job, step, response)
        if step and response is not None and not classify_status(response.status):
            # Its status would take it to the callback, but it is not the page.
            result = Failure(JobFailed(step.failure.name, step.failure.detail))
        await self._frontier.yield_to_heartbeat()
        await self._engine.scrape(result, request)
        if self._frontier.skips_as:
            await self.confirm_early_end()
        if job.reached_callback:
            step = None
        elif step is None and job.problem is None:
            job.skip = job.skip or _skip_for(seen)
        # A dead letter keeps its first cause, and a replay will run its errback again.
        is_dead = step is not None and step.action is Action.DEAD
        if job.problem and (not is_dead or job.problem.name == "store_down"):
            step = self._next_step(job, job.problem)
        elif step is None and job.invalid is not None:
            step = self._next_step(job, FailureReason("invalid_item", job.invalid))
        if step and step.action is not Action.PASS:
            return await self._fail(job, step, response)
        return await self._succeed(job, response)

    async def _succeed(self, job: Job, response: Response | None) -> None:
        if self._tells_successes:
            await self._announce(job, response, None)
        if job.skip:
            self._skip(job, FailureReason(job.skip.reason, job.skip.detail))
        elif job.items and job.dropped == job.items:
            self._skip(job, FailureReason("item_dropped"))
        else:
            self._done(job, response, {})

    # A middleware answered with a request: a redirect, or a retry of the project's own.

    async def _redirect(self, job: Job, request: Request) -> None:
        if refusal := redirects.veto(self._crawler, request):
            return self._skip(job, FailureReason("ignored", refusal))
        carried = redirects.carry_over(job, request)
        if job.visit:
            carried |= job.visit.redirect_to(job.dupefilter.request_id(request))
        is_itself = redirects.is_itself(job, request)
        wait = None
        if redirects.rose("retry_times", job, request):
            wait = self._config.rules.wait_before_retry(job.attempt, random.random())
        elif is_itself and not (
            request.dont_filter or redirects.rose("redirect_times", job, request)
        ):
            # Scrapy would drop it as a duplicate, so nothing else bounds it.
            step = self._next_step(job, _PROJECT_RETRY)
            if step.action is not Action.RETRY:
                return await self._fail(job, step)
            wait = step.wait
        if wait is not None:
            carried = self._with_attempt(carried, _PROJECT_RETRY)
        filtered = not (request.dont_filter or is_itself)
        try:
            new = self._enqueuer.job_for(request, job, filtered, carried)
        except Unstorable as why:
            self._enqueuer.keep(why, job, filtered, carried, wait or 0)
            return self._jobs.settle(job, LeaseOutcome.MOVED)
        except CodecError as error:
            step = Step(Action.DEAD, FailureReason("bad_request", str(error)))
            return await self._fail(job, step)
        if (
            new.filtered
            or job.local
            or (new.host, new.pool) != (job.lease.job.host, job.lease.job.pool)
        ):
            await self._move(job, new, request.url)
        elif wait is None:
            self._jobs.settle(job, LeaseOutcome.BACK, payload=new.payload)
        else:
            self._retry(job, _PROJECT_RETRY, new.payload, wait)

    async def _move(self, job: Job, new: NewJob, url: str) -> None:
        """The job goes on under another id, perhaps on another shard."""
        new.extras = (new.extras or {}) | {"front": "1"}
        self._frontier.enqueue(new)
        if new.filtered:
            flushed = self._frontier.flush()
            while not flushed.done() and not job.settled:
                await asyncio.wait([flushed], timeout=0.2)
        if new.was_known:
            self._skip(job, FailureReason("duplicate", f"redirects to {url}, which was seen"))
        else:
            self._jobs.settle(job, LeaseOutcome.MOVED)

    # A failed attempt.

    def _next_step(self, job: Job, failure: FailureReason, downloading: bool = False) -> Step:
        """Whether to retry: gathers the job's budget, and lets the rules decide."""
        meta, now = job.request.meta, self._frontier.now()
        retries = meta.get("max_retry_times")
        if not isinstance(retries, int):
            retries = self._config.retries
        if meta.get("dont_retry") or (downloading and not self._retries_downloads):
            retries = 0
        deadline = job.payload.get(Field.FIRST_FAILED_AT, now) + self._config.retry_for
        if "deadline_at" in meta and failure.name != "bad_request":
            try:
                deadline = deadline_of(job.request)
            except JobFailed as error:
                # It was set since the job began, and must not hide why the job failed.
                logger.warning("%s: %s. FLEET_RETRY_DEADLINE applies.", job.request, error.detail)
        budget = Budget(job.attempt, retries, deadline)
        return self._config.rules.next_step(failure, budget, now, random.random())

    async def _fail(self, job: Job, step: Step, response: Response | None = None) -> None:
        if job.settled:
            return
        action, failure = step.action, step.failure
        self._stats.inc_value(f"fleet/failures/{failure.name}")
        if action in {Action.WAIT, Action.STOP}:
            self._jobs.settle(job, LeaseOutcome.BACK, wait=1000)
            if action is Action.STOP:
                why = f"Stopped, as FLEET_FAILURES asks for {failure.name}: {job.request.url}"
                self._stop(FleetError(f"{why} ({failure.detail}). The job is queued again."))
            return
        is_skip = action is Action.SKIP
        evidence = "" if is_skip else await self._announce(job, response, failure.name)
        if is_skip or action is Action.QUARANTINE:
            self._skip(job, failure, evidence)
            return
        # The stored request, not the one that middlewares have added cookies and passwords to.
        stored = unpack_payload(job.lease.job.payload)
        payload = pack_payload(self._with_attempt(stored, failure, evidence))
        if action is Action.RETRY:
            logger.debug("Retrying %s in %.1f s: %s", job.request, step.wait, failure.detail)
            self._stats.inc_value("retry/count")
            self._retry(job, failure, payload, step.wait)
        else:
            self._bury(job, failure, payload)

    def _with_attempt(self, payload: Payload, why: FailureReason, evidence: str = "") -> Payload:
        return with_attempt(payload, why, self._frontier.now(), self._frontier.worker, evidence)

    async def _announce(self, job: Job, response: Response | None, failure: str | None) -> str:
        """Returns the name of the evidence that a receiver kept, if one did."""
        notes: dict[str, str] = {}
        await self._crawler.signals.send_catch_log_async(
            signals.job_concluding,
            request=job.request,
            response=response,
            failure=failure,
            notes=notes,
        )
        return notes.get("evidence", "")

    # The settlements.

    def _done(self, job: Job, response: Response | None, details: Settlement) -> None:
        run = None if self.waits_for_work else self._frontier.run
        details |= revisits.next_visit(job, response, self._config.revisit_after, run)
        self._jobs.settle(job, LeaseOutcome.DONE, **details)

    def _skip(self, job: Job, why: FailureReason, evidence: str = "") -> None:
        urls = {one: job.payload[one] for one in (Field.URL, Field.ORIGIN) if one in job.payload}
        history = self._with_attempt(job.payload, why, evidence)[Field.HISTORY]
        details: Settlement = {
            "label": str(why.name),
            "payload": pack_payload(urls | {Field.HISTORY: history}),
            "marks": [marks.skipped(url, str(why.name)) for url in urls.values()],
        }
        if why.name == "robots" and Field.FROM_START in job.payload:
            details["tally"] = "starts_refused"
        self._stats.inc_value(f"fleet/skipped/{why.name}")
        self._jobs.settle(job, LeaseOutcome.SKIP, **details)

    def _skip_left_over(self, job: Job) -> None:
        self._skip(job, FailureReason(self._frontier.skips_as, "the run was ended before its turn"))

    def _retry(self, job: Job, why: FailureReason, payload: bytes, wait: float) -> None:
        self._jobs.settle(
            job, LeaseOutcome.RETRY, label=str(why.name), payload=payload, wait=int(wait * 1000)
        )

    def _bury(self, job: Job, why: FailureReason, payload: bytes) -> None:
        name, url = str(why.name), job.request.url
        logger.warning("Dead letter (%s): %s: %s", name, url, why.detail, extra=dead_letter(name))
        self._jobs.settle(job, LeaseOutcome.DEAD, label=name, payload=payload)


def _skip_for(seen: Response | BaseException) -> Skip:
    """Why a job that did not fail never reached its callback."""
    if isinstance(seen, Skip):
        return seen
    return Skip("ignored", f"HTTP {seen.status}" if isinstance(seen, Response) else str(seen)[:500])
