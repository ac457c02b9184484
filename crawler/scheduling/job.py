"""A job while a worker has it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from scrapy import Request
from scrapy.exceptions import IgnoreRequest

from crawler.frontier.jobs import Field
from crawler.frontier.leases import Lease, Permit
from crawler.outcomes import Skip
from crawler.policy.failures import FailureReason
from crawler.scheduling.codec import Payload
from crawler.scheduling.dupefilter import DupeFilter
from crawler.scheduling.family import Family, LocalRequest
from crawler.scheduling.visits import Visit

#: In the meta of a sign-in's step: whose sign-in it is, its round, and the step's number.
SIGN_IN_STEP = "_fleet_sign_in"


class HandBack(IgnoreRequest):
    """Raised in a downloader middleware: the job waits in Redis again, with nothing spent."""

    def __init__(self, wait: float = 0) -> None:
        super().__init__("handed back to the frontier")
        self.wait = wait


class StartOver(HandBack):
    """The same, and the job begins again at its own URL if it has been redirected."""


@dataclass(eq=False, kw_only=True, slots=True, weakref_slot=True)
class Source:
    """Something that yields requests and items, and how that went: a job, or ``start()``."""

    id: bytes
    dupefilter: DupeFilter
    #: How often it has yielded each unfiltered request, which tells a twin from a repeat.
    yielded: Counter[bytes] | None = None
    #: Meta that its requests get, unless they set their own.
    inherited: dict[str, Any] | None = None
    problem: FailureReason | None = None
    skip: Skip | None = None
    requests: int = 0
    items: int = 0
    dropped: int = 0
    callback_raised: bool = False
    pipeline_raised: bool = False
    #: What its end adds to the run's counters.
    tallies: Counter[str] | None = None
    #: Why an item was quarantined, if one was.
    invalid: str | None = None
    #: Only a job has one, from the end of its download, and only if the crawl has a store.
    visit: Visit | None = None
    #: Awaited once its items have left the pipelines, with whether it yielded to its end.
    after_items: "Callable[[Source, bool], Awaitable[None]] | None" = None
    #: Of the local requests that it has yielded, or that it is one of.
    family: Family | None = None

    def drop_known(self, url: str) -> None:
        """Count a link that makes no job, as this worker knows it to be queued."""
        self.dupefilter.dropped += 1
        if self.visit:
            self.visit.urls.append(url)


@dataclass(eq=False, kw_only=True, slots=True)
class Job(Source):
    """A request that this worker has leased from Redis, until its lease is settled."""

    lease: Lease
    request: Request
    payload: Payload
    #: Until a download uses it.
    permit: Permit | None
    #: When it was leased, on the monotonic clock.
    since: float
    #: Belongs to ``crawler.download``, which keeps its ``DownloadState`` here.
    download: object | None = None
    #: Set if its request cannot be stored. Then Redis has neither the job nor its lease.
    local: LocalRequest | None = None
    #: Its response or error went to the spider middlewares, and perhaps on to the callback.
    reached_spider: bool = False
    reached_callback: bool = False
    #: A job that is redirected to its URL must ask for that itself, whatever became of this one.
    is_unshared: bool = False
    #: Its lease is over, so nothing that it still does counts.
    settled: bool = False
    task: "asyncio.Task[None] | None" = field(default=None, repr=False)

    @property
    def attempt(self) -> int:
        """The number of the attempt that is under way, from 1."""
        return int(self.payload.get(Field.ATTEMPTS, 0)) + 1


def dead_letter(failure: str) -> dict[str, str]:
    """The ``extra`` of a log line about a dead letter."""
    return {"outcome": "dead", "failure": failure}


#: Whose callback or items the current task is running.
current_source: ContextVar[Source | None] = ContextVar("current_source", default=None)
