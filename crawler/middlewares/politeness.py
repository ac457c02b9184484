"""The last middleware before the wire: no request passes without its host's permit."""

from typing import Any

from scrapy import Request
from scrapy.http import Response

from crawler.download_state import RobotsRequest
from crawler.frontier.jobs import Field
from crawler.frontier.leases import Permit
from crawler.middlewares._base import FleetMiddleware
from crawler.policy import failures
from crawler.scheduling.classify import classify_exception, retry_after
from crawler.scheduling.codec import DefaultSlot
from crawler.scheduling.job import Job


class PolitenessMiddleware(FleetMiddleware):
    """Holds each request until it has a permit, and tells Redis how its host answered."""

    async def process_request(self, request: Request) -> None:
        worker = self.worker
        job = worker.jobs.active.get(request)
        permit = await worker.permits.acquire(request, job, isinstance(request, RobotsRequest))
        request.meta.setdefault("download_slot", DefaultSlot(permit.host))

    def _end_use(self, request: Request) -> tuple[Permit, Job | None] | None:
        """The request's permit and job, if its outcome is to be reported."""
        used = self.worker.permits.end_use(request)
        if used and (state := self.states.get(request)) and state.spares_host:
            self.worker.permits.release(used[0])
            return None
        return used

    def process_response(self, request: Request, response: Response) -> Response:
        if used := self._end_use(request):
            self._answered(request, response, *used)
        return response

    def _answered(
        self, request: Request, response: Response, permit: Permit, job: Job | None
    ) -> None:
        worker, status = self.worker, response.status
        report: dict[str, Any] = {"ok": status < 400}
        if status >= 400:
            if pause := retry_after(response, worker.redis.now(), worker.config.longest_pause):
                worker.permits.hold(permit.host, pause)
                report["pause"] = pause * 1000
            elif status == 429:
                report["slow"] = True
            name = failures.classify_status(status)
            report |= _strike(request, job, failures.strike(name, status), status == 429)
        if worker.config.terms.politeness.auto:
            latency = request.meta.get("download_latency")
            if latency is not None and not request.meta.get("autothrottle_dont_adjust_delay"):
                report["latency"] = latency * 1000
        # Where robots.txt redirects to decides whether the host is up.
        is_verdict = not (300 <= status < 400 and isinstance(request, RobotsRequest))
        worker.permits.release(permit, answered=is_verdict, **report)

    def process_exception(self, request: Request, exception: Exception) -> None:
        if used := self._end_use(request):
            permit, job = used
            failure = classify_exception(exception)
            strike = failures.strike(failure.name, None) if failure else None
            report = _strike(request, job, strike)
            self.worker.permits.release(permit, answered=bool(report), **report)


def _strike(
    request: Request, job: Job | None, strike: float | None, throttled: bool = False
) -> dict[str, float]:
    if isinstance(request, RobotsRequest) and (strike or throttled):
        return {"strike": 1}
    if strike is None:
        return {}
    # One page that fails again and again says little about its host.
    is_retry = Field.ATTEMPTS in job.payload if job else "retry_times" in request.meta
    return {"strike": 0 if is_retry else strike}
