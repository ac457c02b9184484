"""Drives the frontier's scripts call by call, and reads what they left in Redis."""

import itertools
from collections import Counter
from contextlib import ExitStack, asynccontextmanager

import msgpack

from crawler.frontier.address import Address
from crawler.frontier.connection import connected
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import NewJob, derive_id
from crawler.frontier.leases import Lease, Terms
from crawler.policy.limits import Limits, Politeness

HOST = "a.test"
#: Seconds that never pass by themselves in a test.
LONG = 1000
_numbers = itertools.count()


@asynccontextmanager
async def crawl_on(url, name="news"):
    async with connected(Address.parse(url)) as link:
        yield Crawl(link, name)


def job(name, host=HOST, **fields):
    """A job whose payload is its name."""
    return NewJob(derive_id(str(name).encode()), host, str(name).encode(), **fields)


def jobs(count, host=HOST):
    return [job(f"{host}/{number}", host) for number in range(count)]


def names(leases):
    return [lease.job.payload.decode() for lease in leases]


def terms(concurrency=LONG, delay=0, rate=0, burst=1, domains=None, **fields):
    limits = Limits(delay=delay, concurrency=concurrency, rate=rate, burst=burst)
    politeness = Politeness(limits, domains or {}, give_up_after=8 * LONG)
    return Terms(politeness, lease_seconds=LONG, **fields)


class Owner:
    """A tenure whose every call is made by the test."""

    def __init__(self, crawl, terms=terms(), run=1, generation=None):  # noqa: B008
        self.crawl, self.terms = crawl, terms
        self.name = f"owner-{next(_numbers)}"
        self.run, self.generation = run, generation or run
        self.wire = terms.wire(len(crawl.shards)) | {"owner": self.name}
        self.seq = Counter()
        self._last = {}

    async def exchange(self, shard, new=(), **given):
        self.seq[shard] += 1
        given["jobs"] = [field for one in new for field in one.wire()]
        call = {"reap": True, "random": 1}
        call |= {"seq": self.seq[shard], "run": self.run, "generation": self.generation}
        if self.seq[shard] == 1:
            call["limits"] = self.terms.limits()
        self._last[shard] = self.wire | call | {k: v for k, v in given.items() if v != []}
        return await self.repeat(shard)

    async def repeat(self, shard):
        return await self.crawl.redis.call("exchange", [shard.crawl], self._last[shard])

    async def on(self, host, **given):
        reply = await self.exchange(self.crawl.shard_of(host), **given)
        assert reply[b"status"] == b"ok"
        return reply

    async def enqueue(self, new):
        """Returns how many were known."""
        known = 0
        for host, same in itertools.groupby(new, lambda one: one.host):
            known += len((await self.on(host, new=list(same)))[b"known"])
        return known

    def leases_in(self, reply):
        return Lease.read_all({name.decode(): reply[name] for name in reply}, self.name, 0, 0)

    async def lease(self, want=100, host=HOST, **given):
        """From the shard of ``host``."""
        return self.leases_in(await self.on(host, want=want, **given))

    async def release(self, lease, **report):
        await self.on(lease.job.host, releases=[release_of(lease.permit) | report])

    async def settle(self, lease, outcome="done", **details):
        await self.on(lease.job.host, answers=[[lease.token, outcome, details]])

    async def finish(self, lease, outcome="done", **details):
        await self.release(lease)
        await self.settle(lease, outcome, **details)

    async def leave(self):
        for shard in self.seq:
            await self.crawl.redis.call("leave", [shard.crawl], self.wire | {"leave": True})

    async def miss_deadline(self):
        for shard in self.seq:
            await self.crawl.redis.client.zadd(shard["owners"], {self.name: 0}, xx=True)

    async def die(self):
        await self.miss_deadline()
        for shard in self.seq:
            await self.crawl.redis.client.delete(shard.alive(self.name))


def release_of(permit):
    return {"host": permit.host, "grant": permit.grant, "probe": permit.probe}


async def pass_time(crawl, seconds, host=HOST):
    """Move what is due for ``host`` and on its shard ``seconds`` nearer."""
    redis, shard, by = crawl.redis.client, crawl.shard_of(host), seconds * 1000
    if packed := await redis.get(shard.host(host)):
        state = msgpack.unpackb(packed)
        for field in state.keys() & {"grid", "last", "tat", "paused_until", "open_until"}:
            state[field] -= by
        await redis.set(shard.host(host), msgpack.packb(state), keepttl=True)
    for pattern in ("ready:*", "hungry:*", "delayed"):
        async for batch in crawl.redis.scan(shard.crawl, f"{shard.shard}crawl:*:{pattern}"):
            for key in batch:
                for name, _ in await redis.zrange(key, 0, -1, withscores=True):
                    await redis.zincrby(key, -by, name)


class Reader(ExitStack):
    """Reads every key of every primary, with no help from the code under test."""

    _READ = {
        b"string": ("GET",),
        b"none": ("GET",),  # A string that has just expired.
        b"list": ("LRANGE", 0, -1),
        b"set": ("SMEMBERS",),
        b"hash": ("HGETALL",),
        b"zset": ("ZRANGE", 0, -1),
    }

    def __init__(self, server):
        super().__init__()
        self.clients = [self.enter_context(node.client()) for node in server.primaries]
        self._kinds = {}

    def read(self, pattern="*"):
        found = {}
        for client in self.clients:
            keys, pipeline = client.keys(pattern), client.pipeline(transaction=False)
            for key in keys:
                if key not in self._kinds:
                    self._kinds[key] = client.type(key)
                command, *rest = self._READ[self._kinds[key]]
                pipeline.execute_command(command, key, *rest)
            found |= zip(map(bytes.decode, keys), pipeline.execute(), strict=True)
        return found
