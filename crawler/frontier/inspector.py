"""Reads a crawl for operators, in small steps that never hold Redis up."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgpack

from crawler.frontier import dead, keys, marks
from crawler.frontier.connection import RedisConnection
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import EndedJob, StoredJob, member, telltale
from crawler.frontier.keys import Keys
from crawler.frontier.origins import url_key
from crawler.frontier.runs import Run
from crawler.policy.budget import OVER_BUDGET

_PAGE = 1000
#: ``status`` looks at this many hosts from each end of each pool's index.
HOSTS_SAMPLED = 100


@dataclass(frozen=True)
class FoundJob:
    """A job that was found for a URL."""

    state: str
    job: StoredJob
    #: The failure class of a dead letter, the reason for a skip, or a lease's worker.
    label: str = ""
    #: When it ended or, for a delayed job, when it is due.
    at: float | None = None


@dataclass(frozen=True)
class Trace:
    """What the run's sets remember of a URL whose job is gone."""

    was_queued: bool
    was_spilled: bool
    skipped_as: str
    #: The class of its dead letter, if that was purged.
    purged_as: str
    #: It failed as the target of a redirect, whose letter has been replayed since.
    has_failed: bool


async def crawl_names(redis: RedisConnection) -> list[str]:
    return sorted(name.decode() for name in await redis.client.smembers(keys.CRAWLS))


async def find_crawl(redis: RedisConnection, name: str, seed_key: str) -> Crawl:
    """The crawl, with the seed list that its workers really read."""
    recorded = await redis.client.hget(Crawl(redis, name).home["run"], "seed_key")
    return Crawl(redis, name, recorded.decode() if recorded else seed_key)


async def crawls_beside(crawl: Crawl) -> list[Crawl]:
    """The crawls in which its spider has run with other arguments."""
    names = await crawl_names(crawl.redis)
    own = [name for name in names if name.startswith(crawl.name + keys.BESIDE)]
    return [await find_crawl(crawl.redis, name, "") for name in own]


class Inspector:
    """Reads a crawl's workers, hosts and jobs for commands and the dashboard. It never writes."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._redis = crawl.redis.client

    async def run(self) -> Run:
        return Run.read(await self._redis.hgetall(self._crawl.home["run"]))

    async def workers(self) -> list[dict[str, Any]]:
        home, now = self._crawl.home, self._crawl.redis.now()
        names = await self._redis.zrangebyscore(home["workers"], now * 1000, "+inf")
        infos = await self._redis.hmget(home["worker_info"], *names) if names else []
        pairs = sorted(zip(names, infos, strict=True))
        # One without its info has left between the two reads.
        return [{"name": name.decode(), **json.loads(info)} for name, info in pairs if info]

    async def heartbeats(self) -> dict[bytes, float]:
        """When each live worker's lease ends. Every heartbeat moves that on."""
        ends = await self._redis.zrange(self._crawl.home["workers"], 0, -1, withscores=True)
        return {name: at / 1000 for name, at in ends if at / 1000 > self._crawl.redis.now()}

    async def paused(self) -> dict[str, str]:
        """Why each paused host is paused. ``ALL_HOSTS`` stands for the crawl."""
        paused = {}
        for shard in self._crawl.shards:
            for host, reason in (await self._redis.hgetall(shard["paused"])).items():
                paused[host.decode()] = reason.decode()
        return paused

    async def pools(self, shard: Keys) -> list[str]:
        """The names under which hosts have queues: each pool's, and those of its suspects."""
        names = [name.decode() for name in await self._redis.smembers(shard["pools"])]
        return [*names, *(name + kind for name in names for kind in (keys.SUSPECT, keys.SOLO))]

    async def _priorities(self, shard: Keys, pool: str, host: str) -> list[int]:
        return list(map(int, await self._redis.zrange(shard.lanes(pool, host), 0, -1)))

    async def suspects(self, kind: str) -> tuple[int, list[StoredJob]]:
        """How many jobs wait as ``keys.SUSPECT`` or as ``keys.SOLO``, and some of them."""
        count, some = 0, []
        for shard in self._crawl.shards:
            for pool in [pool for pool in await self.pools(shard) if pool.endswith(kind)]:
                for host in await self._redis.zrange(shard.ready(pool), 0, _PAGE - 1):
                    pipeline = self._redis.pipeline(transaction=False)
                    for priority in await self._priorities(shard, pool, host.decode()):
                        queue = shard.queue(pool, host.decode(), priority)
                        pipeline.llen(queue).lindex(queue, 0)
                    lanes = await pipeline.execute()
                    count += sum(lanes[0::2])
                    some += [StoredJob.read([host, b"", 0, one]) for one in lanes[1::2] if one]
        return count, some

    async def trace(self, url: str, request_id: bytes) -> Trace:
        """What the run's sets know of a URL."""
        reasons = islice((await self._crawl.figures()).tallied("skipped"), _PAGE)
        skips = {marks.skipped(url, reason): reason for reason in reasons}
        skips[marks.over_budget(member(request_id))] = OVER_BUDGET
        spills = [marks.spilled(request_id), marks.spilled_unfiltered(member(request_id))]
        asked: dict[str, Any] = {"member": member(request_id), "marks": [*skips, *spills]}
        asked["ids"] = [url_key(url), request_id]
        redis, shards = self._crawl.redis, self._crawl.shards
        replies = [await redis.call("seen", [shard.crawl], asked) for shard in shards]
        found = {mark.decode() for reply in replies for mark in reply[b"marks"]}
        fates = {
            fate[0].decode(): fate[1].decode(errors="replace")
            for reply in replies
            for fate in dict(reply[b"fates"]).values()
            if fate[1:]
        }
        skipped_as = next((reason for mark, reason in skips.items() if mark in found), "")
        return Trace(
            was_queued=any(reply.get(b"seen") for reply in replies),
            was_spilled=not found.isdisjoint(spills),
            skipped_as=skipped_as or fates.get("skip", ""),
            purged_as=fates.get("purged", ""),
            has_failed="dead" in fates,
        )

    async def find(self, url: str, host: str) -> list[FoundJob]:
        """Every open job for the URL or, if there is none, how its jobs went wrong."""
        found = []
        # Twice, because a job can move to a place that has just been read.
        for _ in range(2):
            for shard in self._crawl.shards:
                likely = self._open_jobs(shard, host, telltale(url))
                found += [one async for one in likely if one.job.is_for(url)]
            if found:
                return found
        async for letter in dead.read(self._crawl, dead.Selection(url=url)):
            found.append(FoundJob("dead", letter.job, letter.label, letter.at))
        for shard in self._crawl.shards:
            async for packed in self._entries(shard["skips"], telltale(url)):
                if (skip := EndedJob.read(packed)).job.is_for(url):
                    found.append(FoundJob("skipped", skip.job, skip.label, skip.at))
        return found

    async def _entries(self, name: str, holding: bytes) -> AsyncIterator[bytes]:
        """From the list's back, which stays put while workers take from the front."""
        end = -1
        while page := await self._redis.lrange(name, end - _PAGE + 1, end):
            for entry in reversed(page):
                if holding in entry:
                    yield entry
            end -= _PAGE

    async def _open_jobs(self, shard: Keys, host: str, holding: bytes) -> AsyncIterator[FoundJob]:
        for pool in await self.pools(shard):
            # Small crawls are searched whole, which also finds jobs under a download_slot.
            is_small = await self._redis.zcard(shard.ready(pool)) <= HOSTS_SAMPLED
            names = (
                await self._redis.zrange(shard.ready(pool), 0, -1) if is_small else [host.encode()]
            )
            for name in names:
                for priority in await self._priorities(shard, pool, name.decode()):
                    queue = shard.queue(pool, name.decode(), priority)
                    async for entry in self._entries(queue, holding):
                        row = [name, pool.partition("!")[0].encode(), priority, entry]
                        yield FoundJob("queued", StoredJob.read(row))
        for owner in await self._redis.zrange(shard["owners"], 0, -1):
            for packed in await self._redis.hvals(shard.leases(owner.decode())):
                yield FoundJob("leased", StoredJob.unpack(packed), owner.decode().partition("/")[0])
        async for packed, _ in self._redis.zscan_iter(shard["followers"], count=_PAGE):
            if holding in packed:
                follower = msgpack.unpackb(packed[8:], raw=True)
                yield FoundJob("following", StoredJob.read(follower[b"job"]))
        async for packed, due in self._redis.zscan_iter(shard["delayed"], count=_PAGE):
            yield FoundJob("delayed", StoredJob.unpack(packed), at=due / 1000)
