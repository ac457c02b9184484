"""What Redis is told of local requests, so that they are accounted for like any job."""

import logging
from itertools import count

from scrapy import Request

from crawler.frontier.client import FrontierClient
from crawler.frontier.jobs import (
    Field,
    NewJob,
    StoredJob,
    pack_payload,
    unpack_payload,
    with_attempt,
)
from crawler.frontier.leases import Lease, LeaseOutcome, Permit, Settlement
from crawler.policy.failures import FailureReason
from crawler.scheduling.family import LocalRequest, claim
from crawler.scheduling.job import dead_letter

logger = logging.getLogger(__name__)


class LocalReports:
    """Makes up the leases of local requests, and sends Redis their ends."""

    def __init__(self, frontier: FrontierClient) -> None:
        self._frontier = frontier
        # Those that Redis gives are positive.
        self._tokens = count(-1, -1)

    def lease(self, local: LocalRequest, permit: Permit | None) -> Lease:
        job = local.job
        stored = StoredJob(
            job.id, job.host, job.pool, job.priority, local.queued_at, 0, job.payload
        )
        return Lease(next(self._tokens), self._frontier.owner, stored, permit, solo=False)

    def report(
        self, local: LocalRequest, lease: Lease, outcome: LeaseOutcome, details: Settlement
    ) -> None:
        """Tell Redis of the end of a job that it never had."""
        add_job(details, local, lease, outcome)
        self._frontier.settle(lease, outcome, **details)

    def bury(self, local: LocalRequest, why: FailureReason) -> None:
        frontier = self._frontier
        log_dead(why.name, local.request, why.detail)
        payload = with_attempt(
            unpack_payload(local.job.payload), why, frontier.now(), frontier.worker
        )
        details: Settlement = {"label": why.name, "payload": pack_payload(payload)}
        self.report(local, self.lease(local, None), LeaseOutcome.DEAD, details)

    def replay(self, lease: Lease) -> bool:
        """Whether it is a local request's dead letter. If so, its parent is queued."""
        if (arguments := lease.job.fields().get(Field.PARENT_JOB)) is None:
            return False
        parent = NewJob(*arguments)
        parent.filtered = False
        # The end of a replayed job puts it in the seen set, which must not stop its parent.
        origin = unpack_payload(parent.payload)[Field.FAMILY]
        self._frontier.enqueue(claim(NewJob(lease.job.id, lease.job.host, b""), origin), lease)
        self._frontier.enqueue(parent, lease)
        return True


def add_job(details: Settlement, local: LocalRequest, lease: Lease, outcome: LeaseOutcome) -> None:
    """Add to a local request's settlement what Redis would otherwise find in the lease."""
    details.pop("revisit", None)
    if outcome is LeaseOutcome.DEAD and (parent := local.family.parent_for_replay()):
        payload = unpack_payload(details.get("payload", lease.job.payload))
        details["payload"] = pack_payload(payload | {Field.PARENT_JOB: parent})
    details["row"] = lease.job.row()


def log_dead(name: str, request: Request, detail: str) -> None:
    logger.warning("Dead letter (%s): %s: %s", name, request.url, detail, extra=dead_letter(name))
