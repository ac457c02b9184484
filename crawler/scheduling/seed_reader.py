"""Turns pushed seeds into jobs."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from scrapy import Request, Spider
from scrapy_redis.spiders import RedisMixin

from crawler.frontier import seeds
from crawler.frontier.client import FrontierClient
from crawler.frontier.jobs import Field, NewJob, derive_id
from crawler.policy.seeds import BadSeed, check_url, parse_seed
from crawler.scheduling.classify import describe
from crawler.scheduling.codec import Payload, Unstorable
from crawler.scheduling.enqueuer import Enqueuer
from crawler.scheduling.high_water import HighWater
from crawler.scheduling.job import Source, dead_letter

logger = logging.getLogger(__name__)
T = TypeVar("T")

POLL_SECONDS = 0.2
SEEDS_A_CLAIM = 500
#: A seed's host, read without running the spider's code. A wrong guess only reads the list early.
_HOST = re.compile(rb"https?:\\?/\\?/([a-zA-Z0-9.-]+)")


class SeedReader:
    """Reads the seeds that users push to the crawl's Redis list, and queues them as jobs."""

    def __init__(
        self,
        spider: Spider,
        frontier: FrontierClient,
        enqueuer: Enqueuer,
        ensure_run: Callable[[], Awaitable[None]],
        high_water: HighWater | None,
    ) -> None:
        #: Whether it has seeds that are neither in the list nor jobs yet.
        self.is_busy = False
        self._frontier = frontier
        self._enqueuer = enqueuer
        enqueuer.codec.remake = self._remake
        self._ensure_run = ensure_run
        self._high_water = high_water
        self._encoding = getattr(spider, "redis_encoding", None) or "utf-8"
        own: Any = getattr(spider, "make_request_from_data", None)
        is_stock = getattr(own, "__func__", None) is RedisMixin.make_request_from_data
        self._make_requests = None if is_stock else own

    async def read_list(self, lease_seconds: float, stop: Callable[[], bool]) -> None:
        crawl, has_more = self._frontier.crawl, False
        while not stop():
            most = await self._how_many(has_more)
            # A run that is being ended early would only skip them.
            budget = self._frontier.budget
            is_ending = self._frontier.skips_as or (budget and budget.is_spent)
            claim = None if is_ending else await seeds.claim(crawl, lease_seconds, most)
            has_more = not most or bool(claim and claim.seeds)
            if not (claim and claim.seeds):
                await asyncio.sleep(POLL_SECONDS if most else POLL_SECONDS / 2)
                continue
            while True:
                owner = await self._admit_claim(claim)
                await seeds.acknowledge(crawl, claim)
                # A failover just now may have kept the acknowledgement and lost the jobs.
                if await self._frontier.confirms(owner):
                    break

    async def _how_many(self, may_be_many: bool) -> int:
        """How many seeds to claim. The last few never wait, since they may be urgent."""
        high_water, crawl = self._high_water, self._frontier.crawl
        if high_water is None:
            return SEEDS_A_CLAIM
        if not may_be_many or (await crawl.count_seeds())[0] <= high_water.few:
            return high_water.few
        if (room := (await high_water.read()).room) > 0:
            return min(room, SEEDS_A_CLAIM)
        # Seeds are taken in order, so those of a host that has room are reached past the mark.
        sample = await seeds.sample(crawl)
        hosts = {found[1].decode().lower() for found in map(_HOST.search, sample) if found}
        load = await high_water.read(hosts)
        reads_on = load.has_memory and any(map(load.takes, hosts))
        return min(5 * high_water.few, SEEDS_A_CLAIM) if reads_on else 0

    async def _admit_claim(self, claim: seeds.Claim) -> str:
        """Returns the owner under which Redis took the jobs."""
        self.is_busy = True
        try:
            await self.admit(partial(self._queue, claim))
            return self._frontier.owner
        finally:
            self.is_busy = False

    async def admit(self, queue: Callable[[], Awaitable[T]]) -> T:
        """Call ``queue`` until Redis has all that it enqueued. Returns what it last returned."""
        while True:
            await self._ensure_run()
            owner = self._frontier.owner
            result = await queue()
            if await self._frontier.confirms(owner):
                return result

    async def _queue(self, claim: seeds.Claim) -> None:
        for number, raw in enumerate(claim.seeds):
            name = b"%s:%d" % (claim.id, number)
            try:
                jobs = self.jobs_for(name, raw)
            except BadSeed as error:
                self.refuse(raw, error, bury_as=name)
            else:
                for job in jobs:
                    if self._high_water:
                        self._high_water.note(job)
                    self._frontier.enqueue(job, parent=False)

    def refuse(self, raw: bytes, error: BadSeed, bury_as: bytes | None, origin: str = "") -> None:
        """Report a seed that cannot be read. With a name to bury it as, the frontier keeps it."""
        shown = raw[:500].decode(errors="replace")
        logger.warning(
            "Dead letter (bad_seed)%s: %r: %s.",
            *(origin and f" from {origin}", shown, error),
            extra=dead_letter("bad_seed"),
        )
        if bury_as is not None:
            payload = {Field.URL: shown, Field.RAW_SEED: raw}
            self._enqueuer.bury(derive_id(bury_as), payload, "bad_seed", str(error))

    def jobs_for(self, name: bytes, raw: bytes) -> list[NewJob]:
        """A seed that comes again under the same name, in the same run, is queued once."""
        source = Source(id=name, dupefilter=self._enqueuer.dupefilter)
        try:
            requests = enumerate(self._requests(raw))
            return [self._job(request, source, (raw, number)) for number, request in requests]
        except BadSeed:
            raise
        except Exception as error:
            raise BadSeed(describe(error)) from error

    def _requests(self, raw: bytes) -> list[Request]:
        if self._make_requests:
            made = self._make_requests(raw)
            requests = list(made) if isinstance(made, Iterable) else [made] if made else []
            if not requests:
                raise BadSeed("make_request_from_data made no request of it")
            return requests
        seed = parse_seed(raw, self._encoding)
        meta = seed.meta | ({"retry_times": seed.attempts} if seed.attempts else {})
        request = Request(
            seed.url,
            method=seed.method,
            headers=seed.headers,
            cookies=seed.cookies,
            body=seed.body,
            meta=meta,
            priority=seed.priority,
            dont_filter=True,
        )
        return [request]

    def _remake(self, raw: bytes, number: int) -> Request:
        request = self._requests(raw)[number]
        check_url(request.url)
        request.meta["fleet_seed"] = True
        for prepare in self._enqueuer.preparers:
            prepare(request)
        return request

    def _job(self, request: Request, source: Source, made_from: tuple[bytes, int]) -> NewJob:
        check_url(request.url)
        meta = request.meta
        meta["fleet_seed"] = True
        carried: Payload = {}
        if "retry_times" in meta:
            carried[Field.ATTEMPTS] = int(meta["retry_times"])
        try:
            job = self._enqueuer.job_for(request, source, not request.dont_filter, carried)
        except Unstorable:
            # The seed can be stored, and any worker can make the request of it again.
            carried[Field.MADE_FROM] = made_from
            job = self._enqueuer.stand_in(request, source, not request.dont_filter, carried)
        if "job_id" in meta and not self._make_requests:
            job_id = derive_id(str(meta["job_id"]).encode()).hex()
            job.extras = (job.extras or {}) | {"job_id": job_id}
        return job
