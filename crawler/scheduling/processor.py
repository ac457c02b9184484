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
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from twisted.python.failure import Failure

from crawler import signals
from crawler.compat.engine import Downloaded, Engine
from crawler.config.startup import startup_of
from crawler.config.table import FleetSettings
from crawler.errors import FleetError
from crawler.frontier import marks, origins
from crawler.frontier.client import FrontierClient
from crawler.frontier.jobs import Field, NewJob, member, pack_payload, unpack_payload, with_attempt
from crawler.frontier.leases import LeaseOutcome, Settlement
from crawler.outcomes import JobFailed, Skip
from crawler.policy.budget import OVER_BUDGET
from crawler.policy.failures import (
    Action,
    Budget,
    FailureReason,
    Step,
    classify_status,
    unless_harmful,
)
from crawler.scheduling import lineage, redirects, revisits
from crawler.scheduling.classify import classify, deadline_of, describe
from crawler.scheduling.codec import CodecError, Payload, Unstorable
from crawler.scheduling.enqueuer import Enqueuer
from crawler.scheduling.garbage import FailureGarbage
from crawler.scheduling.job import (
    SIGN_IN_STEP,
    HandBack,
    Job,
    StartOver,
    current_source,
    dead_letter,
)
from crawler.scheduling.leased_jobs import LeasedJobs
from crawler.scheduling.unstored_items import UnstoredItems
from crawler.scheduling.visits import Visit

logger = logging.getLogger(__name__)

_PROJECT_RETRY = FailureReason(
    "retried_by_project", "a middleware of the project asked for it again"
)
_ITEM_LOST = FailureReason(
    "pipeline_error",
    "a pipeline failed or was cut short, and on the retry another dropped the item, as a filter "
    "of duplicates does. Replay it once that has forgotten the item",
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
        #: Set if the spider can sign in again. Gives None if the job is to start over, or why not.
        self.sign_in: Callable[[Job], Awaitable[FailureReason | None]] | None = None
        #: Returns once Redis knows that the run is being ended early.
        self.confirm_early_end: Callable[[], Awaitable[None]]
        jobs.skip_left_over = self._skip_left_over
        #: Is shown each job that is done, by its host and response.
        self.on_page: Callable[[str, Response], None] = lambda host, response: None
        self._crawler = crawler
        self._stats = crawler.stats
        self._config = startup_of(crawler).config
        self._retries_downloads = startup_of(crawler).retries_downloads
        self._wants_sign_in_pages = (
            FleetSettings(crawler.settings).FLEET_FAILURES.get("login_page") == Action.PASS
        )
        self._engine = engine
        self._frontier = frontier
        self._jobs = jobs
        self._enqueuer = enqueuer
        self._stop = stop
        self._unstored = UnstoredItems()
        self._garbage = FailureGarbage()
        extensions = crawler.extensions.middlewares
        self._tells_successes = any(getattr(one, "wants_successes", False) for one in extensions)

    def on_downloaded(self, request: Request, result: Downloaded) -> Coroutine[Any, Any, None]:
        return self._process(self._jobs.active[request], result)

    async def _process(self, job: Job, result: Downloaded) -> None:
        job.task = asyncio.current_task()
        current_source.set(job)
        self._jobs.permits.give_back(job)
        if isinstance(result, Failure):
            self._garbage.note_failure()
        try:
            await self._dispatch(job, result)
        except asyncio.CancelledError:
            self._unstored.note(job)
        except Exception:
            logger.exception("Error while recording the failure of %s", job.request)
        finally:
            job.task = None
            if job.pipeline_raised:
                self._unstored.note(job)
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
                self._hand_back(job, result.value)
            else:
                await self._deliver(job, result)
        except HandBack as error:
            self._hand_back(job, error)
        except Exception as error:
            logger.exception("Error while completing %s", job.request)
            failure = FailureReason("callback_error", describe(error))
            await self._fail(job, self._next_step(job, failure))

    def _hand_back(self, job: Job, why: HandBack) -> None:
        was_redirected = Field.ORIGIN in job.payload
        if isinstance(why, StartOver) and not job.local:
            self._move(job, redirects.from_the_start(job), holds_for_all=not was_redirected)
        else:
            # Only its parent can make a local request's first form again, and this has it run.
            job.reached_spider |= isinstance(why, StartOver) and was_redirected
            self._jobs.settle(job, LeaseOutcome.BACK, wait=int(why.wait * 1000))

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
        if _is_signed_out(job, seen, failure):
            step = await self._on_sign_in_page(job, step)
        if step and step.action is Action.PASS:
            step = None
        if step and step.action in {Action.RETRY, Action.WAIT, Action.STOP}:
            return await self._fail(job, step, response)
        if step and response is not None and not classify_status(response.status):
            # Its status would take it to the callback, but it is not the page.
            result = Failure(JobFailed(step.failure.name, step.failure.detail))
        elif isinstance(seen, JobFailed) and seen.__cause__:
            # The errback gets the error that Scrapy would have given it.
            result = Failure(seen.__cause__)
        await self._frontier.yield_to_heartbeat()
        job.reached_spider = True
        await self._engine.scrape(result, request)
        if self._frontier.skips_as:
            await self.confirm_early_end()
        await self._conclude(job, seen, failure, step)

    async def _conclude(
        self,
        job: Job,
        seen: Response | BaseException,
        failure: FailureReason | None,
        step: Step | None,
    ) -> None:
        """The spider and the pipelines have had it. ``step`` is what its download called for."""
        response = seen if isinstance(seen, Response) else None
        is_sign_in_page = failure is not None and failure.name == "login_page"
        if job.reached_callback:
            step = None
            # The spider was not looking for a sign-in page, if it took nothing from one.
            is_in_vain = not (job.items or job.requests or job.skip or self._wants_sign_in_pages)
            if is_sign_in_page and is_in_vain and Field.ORIGIN in job.payload:
                job.problem = job.problem or failure
        elif step is None and job.problem is None:
            job.skip = job.skip or _skip_for(seen)
        # A dead letter keeps its first cause, and a replay will run its errback again.
        is_dead = step is not None and step.action is Action.DEAD
        if job.problem and (not is_dead or job.problem.name == "store_down"):
            step = self._next_step(job, job.problem)
            if job.problem.name == "login_page":
                step = await self._on_sign_in_page(job, step)
        elif (
            step is None
            and job.dropped
            and await self._unstored.were_dropped(job, self._jobs.active.values())
        ):
            step = Step(Action.DEAD, _ITEM_LOST)
        elif step is None and job.invalid is not None:
            step = self._next_step(job, FailureReason("invalid_item", job.invalid))
        if step and step.action is not Action.PASS:
            return await self._fail(job, step, response)
        # Whoever is redirected to a sign-in page wanted another, and is no duplicate of this job.
        if not self._wants_sign_in_pages:
            job.is_unshared = is_sign_in_page or redirects.is_sign_in_page(response)
        return await self._succeed(job, response)

    async def _succeed(self, job: Job, response: Response | None) -> None:
        if not job.settled:
            self._unstored.forget(job)
        if self._tells_successes:
            await self._announce(job, response, None)
        if job.skip:
            self._skip(job, FailureReason(job.skip.reason, job.skip.detail))
        elif job.items and job.dropped == job.items:
            self._skip(job, FailureReason("item_dropped"))
        else:
            self._done(job, response, {})
            if response is not None:
                self.on_page(job.lease.job.host, response)

    async def _on_sign_in_page(self, job: Job, step: Step | None) -> Step | None:
        """What follows for a job that is asked to sign in. Raises StartOver if the spider does."""
        if self._wants_sign_in_pages:
            return step
        if job.request.meta.get(SIGN_IN_STEP) and not job.reached_spider and step:
            return Step(Action.PASS, step.failure)  # That is the page which it came for.
        is_passed = step is not None and step.action is Action.PASS
        # The spider's first sign-in may begin with a page that asks for one.
        may_begin = Field.FROM_START in job.payload or "_fleet_restart" in job.request.meta
        is_spiders = not (job.reached_spider or redirects.is_follower(job))
        if is_spiders and (not self.sign_in or (is_passed and may_begin)):
            return step
        if self.sign_in:
            if not (refusal := await self.sign_in(job)):
                raise StartOver
            step = self._next_step(job, refusal)
        is_passed = step is not None and step.action is Action.PASS
        return Step(Action.DEAD, step.failure) if step and is_passed else step

    # A middleware answered with a request: a redirect, or a retry of the project's own.

    async def _redirect(self, job: Job, request: Request) -> None:
        if refusal := redirects.veto(self._crawler, request):
            is_signed_out = self.sign_in and redirects.is_sent_to_sign_in(request)
            if is_signed_out and (step := await self._on_sign_in_page(job, None)):
                return await self._fail(job, step)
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
        run = self._run_id
        try:
            new = self._enqueuer.job_for(request, job, filtered, carried)
        except Unstorable as why:
            follower = redirects.as_local_follower(job, request, carried, run) if filtered else None
            host = job.lease.job.host or "1"
            self._enqueuer.keep(why, job, filtered, carried, wait or 0, follower, host)
            return self._jobs.settle(job, LeaseOutcome.MOVED)
        except CodecError as error:
            step = Step(Action.DEAD, FailureReason("bad_request", str(error)))
            return await self._fail(job, step)
        if new.filtered:
            follower = redirects.as_follower(job, new.id, run)
            if self._config.persist:
                follower["unseen"] = _first_member(job)
            new.extras = (new.extras or {}) | {"follower": follower}
        # Back at a URL of its own, it no longer stands for the one whose id it has.
        is_back = redirects.is_elsewhere(job, request) and wait is None and not request.dont_filter
        is_requeued = (new.host, new.pool) != (job.lease.job.host, job.lease.job.pool)
        if new.filtered or job.local or is_back or is_requeued:
            return self._move(job, new, redirects.holds_for_all(job, request))
        payload = lineage.with_fields(new.payload, lineage.claims_of(job, run))
        if wait is None:
            return self._jobs.settle(job, LeaseOutcome.BACK, payload=payload)
        return self._retry(job, _PROJECT_RETRY, payload, wait)

    @property
    def _run_id(self) -> int:
        return self._frontier.run.id if self._frontier.run else 0

    def _move(self, job: Job, new: NewJob, holds_for_all: bool) -> None:
        """The job goes on under another id, perhaps on another shard.

        If a job has that id already, Redis makes this one share its fate.
        """
        if job.settled:
            return
        new.extras = (new.extras or {}) | {"front": job.lease.job.host or "1"}
        new.payload = lineage.with_fields(new.payload, lineage.claims_of(job, self._run_id))
        self._frontier.enqueue(new, job.lease)
        shard_of = self._frontier.crawl.shard_of
        is_near = shard_of(new.host) is shard_of(job.lease.job.host)
        # A host's budget may leave the new job out, and then it stands for nobody.
        budget = self._frontier.budget
        is_sure = new.host == job.lease.job.host or not (
            budget and budget.run.budget.pages_per_host
        )
        details: Settlement = {"moved_to": new.id} if holds_for_all and is_near and is_sure else {}
        self._jobs.settle(job, LeaseOutcome.MOVED, **details)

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
        step = self._config.rules.next_step(failure, budget, now, random.random())
        return unless_harmful(step, job.request.method, job.items if job.callback_raised else 0)

    async def _fail(self, job: Job, step: Step, response: Response | None = None) -> None:
        if job.settled:
            return
        action, failure = step.action, step.failure
        self._stats.inc_value(f"fleet/failures/{failure.name}")
        # The stored request, not the one that middlewares have added cookies and passwords to.
        stored = unpack_payload(job.lease.job.payload) | lineage.claims_of(job, self._run_id)
        if job.pipeline_raised:
            stored[Field.ITEMS_DROPPED] = min(
                job.dropped, stored.get(Field.ITEMS_DROPPED, job.dropped)
            )
        if action in {Action.WAIT, Action.STOP}:
            self._jobs.settle(job, LeaseOutcome.BACK, wait=1000, payload=pack_payload(stored))
            if action is Action.STOP:
                why = f"Stopped, as FLEET_FAILURES asks for {failure.name}: {job.request.url}"
                self._stop(FleetError(f"{why} ({failure.detail}). The job is queued again."))
            return
        is_skip = action is Action.SKIP
        evidence = "" if is_skip else await self._announce(job, response, failure.name)
        if is_skip or action is Action.QUARANTINE:
            self._skip(job, failure, evidence)
            return
        payload = pack_payload(self._with_attempt(stored, failure, evidence))
        if action is Action.RETRY:
            logger.debug("Retrying %s in %.1f s: %s", job.request, step.wait, failure.detail)
            self._stats.inc_value("retry/count")
            self._stats.inc_value(f"retry/reason_count/{failure.name}")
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
        self._end(job, LeaseOutcome.DONE, details)

    def _skip(self, job: Job, why: FailureReason, evidence: str = "") -> None:
        urls = {one: job.payload[one] for one in (Field.URL, Field.ORIGIN) if one in job.payload}
        history = self._with_attempt(job.payload, why, evidence)[Field.HISTORY]
        details: Settlement = {
            "label": str(why.name),
            "payload": pack_payload(urls | {Field.HISTORY: history}),
            "marks": [marks.skipped(url, str(why.name)) for url in urls.values()],
        }
        if why.name == OVER_BUDGET and self._config.persist:
            details["unseen"] = [member(job.lease.job.id), _first_member(job)]
        if why.name == "robots" and Field.FROM_START in job.payload:
            details["tally"] = "starts_refused"
        self._stats.inc_value(f"fleet/skipped/{why.name}")
        self._end(job, LeaseOutcome.SKIP, details)

    def _skip_left_over(self, job: Job) -> None:
        self._skip(job, FailureReason(self._frontier.skips_as, "the run was ended before its turn"))

    def _retry(self, job: Job, why: FailureReason, payload: bytes, wait: float) -> None:
        self._jobs.settle(
            job, LeaseOutcome.RETRY, label=str(why.name), payload=payload, wait=int(wait * 1000)
        )

    def _bury(self, job: Job, why: FailureReason, payload: bytes) -> None:
        name, url = str(why.name), job.request.url
        detail = why.detail
        if job.attempt > 1:
            # In Scrapy's words and stat, which people's alerts look for.
            detail += f" (Gave up retrying after {job.attempt} attempts.)"
            self._stats.inc_value("retry/max_reached")
        logger.warning("Dead letter (%s): %s: %s", name, url, detail, extra=dead_letter(name))
        origin = origins.origin_id(job.lease.job, job.payload)
        self._end(job, LeaseOutcome.DEAD, {"label": name, "payload": payload, "origin": origin})

    def _end(self, job: Job, outcome: LeaseOutcome, details: Settlement) -> None:
        if job.tallies:
            details["tallies"] = dict(job.tallies)
        if job.is_unshared:
            details["unshared"] = True
        self._jobs.settle(job, outcome, **details)


def _first_member(job: Job) -> str:
    """What the seen set has of the job as it was before any redirect."""
    return member(origins.origin_id(job.lease.job, job.payload))


def _is_signed_out(job: Job, seen: Response | BaseException, failure: FailureReason | None) -> bool:
    if failure:
        return failure.name == "login_page"
    # robots.txt often refuses the sign-in page.
    return isinstance(seen, IgnoreRequest) and redirects.is_sent_to_sign_in(job.request)


def _skip_for(seen: Response | BaseException) -> Skip:
    """Why a job that did not fail never reached its callback."""
    if isinstance(seen, Skip):
        return seen
    return Skip("ignored", f"HTTP {seen.status}" if isinstance(seen, Response) else str(seen)[:500])
