"""The last middleware before the wire: no request passes without its host's permit."""

from functools import partial
from typing import Any

from scrapy import Request
from scrapy.http import Response

from crawler.download_state import RobotsRequest, WitnessRequest
from crawler.frontier.jobs import Field
from crawler.frontier.leases import Permit
from crawler.middlewares._base import FleetMiddleware
from crawler.policy import failures
from crawler.policy.robots import is_unreachable
from crawler.scheduling.addresses import AddressPermits
from crawler.scheduling.classify import retry_after
from crawler.scheduling.codec import DefaultSlot
from crawler.scheduling.job import Job
from crawler.scheduling.network import failure_of_host
from crawler.scheduling.worker import Worker

#: More than enough to tell which sections of its host a URL is in.
URL_REPORTED = 500


class PolitenessMiddleware(FleetMiddleware):
    """Holds each request until it has a permit, and tells Redis how its host answered."""

    def open(self, worker: Worker) -> None:
        self._addresses = None
        if worker.config.terms.politeness.per_address:
            self._addresses = AddressPermits(worker)
            worker.download_observers.append(self._addresses.release)

    async def process_request(self, request: Request) -> None:
        worker = self.worker
        job = worker.jobs.active.get(request)
        for_a_job = isinstance(request, RobotsRequest | WitnessRequest)
        if self._addresses:
            for_host = partial(worker.permits.acquire, request, job, for_a_job)
            has_job = request.fetch.has_job if isinstance(request, RobotsRequest) else bool(job)
            permit = await self._addresses.acquire(request, for_host, may_hand_back=has_job)
        else:
            permit = await worker.permits.acquire(request, job, for_a_job)
        request.meta.setdefault("download_slot", DefaultSlot(permit.host))
        if isinstance(request, RobotsRequest):
            request.fetch.response = None

    def _end_use(self, request: Request) -> tuple[Permit, Job | None] | None:
        """The request's permit and job, if its outcome is to be reported."""
        if self._addresses:
            self._addresses.release(request)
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
        if isinstance(request, RobotsRequest):
            request.fetch.response = response
            # Its origin will be held, for as long as it asks. The host's other origins go on.
            if is_unreachable(status) and not request.fetch.has_rules:
                verdict = _verdict(request, permit, job, 1, status)
                return worker.permits.release(permit, answered=True, **verdict)
        report: dict[str, Any] = {"ok": status < 400}
        strike = None
        if status >= 400:
            if pause := retry_after(response, worker.redis.now(), worker.config.longest_pause):
                worker.permits.hold(permit.host, pause)
                report["pause"] = pause * 1000
            elif status == 429:
                report["slow"] = True
            strike = failures.strike(failures.classify_status(status), status)
        if worker.config.terms.politeness.auto:
            latency = request.meta.get("download_latency")
            if latency is not None and not request.meta.get("autothrottle_dont_adjust_delay"):
                report["latency"] = latency * 1000
        report |= _verdict(request, permit, job, strike, status)
        return worker.permits.release(permit, answered=True, **report)

    def process_exception(self, request: Request, exception: Exception) -> None:
        if not (used := self._end_use(request)):
            return
        permit, job = used
        if not (failure := failure_of_host(request, exception)):
            self.worker.permits.release(permit)
            return
        if isinstance(request, RobotsRequest):
            request.fetch.failure = failure.name
        verdict = _verdict(request, permit, job, failures.strike(failure.name, None), failure.name)
        self.worker.permits.release(permit, answered=True, **verdict)


def _verdict(
    request: Request, permit: Permit, job: Job | None, strike: float | None, outcome: int | str
) -> dict[str, Any]:
    """What a status or a failure class says of the health of the host, and of its sections."""
    # A robots.txt can fail its host's probe, but not open the host's breaker.
    if isinstance(request, RobotsRequest) and not (strike and permit.probe):
        return {"no_verdict": True}
    verdict: dict[str, Any] = {}
    if strike is not None:
        # One page that fails again and again says little about its host.
        is_retry = Field.ATTEMPTS in job.payload if job else "retry_times" in request.meta
        name = outcome if isinstance(outcome, str) else f"HTTP {outcome}"
        verdict = {"strike": 0 if is_retry else strike, "failure": name}
    if isinstance(request, WitnessRequest):
        # A cache may have answered, so it speaks for no section.
        request.is_conclusive = strike is not None or outcome == 200
        return verdict if request.is_conclusive else {"no_verdict": True}
    if (verdict or permit.is_watched) and not isinstance(request, RobotsRequest):
        verdict["url"] = request.url[:URL_REPORTED]
    return verdict
