"""Takes a job from the end of its download to the end of its lease."""

import asyncio
import logging
import math
import random
from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached
from twisted.python.failure import Failure as Raised

from crawler import signals
from crawler.addon import fleet_of
from crawler.errors import FleetError
from crawler.frontier.jobs import Attempt, Field, pack_payload, unpack_payload
from crawler.outcomes import JobFailed, Skip
from crawler.policy.failures import Budget, Failure, Outcome, Step, classify_status
from crawler.policy.seeds import parse_moment
from crawler.scheduling.classify import classify, describe
from crawler.scheduling.codec import CodecError, Payload
from crawler.scheduling.hand import Hand
from crawler.scheduling.internals import Downloaded, Engine
from crawler.scheduling.job import HandBack, Job, current_source, dead_letter

logger = logging.getLogger(__name__)

HISTORY_KEPT = 20
_CARRIED = (Field.ATTEMPTS, Field.HISTORY, Field.FIRST_FAILED_AT, Field.ORIGIN, Field.FROM_START)


def deadline_of(request: Request) -> float:
    deadline: float | str | datetime | None = request.meta.get("deadline_at")
    try:
        return math.inf if deadline is None else parse_moment(deadline)
    except ValueError as error:
        raise JobFailed("bad_request", f"meta['deadline_at'] {error}") from None


class Completion:
    def __init__(
        self,
        crawler: Crawler,
        engine: Engine,
        hand: Hand,
        worker: str,
        stop: Callable[[FleetError], None],
    ) -> None:
        self._crawler = crawler
        self._fleet = fleet_of(crawler)
        self._config = self._fleet.config
        self._engine = engine
        self._hand = hand
        self._now = hand.session.crawl.link.now
        self._worker = worker
        self._stop = stop
        extensions = crawler.extensions.middlewares
        self._tells_successes = any(getattr(one, "wants_successes", False) for one in extensions)

    def on_downloaded(self, request: Request, result: Downloaded) -> Coroutine[Any, Any, None]:
        return self._complete(self._hand.active[request], result)

    async def _complete(self, job: Job, result: Downloaded) -> None:
        job.task = asyncio.current_task()
        current_source.set(job)
        if unused := self._hand.take_permit(job):
            self._hand.session.release(unused, unused=True)
        try:
            if isinstance(result, Request):
                await self._continue(job, result)
            elif isinstance(result, Raised) and isinstance(result.value, HandBack):
                self._hand.settle(job, "back", wait=int(result.value.wait * 1000))
            elif not job.settled:
                await self._deliver(job, result)
        except asyncio.CancelledError:
            if not job.settled:
                self._hand.settle(job, "expire")
        except Exception as error:
            logger.exception("Error while completing %s", job.request)
            await self._take(job, self._step(job, Failure("callback_error", describe(error))), None)
        finally:
            del self._hand.active[job.request]

    async def _deliver(self, job: Job, result: Response | Raised) -> None:
        request, config = job.request, self._config
        response = result if isinstance(result, Response) else None
        seen = response if response is not None else result.value  # type: ignore[union-attr]
        assert seen is not None
        failure = classify(request, seen, config.classifier, self._now(), config.longest_pause)
        step = self._step(job, failure, downloading=True) if failure else None
        if step and step.outcome is Outcome.PASS:
            step = None
        if step and step.outcome in {Outcome.RETRY, Outcome.WAIT, Outcome.STOP}:
            return await self._take(job, step, response)
        if step and response is not None and not classify_status(response.status):
            # Its status would take it to the callback, but it is not the page.
            result = Raised(JobFailed(step.failure.name, step.failure.detail))
        await self._engine.scrape(result, request)
        if job.reached_callback:
            step = None
        elif step is None and job.problem is None:
            job.skip = job.skip or _skip_for(seen)
        # An errback that fails does not change why the job failed.
        if job.problem and (step is None or job.problem.name == "store_down"):
            step = self._step(job, job.problem)
        elif step is None and job.invalid is not None:
            step = self._step(job, Failure("invalid_item", job.invalid))
        await self._conclude(job, step, response)

    async def _conclude(self, job: Job, step: Step | None, response: Response | None) -> None:
        if step and step.outcome is not Outcome.PASS:
            return await self._take(job, step, response)
        if self._tells_successes:
            await self._announce(job, response, None)
        if job.skip:
            self._skip(job, Failure(job.skip.reason, job.skip.detail))
        elif job.items and job.dropped == job.items:
            self._skip(job, Failure("item_dropped"))
        else:
            self._hand.settle(job, "done")

    def _step(self, job: Job, failure: Failure, downloading: bool = False) -> Step:
        meta, now = job.request.meta, self._now()
        retries = meta.get("max_retry_times")
        if not isinstance(retries, int):
            retries = self._config.retries
        if meta.get("dont_retry") or (downloading and not self._fleet.retries_downloads):
            retries = 0
        deadline = job.payload.get(Field.FIRST_FAILED_AT, now) + self._config.retry_for
        if "deadline_at" in meta and failure.name != "bad_request":
            deadline = deadline_of(job.request)
        budget = Budget(job.payload.get(Field.ATTEMPTS, 0) + 1, retries, deadline)
        return self._config.rules.next_step(failure, budget, now, random.random())

    async def _announce(self, job: Job, response: Response | None, failure: str | None) -> str:
        notes: dict[str, str] = {}
        await self._crawler.signals.send_catch_log_async(
            signals.job_concluding,
            request=job.request,
            response=response,
            failure=failure,
            notes=notes,
        )
        return notes.get("evidence", "")

    async def _take(self, job: Job, step: Step, response: Response | None) -> None:
        failure, stats = step.failure, self._crawler.stats
        if job.settled:
            return
        stats.inc_value(f"fleet/failures/{failure.name}")
        if step.outcome in {Outcome.WAIT, Outcome.STOP}:
            self._hand.settle(job, "back", wait=0 if self._engine.is_closing else 1000)
            if step.outcome is Outcome.STOP:
                self._stop(
                    FleetError(
                        f"Stopped, as FLEET_FAILURES asks for {failure.name}: {job.request.url} "
                        f"({failure.detail}). The job is queued again."
                    )
                )
            return
        evidence = (
            ""
            if step.outcome is Outcome.SKIP
            else await self._announce(job, response, failure.name)
        )
        if step.outcome in {Outcome.SKIP, Outcome.QUARANTINE}:
            self._skip(job, failure, evidence)
            return
        # The stored request, not the one that middlewares have added cookies and passwords to.
        payload = unpack_payload(job.lease.job.payload)
        payload |= self._after_attempt(payload, failure, evidence)
        details = {"label": failure.name, "payload": pack_payload(payload)}
        if step.outcome is Outcome.RETRY:
            logger.debug("Retrying %s in %.1f s: %s", job.request, step.wait, failure.detail)
            stats.inc_value("retry/count")
            self._hand.settle(job, "retry", wait=int(step.wait * 1000), **details)
        else:
            logger.warning(
                "Dead letter (%s): %s: %s",
                failure.name,
                job.request.url,
                failure.detail,
                extra=dead_letter(failure.name),
            )
            self._hand.settle(job, "dead", **details)

    def _after_attempt(self, payload: Payload, failure: Failure, evidence: str = "") -> Payload:
        now = self._now()
        attempt = Attempt(now, self._worker, failure.name, failure.status, failure.detail, evidence)
        return {
            Field.ATTEMPTS: payload.get(Field.ATTEMPTS, 0) + failure.was_tried,
            Field.HISTORY: [*payload.get(Field.HISTORY, ()), list(attempt)][-HISTORY_KEPT:],
            Field.FIRST_FAILED_AT: payload.get(Field.FIRST_FAILED_AT, now),
        }

    def _skip(self, job: Job, why: Failure, evidence: str = "") -> None:
        kept = {
            field: job.payload[field] for field in (Field.URL, Field.ORIGIN) if field in job.payload
        }
        history = self._after_attempt(job.payload, why, evidence)[Field.HISTORY]
        details = {"label": str(why.name), "payload": pack_payload(kept | {Field.HISTORY: history})}
        if why.name == "robots" and Field.FROM_START in job.payload:
            details["tally"] = "starts_refused"
        self._crawler.stats.inc_value(f"fleet/skipped/{why.name}")
        self._hand.settle(job, "skip", **details)

    async def _continue(self, job: Job, request: Request) -> None:
        """A middleware answered with a request: a redirect, or a retry of the project's own."""
        if job.settled:
            return None
        carried: Payload = {f: job.payload[f] for f in _CARRIED if f in job.payload}
        attempts = request.meta.get("retry_times", 0)
        is_retry = attempts > job.payload.get(Field.ATTEMPTS, 0)
        if is_retry:
            carried |= self._after_attempt(carried, Failure("retried_by_project"))
            carried[Field.ATTEMPTS] = attempts
        if request.url != job.request.url:
            carried.setdefault(Field.ORIGIN, job.request.url)
        _remove_this_workers_marks(request, job.request)
        # A job is no duplicate of itself, as when a site sets a cookie and sends it back.
        own_urls = (job.request.url, *request.meta.get("redirect_urls", ()))
        dupefilter = job.outbox.dupefilter
        is_itself = dupefilter.request_id(request) in {
            dupefilter.request_id(request.replace(url=url)) for url in own_urls
        }
        try:
            new = job.outbox.job_for(request, job, not (request.dont_filter or is_itself), carried)
        except CodecError as error:
            return await self._take(
                job, Step(Outcome.DEAD, Failure("bad_request", str(error))), None
            )
        if (new.host, new.pool) == (job.lease.job.host, job.lease.job.pool) and not new.filtered:
            if is_retry:
                wait = self._config.rules.wait_before_retry(attempts, random.random())
                label = "retried_by_project"
                self._hand.settle(
                    job, "retry", payload=new.payload, wait=int(wait * 1000), label=label
                )
            else:
                self._hand.settle(job, "back", payload=new.payload)
            return None
        new.extras = (new.extras or {}) | {"front": "1"}
        self._hand.session.enqueue(new)
        if new.filtered and await self._hand.session.flush() and new.was_known:
            self._skip(job, Failure("duplicate", f"redirects to {request.url}, which was seen"))
        else:
            self._hand.settle(job, "moved")
        return None


def _skip_for(seen: Response | BaseException) -> Skip:
    """Why a job that did not fail never reached its callback."""
    if isinstance(seen, Skip):
        return seen
    return Skip("ignored", f"HTTP {seen.status}" if isinstance(seen, Response) else str(seen)[:500])


def _remove_this_workers_marks(request: Request, previous: Request) -> None:
    """What the downloader added for the last hop, which the next worker adds for itself."""
    meta = request.meta
    meta.pop("download_latency", None)
    if meta.get("download_slot") == urlparse_cached(previous).hostname:
        del meta["download_slot"]
    if meta.pop("_scheme_proxy", None):
        meta.pop("proxy", None)
        meta.pop("_auth_proxy", None)
        request.headers.pop(b"Proxy-Authorization", None)
