"""Turns away jobs that must not be fetched any more, in a way that still calls their errback."""

from scrapy import Request

from crawler.middlewares._base import FleetMiddleware
from crawler.outcomes import JobFailed
from crawler.scheduling.classify import deadline_of


class AdmissionMiddleware(FleetMiddleware):
    """Fails a job that is past its deadline, or whose host was given up as down."""

    def process_request(self, request: Request) -> None:
        job = self.worker.jobs.active.get(request)
        if job is None:
            return
        if job.lease.permit is None:
            give_up = self.worker.config.terms.politeness.give_up_after
            what = f"{job.lease.job.host}, or this origin's robots.txt,"
            raise JobFailed("host_down", f"{what} failed every probe for {give_up:g} s")
        if "deadline_at" in request.meta and deadline_of(request) <= self.worker.redis.now():
            raise JobFailed("deadline", "its deadline passed while it was queued")
