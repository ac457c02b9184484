"""Keeps new jobs that a run's budget has no pages for out of Redis.

One shard keeps the whole account, so it is exact on a Cluster too. A job is charged before it is
queued and only once, so neither a kill nor a job that runs again spends anything twice.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from crawler.frontier import marks
from crawler.frontier.batches import JOBS_A_CALL
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import NewJob, StoredJob, member
from crawler.frontier.keys import Keys
from crawler.frontier.leases import Terms
from crawler.frontier.runs import Run

#: How long a worker that waits for work puts off a revisit that was left out, in milliseconds.
_PUT_OFF = 60_000


class _Reply(TypedDict):
    """The answer of ``budget.lua``."""

    known: NotRequired[list[int]]
    left_out: NotRequired[list[int]]
    newly: NotRequired[int]
    is_spent: NotRequired[bool]


class PageBudget:
    """A worker's calls on the page limits of its run."""

    def __init__(self, crawl: Crawl, run: Run, terms: Terms) -> None:
        self.run = run
        #: The limit on all pages has refused one of this worker's jobs.
        self.is_spent = False
        #: Jobs that were left out, and are not yet in the worker's stats.
        self.left_out = 0
        self._crawl = crawl
        self._seen = {"generation": run.generation, **terms.bloom_per_shard(len(crawl.shards))}
        self._terms = self._seen | run.budget.page_limits | {"run": run.id}

    async def admit(self, jobs: list[NewJob]) -> list[NewJob]:
        """Those that are to be sent to Redis. The others are counted as skipped."""
        refused: set[int] = set()
        charged = [job for job in jobs if _is_page(job)]
        for start in range(0, len(charged), JOBS_A_CALL):
            batch, is_single = charged[start : start + JOBS_A_CALL], len(self._crawl.shards) == 1
            if not is_single:
                batch = await self._unknown(batch)
            for job in await self._spend(batch, sorts=is_single):
                refused.add(id(job))
                if "claim" in (job.extras or ()):
                    # Its worker keeps the request, and drops it only as a duplicate.
                    job.was_known = job.filtered = True
        return [job for job in jobs if id(job) not in refused]

    async def _unknown(self, jobs: Sequence[NewJob]) -> list[NewJob]:
        by_shard = self._crawl.by_shard(jobs, lambda job: job.host)
        calls = (self._call(shard, own, sorts=True) for shard, own in by_shard.items())
        replies = zip(by_shard.values(), await asyncio.gather(*calls), strict=True)
        known = {id(own[place]) for own, reply in replies for place in reply.get("known", ())}
        return [job for job in jobs if id(job) not in known]

    async def _spend(self, jobs: Sequence[NewJob], sorts: bool = False) -> list[NewJob]:
        """Returns those that were left out."""
        if not jobs:
            return []
        reply = await self._call(self._crawl.home, jobs, sorts=sorts, spends=True)
        self.left_out += reply.get("newly", 0)
        self.is_spent |= bool(reply.get("is_spent"))
        return [jobs[place] for place in reply.get("left_out", ())]

    async def _call(self, shard: Keys, jobs: Sequence[NewJob], **steps: bool) -> _Reply:
        call = self._terms | steps | {"jobs": [_row(job) for job in jobs]}
        redis, durable = self._crawl.redis, "spends" in steps
        return await redis.call_for(_Reply, "budget", [shard.crawl], call, durable)

    async def queue_revisits(self, shard: Keys, before: int | None) -> bool:
        """Whether any were due. One that is left out stays due, for the next run."""
        redis, due = self._crawl.redis, self._seen | ({"before": before} if before else {})
        rows = (await redis.call("revisit", [shard.crawl], due | {"only_lists": True}))[b"due"]
        jobs = [NewJob(job.id, job.host, b"") for job in map(StoredJob.read, rows)]
        if jobs:
            refused = {member(job.id) for job in await self._spend(jobs)}
            choice = {
                "chosen": list({member(job.id) for job in jobs} - refused),
                "put_off": list(refused),
                "until": before + 1 if before else int(redis.now() * 1000) + _PUT_OFF,
            }
            await redis.call("revisit", [shard.crawl], due | choice)
        return bool(jobs)

    async def spent(self, hosts: Sequence[str]) -> tuple[int, list[int]]:
        """The pages that were charged in all, and to each of ``hosts``."""
        names = ["pages", *(f"host:{host}" for host in hosts)]
        found = await self._crawl.redis.client.hmget(self._crawl.home["budget"], *names)
        total, *each = (int(count or 0) for count in found)
        return total, each


def _is_page(job: NewJob) -> bool:
    """Not a dead letter on its way in, nor a claim that only carries a count."""
    extras = job.extras or {}
    return "dead" not in extras and bool(job.host or job.payload)


def _row(job: NewJob) -> list[Any]:
    own, extras = member(job.id), job.extras or {}
    left_out = [marks.over_budget(one) for one in (own, extras.get("mark")) if one]
    return [own, int(not job.filtered), job.host, job.id, extras, marks.charged(own), left_out]
