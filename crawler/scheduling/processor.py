"""Takes a job from the end of its download to the end of its lease."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from twisted.python.failure import Failure

from crawler.addon import fleet_of
from crawler.compat.engine import Downloaded, Engine
from crawler.frontier.jobs import Field, NewJob
from crawler.outcomes import JobFailed, Skip
from crawler.policy.failures import FailureReason, Outcome, Step, classify_status
from crawler.scheduling import revisits
from crawler.scheduling.classify import classify, describe
from crawler.scheduling.codec import CodecError, Payload
from crawler.scheduling.endings import Endings
from crawler.scheduling.job import HandBack, Job, current_source
from crawler.scheduling.leased_jobs import LeasedJobs

logger = logging.getLogger(__name__)

_CARRIED = (Field.ATTEMPTS, Field.HISTORY, Field.FIRST_FAILED_AT, Field.ORIGIN, Field.FROM_START)
_PROJECT_RETRY = FailureReason(
    "retried_by_project", "a middleware of the project asked for it again"
)


class Processor:
    def __init__(
        self, crawler: Crawler, engine: Engine, hand: LeasedJobs, endings: Endings
    ) -> None:
        self._crawler = crawler
        self._config = fleet_of(crawler).config
        self._engine = engine
        self._hand = hand
        self._endings = endings
        extensions = crawler.extensions.middlewares
        self._tells_successes = any(getattr(one, "wants_successes", False) for one in extensions)

    def on_downloaded(self, request: Request, result: Downloaded) -> Coroutine[Any, Any, None]:
        return self._complete(self._hand.active[request], result)

    async def _complete(self, job: Job, result: Downloaded) -> None:
        job.task = asyncio.current_task()
        current_source.set(job)
        self._hand.permits.give_back(job)
        try:
            if job.settled:
                return
            if isinstance(result, Request):
                await self._continue(job, result)
            elif isinstance(result, Failure) and isinstance(result.value, HandBack):
                self._hand.settle(job, "back", wait=int(result.value.wait * 1000))
            else:
                await self._deliver(job, result)
        except asyncio.CancelledError:
            self._hand.settle(job, "expire")
        except Exception as error:
            logger.exception("Error while completing %s", job.request)
            step = self._endings.step(job, FailureReason("callback_error", describe(error)))
            await self._endings.take(job, step, None)
        finally:
            job.task = None
            del self._hand.active[job.request]

    async def _deliver(self, job: Job, result: Response | Failure) -> None:
        request, config, endings = job.request, self._config, self._endings
        response = result if isinstance(result, Response) else None
        seen = result if isinstance(result, Response) else result.value or Exception()
        if revisits.is_unchanged(job, response):
            self._crawler.stats.inc_value("fleet/unchanged")
            return self._done(job, response, tally="unchanged")
        now = self._hand.frontier.crawl.redis.now()
        failure = classify(request, seen, config.classifier, now, config.longest_pause)
        step = endings.step(job, failure, downloading=True) if failure else None
        if step and step.outcome is Outcome.PASS:
            step = None
        if step and step.outcome in {Outcome.RETRY, Outcome.WAIT, Outcome.STOP}:
            return await endings.take(job, step, response)
        if step and response is not None and not classify_status(response.status):
            # Its status would take it to the callback, but it is not the page.
            result = Failure(JobFailed(step.failure.name, step.failure.detail))
        await self._hand.frontier.make_way()
        await self._engine.scrape(result, request)
        if job.reached_callback:
            step = None
        elif step is None and job.problem is None:
            job.skip = job.skip or _skip_for(seen)
        # A dead letter keeps its first cause, and a replay will run its errback again.
        is_dead = step is not None and step.outcome is Outcome.DEAD
        if job.problem and (not is_dead or job.problem.name == "store_down"):
            step = endings.step(job, job.problem)
        elif step is None and job.invalid is not None:
            step = endings.step(job, FailureReason("invalid_item", job.invalid))
        await self._conclude(job, step, response)

    async def _conclude(self, job: Job, step: Step | None, response: Response | None) -> None:
        if step and step.outcome is not Outcome.PASS:
            return await self._endings.take(job, step, response)
        if self._tells_successes:
            await self._endings.announce(job, response, None)
        if job.skip:
            self._endings.skip(job, FailureReason(job.skip.reason, job.skip.detail))
        elif job.items and job.dropped == job.items:
            self._endings.skip(job, FailureReason("item_dropped"))
        else:
            self._done(job, response)

    def _done(self, job: Job, response: Response | None, **details: Any) -> None:
        details |= revisits.next_visit(job, response, self._config.revisit_after)
        self._hand.settle(job, "done", **details)

    async def _continue(self, job: Job, request: Request) -> None:
        """A middleware answered with a request: a redirect, or a retry of the project's own."""
        if refusal := self._veto(request):
            return self._endings.skip(job, FailureReason("ignored", refusal))
        carried: Payload = {f: job.payload[f] for f in _CARRIED if f in job.payload}
        if request.url != job.request.url:
            carried.setdefault(Field.ORIGIN, job.request.url)
        # What was true of the last visit says nothing of another URL, or of a browser's view.
        for condition in job.payload.get(Field.VALIDATORS, ()):
            request.headers.pop(condition, None)
        is_itself = _is_itself(job, request)
        wait = None
        if _rose("retry_times", job.request, request):
            wait = self._endings.backoff(job)
        elif (
            is_itself
            and not request.dont_filter
            and not _rose("redirect_times", job.request, request)
        ):
            # Scrapy would drop it as a duplicate, so nothing else bounds it.
            step = self._endings.step(job, _PROJECT_RETRY)
            if step.outcome is not Outcome.RETRY:
                return await self._endings.take(job, step, None)
            wait = step.wait
        if wait is not None:
            carried |= self._endings.after_attempt(carried, _PROJECT_RETRY)
        _remove_environments_proxy(request)
        try:
            new = self._hand.enqueuer.job_for(
                request, job, not (request.dont_filter or is_itself), carried
            )
        except CodecError as error:
            step = Step(Outcome.DEAD, FailureReason("bad_request", str(error)))
            return await self._endings.take(job, step, None)
        if new.filtered or (new.host, new.pool) != (job.lease.job.host, job.lease.job.pool):
            await self._move(job, new, request.url)
        elif wait is None:
            self._hand.settle(job, "back", payload=new.payload)
        else:
            label = _PROJECT_RETRY.name
            self._hand.settle(job, "retry", payload=new.payload, wait=int(wait * 1000), label=label)

    def _veto(self, request: Request) -> str:
        """Why a receiver of ``request_scheduled``, such as the offsite filter, refuses it."""
        answers = self._crawler.signals.send_catch_log(
            signals.request_scheduled,
            request=request,
            spider=self._crawler.spider,
            dont_log=IgnoreRequest,
        )
        errors = (answer.value for _, answer in answers if isinstance(answer, Failure))
        return next((describe(error) for error in errors if isinstance(error, IgnoreRequest)), "")

    async def _move(self, job: Job, new: NewJob, url: str) -> None:
        """The job goes on under another id, perhaps on another shard."""
        new.extras = (new.extras or {}) | {"front": "1"}
        self._hand.frontier.enqueue(new)
        if new.filtered:
            flushed = self._hand.frontier.flush()
            while not flushed.done() and not job.settled:
                await asyncio.wait([flushed], timeout=0.2)
        if new.was_known:
            self._endings.skip(
                job, FailureReason("duplicate", f"redirects to {url}, which was seen")
            )
        else:
            self._hand.settle(job, "moved")


def _rose(counter: str, before: Request, after: Request) -> bool:
    return bool(after.meta.get(counter, 0) > before.meta.get(counter, 0))


def _is_itself(job: Job, request: Request) -> bool:
    """A job is no duplicate of itself, as when a site sets a cookie and sends it back."""
    identify = job.dupefilter.request_id
    own_urls = (job.request.url, *request.meta.get("redirect_urls", ()))
    return identify(request) in {identify(request.replace(url=url)) for url in own_urls}


def _skip_for(seen: Response | BaseException) -> Skip:
    """Why a job that did not fail never reached its callback."""
    if isinstance(seen, Skip):
        return seen
    return Skip("ignored", f"HTTP {seen.status}" if isinstance(seen, Response) else str(seen)[:500])


def _remove_environments_proxy(request: Request) -> None:
    """The next worker has its own, and the password must stay out of Redis."""
    if request.meta.pop("_scheme_proxy", None):
        request.meta.pop("proxy", None)
        request.meta.pop("_auth_proxy", None)
        request.headers.pop(b"Proxy-Authorization", None)
