"""How many jobs each pool could have under way now: the figure that an autoscaler follows."""

from collections import Counter
from dataclasses import dataclass, field

from crawler.frontier.crawl import Crawl, read_counts
from crawler.frontier.jobs import DEFAULT_POOL

#: Always reported, so that a query for either has an answer before its first job.
USUAL_POOLS = (DEFAULT_POOL, "browser")
_HOSTS_SAMPLED, _HOLDS_READ = 500, 2000


@dataclass
class PoolLoad:
    """A crawl's jobs by pool. See ``lua/demand.lua``."""

    queued: Counter[str] = field(default_factory=Counter)
    delayed: Counter[str] = field(default_factory=Counter)
    ready: Counter[str] = field(default_factory=Counter)
    leased: Counter[str] = field(default_factory=Counter)
    allowed: Counter[str] = field(default_factory=Counter)
    breakers: int = 0

    @property
    def pools(self) -> list[str]:
        return sorted({*USUAL_POOLS, *self.queued, *self.delayed, *self.leased})


@dataclass
class JobCounts:
    """The dead or the delayed jobs, counted by pool and by failure class."""

    pools: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)


def demand(load: PoolLoad, *, paused: bool, arriving: bool, unfinished: bool) -> dict[str, int]:
    """``arriving`` says that work is on its way into the frontier, where its hosts are unknown.

    ``unfinished`` says that the run needs some worker, whether or not a pool shows it.
    """
    if paused:
        return {pool: load.allowed[pool] for pool in load.pools}
    wanted = {
        # Only a worker returns an expired lease or a due retry to its queue.
        pool: max(load.allowed[pool], 1)
        if load.queued[pool] or load.delayed[pool] or load.leased[pool]
        else 0
        for pool in load.pools
    }
    if arriving or (unfinished and not any(wanted.values())):
        wanted[DEFAULT_POOL] = max(wanted[DEFAULT_POOL], 1)
    return wanted


async def read_load(crawl: Crawl) -> PoolLoad:
    """All but ``queued`` and ``delayed``."""
    load, shards = PoolLoad(), len(crawl.shards)
    arguments = {
        "owner": "",
        "sample": max(_HOSTS_SAMPLED // shards, 50),
        "most_holds": _HOLDS_READ,
    }
    for shard in crawl.shards:
        reply = await crawl.redis.call("demand", [shard.crawl], arguments)
        load.ready.update(read_counts(reply[b"ready"]))
        load.leased.update(read_counts(reply[b"leased"]))
        load.allowed.update(read_counts(reply[b"allowed"]))
        load.breakers += reply[b"breakers"]
    return load


async def count_jobs(crawl: Crawl, of: str) -> JobCounts:
    """Count the ``dead`` or the ``delayed``, a page at a time."""
    counts = JobCounts()
    for shard in crawl.shards:
        cursor = None
        while cursor != b"0":
            arguments = {"of": of, "cursor": cursor or b"0"}
            reply = await crawl.redis.call("census", [shard.crawl], arguments)
            counts.pools.update(read_counts(reply[b"pools"]))
            counts.failures.update(read_counts(reply[b"failures"]))
            cursor = reply[b"cursor"]
    return counts
