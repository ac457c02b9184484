"""Decides what follows a failed attempt, and settles the job with its history."""

import logging
import math
import random
from collections.abc import Callable
from datetime import datetime
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from crawler import signals
from crawler.addon import fleet_of
from crawler.errors import FleetError
from crawler.frontier import marks
from crawler.frontier.jobs import Attempt, Field, pack_payload, unpack_payload
from crawler.outcomes import JobFailed
from crawler.policy.failures import Budget, FailureReason, Outcome, Step
from crawler.policy.seeds import parse_moment
from crawler.scheduling.codec import Payload
from crawler.scheduling.job import Job, dead_letter
from crawler.scheduling.leased_jobs import LeasedJobs

logger = logging.getLogger(__name__)

HISTORY_KEPT = 20


def deadline_of(request: Request) -> float:
    deadline: float | str | datetime | None = request.meta.get("deadline_at")
    try:
        return math.inf if deadline is None else parse_moment(deadline)
    except ValueError as error:
        raise JobFailed("bad_request", f"meta['deadline_at'] {error}") from None


class Endings:
    def __init__(
        self, crawler: Crawler, hand: LeasedJobs, worker: str, stop: Callable[[FleetError], None]
    ) -> None:
        self._crawler = crawler
        self._fleet = fleet_of(crawler)
        self._config = self._fleet.config
        self._hand = hand
        self._now = hand.frontier.crawl.redis.now
        self._worker = worker
        self._stop = stop

    def step(self, job: Job, failure: FailureReason, downloading: bool = False) -> Step:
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

    def backoff(self, job: Job) -> float:
        attempts = job.payload.get(Field.ATTEMPTS, 0) + 1
        return self._config.rules.wait_before_retry(attempts, random.random())

    async def announce(self, job: Job, response: Response | None, failure: str | None) -> str:
        notes: dict[str, str] = {}
        await self._crawler.signals.send_catch_log_async(
            signals.job_concluding,
            request=job.request,
            response=response,
            failure=failure,
            notes=notes,
        )
        return notes.get("evidence", "")

    async def take(self, job: Job, step: Step, response: Response | None) -> None:
        failure, stats = step.failure, self._crawler.stats
        if job.settled:
            return
        stats.inc_value(f"fleet/failures/{failure.name}")
        if step.outcome in {Outcome.WAIT, Outcome.STOP}:
            self._hand.settle(job, "back", wait=1000)
            if step.outcome is Outcome.STOP:
                self._stop(
                    FleetError(
                        f"Stopped, as FLEET_FAILURES asks for {failure.name}: {job.request.url} "
                        f"({failure.detail}). The job is queued again."
                    )
                )
            return
        evidence = (
            "" if step.outcome is Outcome.SKIP else await self.announce(job, response, failure.name)
        )
        if step.outcome in {Outcome.SKIP, Outcome.QUARANTINE}:
            self.skip(job, failure, evidence)
            return
        # The stored request, not the one that middlewares have added cookies and passwords to.
        payload = unpack_payload(job.lease.job.payload)
        payload |= self.after_attempt(payload, failure, evidence)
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

    def after_attempt(
        self, payload: Payload, failure: FailureReason, evidence: str = ""
    ) -> Payload:
        now = self._now()
        attempt = Attempt(now, self._worker, failure.name, failure.status, failure.detail, evidence)
        return {
            Field.ATTEMPTS: payload.get(Field.ATTEMPTS, 0) + failure.was_tried,
            Field.HISTORY: [*payload.get(Field.HISTORY, ()), list(attempt)][-HISTORY_KEPT:],
            Field.FIRST_FAILED_AT: payload.get(Field.FIRST_FAILED_AT, now),
        }

    def skip(self, job: Job, why: FailureReason, evidence: str = "") -> None:
        kept = {
            field: job.payload[field] for field in (Field.URL, Field.ORIGIN) if field in job.payload
        }
        history = self.after_attempt(job.payload, why, evidence)[Field.HISTORY]
        details: dict[str, Any] = {
            "label": str(why.name),
            "payload": pack_payload(kept | {Field.HISTORY: history}),
            "marks": [marks.skipped(url, str(why.name)) for url in kept.values()],
        }
        if why.name == "robots" and Field.FROM_START in job.payload:
            details["tally"] = "starts_refused"
        self._crawler.stats.inc_value(f"fleet/skipped/{why.name}")
        self._hand.settle(job, "skip", **details)
