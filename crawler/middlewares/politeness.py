"""The last middleware before the wire: no request passes without its host's permit."""

import asyncio
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import DownloadConnectionRefusedError, DownloadTimeoutError
from scrapy.http import Response

from crawler.frontier.jobs import Field
from crawler.frontier.leases import Permit, Refusal
from crawler.middlewares._base import FleetMiddleware
from crawler.policy import failures
from crawler.scheduling.classify import classify_exception, retry_after
from crawler.scheduling.codec import DefaultSlot
from crawler.scheduling.job import HandBack, Job
from crawler.scheduling.outbox import host_of

#: Marks the request for a robots.txt, whose failure holds the host at once.
ROBOTS_FETCH = "_fleet_robots"
#: Set by a middleware nearer the wire when an outcome is not the host's doing, as with a proxy.
NOT_THE_HOST = "_fleet_not_the_host"
#: On a loop that is always late, a request goes out after this many new starts.
MOST_RENEWALS = 3


class PolitenessMiddleware(FleetMiddleware):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def process_request(self, request: Request) -> None:
        hand = self.worker.jobs
        job = hand.active.get(request)
        permit = hand.take_permit(job) if job else None
        if (
            permit is None
            or not permit.due <= monotonic() <= permit.stale_at
            or hand.is_held(permit.host)
            or not hand.tenure.is_fresh(permit.host)
        ):
            permit = await self._await_start(request, job, permit)
        hand.end_download(request)  # In case the same object is being downloaded twice.
        hand.in_use[request] = (permit, job)
        request.meta.setdefault("download_slot", DefaultSlot(permit.host))

    async def _await_start(
        self, request: Request, job: Job | None, permit: Permit | None
    ) -> Permit:
        """The slow way: for a permit that is early, late or missing, or after a silence."""
        hand, tenure = self.worker.jobs, self.worker.tenure
        host = job.lease.job.host if job else host_of(request)
        renewals = 0
        try:
            while True:
                permit = permit or await self._acquire(request, host, job)
                with hand.watching(host):
                    await self._wait(asyncio.sleep(max(permit.due - monotonic(), 0)), job)
                    if not tenure.is_fresh(host):
                        await self._wait(tenure.flush(), job)
                if permit.owner != tenure.owner or hand.is_held(host):
                    tenure.release(permit, unused=True)
                    permit = None
                    if job:
                        raise HandBack
                    await asyncio.sleep(0.1)
                elif monotonic() <= permit.stale_at or renewals == MOST_RENEWALS:
                    return permit
                else:
                    renewals += 1
                    answer = await self._wait(tenure.ask(host, renew=True), job)
                    if isinstance(answer, Refusal):
                        hand.on_hold(host, answer.retry_in)
                    elif answer.owner == permit.owner:
                        permit = answer
        except BaseException:
            if permit:
                tenure.release(permit, unused=True)
            raise

    async def _acquire(self, request: Request, host: str, job: Job | None) -> Permit:
        hand = self.worker.jobs
        give_up_at = monotonic() + request.meta.get("download_timeout", 180)
        # One at a time, or a page's hundred images would all poll Redis.
        async with self._queues.setdefault(host, asyncio.Lock()):
            while True:
                # A job that has a permit may be waiting for this very download.
                if job is None and (spare := hand.take_spare_permit(host)):
                    return spare
                answer = await self._wait(hand.tenure.ask(host), job)
                if isinstance(answer, Permit):
                    return answer
                if answer.hold and (job or ROBOTS_FETCH in request.meta):
                    raise HandBack
                if answer.hold and self.worker.engine.is_closing:
                    # First, or the jobs that want this download would be done without it.
                    for waiting in list(hand.active.values()):
                        hand.settle(waiting, "back")
                    raise HandBack
                if answer.hold == "down":
                    raise DownloadConnectionRefusedError(f"{host} was given up as down.")
                if answer.hold and monotonic() + answer.retry_in > give_up_at:
                    raise DownloadTimeoutError(f"{host} is paused for {answer.retry_in:.0f} s.")
                await asyncio.sleep(min(answer.retry_in, 1 if answer.hold else 0.05))

    async def _wait(self, awaitable: Any, job: Job | None) -> Any:
        """A job gives up if its lease ends, or if the worker is asked to stop meanwhile."""
        future = asyncio.ensure_future(awaitable)
        worker = self.worker
        try:
            while not (await asyncio.wait([future], timeout=0.2))[0]:
                if worker.has_given_up or (job and (job.settled or worker.engine.is_closing)):
                    raise HandBack
        except BaseException:
            if isinstance(future, asyncio.Task):
                future.cancel()
            else:
                future.add_done_callback(self._return_late_permit)
            raise
        return future.result()

    def _return_late_permit(self, future: "asyncio.Future[Any]") -> None:
        if isinstance(permit := future.result(), Permit) and not permit.is_renewal:
            self.worker.tenure.release(permit, unused=True)

    def _end_use(self, request: Request) -> tuple[Permit, Job | None] | None:
        """The request's permit and job, if its outcome is to be reported."""
        used = self.worker.jobs.in_use.pop(request, None)
        if request.meta.pop(NOT_THE_HOST, False) and used:
            self.worker.tenure.release(used[0])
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
                worker.jobs.on_hold(permit.host, pause)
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
        is_verdict = not (300 <= status < 400 and ROBOTS_FETCH in request.meta)
        worker.tenure.release(permit, answered=is_verdict, **report)

    def process_exception(self, request: Request, exception: Exception) -> None:
        if used := self._end_use(request):
            permit, job = used
            failure = classify_exception(exception)
            strike = failures.strike(failure.name, None) if failure else None
            report = _strike(request, job, strike)
            self.worker.tenure.release(permit, answered=bool(report), **report)


def _strike(
    request: Request, job: Job | None, strike: float | None, throttled: bool = False
) -> dict[str, float]:
    if ROBOTS_FETCH in request.meta and (strike or throttled):
        return {"strike": 1}
    if strike is None:
        return {}
    # One page that fails again and again says little about its host.
    is_retry = Field.ATTEMPTS in job.payload if job else "retry_times" in request.meta
    return {"strike": 0 if is_retry else strike}
