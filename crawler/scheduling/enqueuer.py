"""Turns the requests that a spider yields into new jobs."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.httpobj import urlparse_cached

from crawler.config.fleet import POOL_NAME
from crawler.config.startup import startup_of
from crawler.frontier.client import FrontierClient
from crawler.frontier.jobs import (
    DEFAULT_POOL,
    Attempt,
    Field,
    NewJob,
    derive_id,
    member,
    pack_payload,
)
from crawler.policy.failures import FailureReason
from crawler.scheduling.codec import Codec, CodecError, DefaultSlot, Payload, Unstorable
from crawler.scheduling.dupefilter import DupeFilter
from crawler.scheduling.family import NOT_STORED, claim
from crawler.scheduling.job import Job, Source
from crawler.scheduling.local_jobs import LocalJobs
from crawler.scheduling.revisits import interval_of

logger = logging.getLogger(__name__)

START = b"start"
#: Bounds the memory of a huge ``start()``. Identical requests this far apart count as one.
TWINS_WITHIN = 200_000
_PLAIN_HOST = re.compile(r"https?://([a-z0-9.-]+)(:\d+)?/")


def host_of(request: Request) -> str:
    slot = request.meta.get("download_slot")
    if slot is None or isinstance(slot, DefaultSlot):
        plain = _PLAIN_HOST.match(request.url)
        return plain[1] if plain else urlparse_cached(request).hostname or ""
    return str(slot)


def pool_of(request: Request) -> str:
    pool = request.meta.get("fleet_pool")
    if pool is None:
        return DEFAULT_POOL
    if not isinstance(pool, str) or not POOL_NAME.fullmatch(pool):
        raise CodecError(
            f"meta['fleet_pool'] is {pool!r}. A pool's name is letters, digits and _.-"
        )
    return pool


class Enqueuer:
    """Turns requests into jobs, and gives them to the frontier client to send to Redis."""

    def __init__(self, crawler: Crawler, frontier: FrontierClient) -> None:
        assert crawler.spider is not None
        self.codec = Codec(crawler.spider)
        self.dupefilter = DupeFilter(crawler)
        self.local = LocalJobs(crawler, frontier)
        #: Requests taken, not yet added to the stats.
        self.enqueued = 0
        #: Each may change a request just before it becomes a job, or raise ``CodecError``.
        self.preparers: list[Callable[[Request], None]] = []
        #: Is offered each job of ``start()``, and says whether it will queue that later itself.
        self.set_aside: Callable[[NewJob], bool] | None = None
        self._filters = not str(crawler.settings["DUPEFILTER_CLASS"]).count("BaseDupeFilter")
        self._revisit_after = startup_of(crawler).config.revisit_after
        self._engine = crawler.engine
        self._frontier = frontier
        self._source: Source | None = None

    def schedule(self, request: Request, source: Source) -> None:
        """Send a request through the engine, whose signals may veto it, to ``add``."""
        dupefilter = source.dupefilter
        is_link = not (request.dont_filter or source.inherited or source.id == START)
        if is_link and dupefilter.drops_unsignalled and dupefilter.knows_plain(request):
            source.drop_known(request.url)
            return
        self._source = source
        try:
            self._engine.crawl(request)
        finally:
            self._source = None

    def add(self, request: Request) -> bool:
        """False if the request is known to be a duplicate, or cannot be a job."""
        source = self._source
        if source is not None and source.inherited:
            request.meta.update(source.inherited | request.meta)
        filtered = self._filters and not request.dont_filter
        from_start = source is not None and source.id == START
        key = self.dupefilter.key(request) if filtered else b""
        is_known = filtered and (source or self).dupefilter.known.recall(key)
        # start() may be running again, and then only Redis knows which local requests are new.
        if is_known and not from_start:
            return self._drop_known(request, source)
        carried: Payload = {Field.FROM_START: 1} if from_start else {}
        if source is not None and source.visit:
            carried = source.visit.link_to(request, filtered)
        try:
            try:
                job = self.job_for(request, source, filtered, carried)
            except Unstorable as why:
                return self.keep(why, source, filtered, carried)
        except CodecError as error:
            logger.error("%s", error)
            if source is None or from_start:
                payload = {Field.URL: request.url, Field.CALLBACK: NOT_STORED}
                self.bury(derive_id(request.url.encode()), payload, "bad_request", str(error))
            else:
                source.problem = FailureReason("bad_request", str(error))
            return False
        if is_known:
            return self._drop_known(request, source)
        if from_start:
            job.extras = (job.extras or {}) | {"tally": "starts"}
        self.enqueued += 1
        if from_start and self.set_aside and self.set_aside(job):
            return True
        # A link that is dropped as known must be in Redis before the job that dropped it is done.
        if filtered and self._frontier.overflow is None:
            self.dupefilter.known.add(key)
        self._frontier.enqueue(job, source.lease if isinstance(source, Job) else not from_start)
        return True

    def _drop_known(self, request: Request, source: Source | None) -> bool:
        if source is None:
            self.dupefilter.dropped += 1
        else:
            source.drop_known(request.url)
        return False

    def job_for(
        self, request: Request, source: Source | None, filtered: bool, carried: Payload
    ) -> NewJob:
        for prepare in self.preparers:
            prepare(request)
        payload = self.codec.encode(request, carried)
        request_id = self.dupefilter.request_id(request)
        job = NewJob(request_id, host_of(request), payload, pool_of(request), request.priority)
        if not (filtered and self._filters):
            # Its next worker's notes, and its position, may differ when the source runs again.
            notes = request.meta.pop("_fleet", None)
            if notes or Field.PARENT in carried:
                lasting = {name: value for name, value in carried.items() if name != Field.PARENT}
                payload = self.codec.encode(request, lasting)
            if notes:
                request.meta["_fleet"] = notes
            job.id, job.filtered = _unfiltered_id(source, payload), False
            job.extras = {"mark": member(request_id)}
        if interval_of(request, self._revisit_after):
            job.extras = (job.extras or {}) | {"revisit": "1"}
        return job

    def keep(
        self,
        why: Unstorable,
        source: Source | None,
        filtered: bool,
        carried: Payload,
        wait: float = 0,
        follower: dict[str, Any] | None = None,
        redirected_from: str = "",
    ) -> bool:
        """Have a request that ``job_for`` refused run on this worker. False for a duplicate.

        A redirect brings a ``follower``, with which it shares the fate of the job that has its id,
        and the host that it was ``redirected_from``, by which a budget knows it for the same page.
        """
        self.local.warn(why)
        job = self.stand_in(why.request, source, filtered, carried)
        if source and source.id == START:
            job.extras = (job.extras or {}) | {"tally": "starts"}
        if redirected_from:
            job.extras = (job.extras or {}) | {"front": redirected_from}
        if follower and job.filtered:
            job.extras = (job.extras or {}) | {"follower": follower}
            if source and source.family and job.id in source.family.seen:
                # The job that has this id is of its own family, and Redis may not know that yet.
                follower["is_known"], job.filtered = True, False
                self._frontier.enqueue(claim(job, source.family.origin))
                return False
        is_kept = self.local.keep(why.request, job, source, wait)
        self.enqueued += is_kept
        return is_kept

    def stand_in(
        self, request: Request, source: Source | None, filtered: bool, carried: Payload
    ) -> NewJob:
        """A job with what can be stored of any request: its id, its URL and where it waits."""
        request_id = self.dupefilter.request_id(request)
        payload = pack_payload({Field.URL: request.url, Field.CALLBACK: NOT_STORED} | carried)
        job = NewJob(request_id, host_of(request), payload, pool_of(request), request.priority)
        if not (filtered and self._filters):
            job.id, job.filtered = _unfiltered_id(source, request_id), False
            job.extras = {"mark": member(request_id)}
        return job

    def bury(self, job_id: bytes, payload: dict[Any, Any], failure: str, detail: str) -> None:
        """Make a dead letter of something that never became a job."""
        attempt = Attempt(self._frontier.now(), self._frontier.worker, failure, None, detail)
        packed = pack_payload(payload | {Field.HISTORY: [attempt]})
        self._frontier.enqueue(NewJob(job_id, "", packed, filtered=False, extras={"dead": failure}))


def _unfiltered_id(source: Source | None, payload: bytes) -> bytes:
    """The same each time its source runs, so that a repeated source queues nothing twice."""
    if source is None:
        return os.urandom(8)
    if source.yielded is None or len(source.yielded) > TWINS_WITHIN:
        source.yielded = Counter()
    digest = derive_id(source.id, payload)
    source.yielded[digest] += 1
    return derive_id(digest, b"%d" % source.yielded[digest])
