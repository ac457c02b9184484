"""The batching that keeps a job cheap for Redis, and what must hold in spite of it."""

import asyncio

import pytest

from crawler.errors import FleetError
from tests.frontier.helpers import HOST, Owner, crawl_on, job, jobs
from tests.frontier.test_client import holding
from tests.frontier.test_permits import neighbour


@pytest.mark.parametrize("any_redis", ["cluster"], indirect=True)
async def test_a_busy_worker_calls_a_shard_once_a_round_and_children_go_first(any_redis):
    async with crawl_on(any_redis.url) as crawl:
        frontier, holder = await holding(crawl, job("parent"))
        called, readings, call, lock = [], [], crawl.redis.call, asyncio.Lock()

        async def call_and_look(name, routing, *arguments):
            if name != "exchange":
                return await call(name, routing, *arguments)
            async with lock:
                reply = await call(name, routing, *arguments)
                figures = await crawl.figures()
            called.append(routing[0])
            readings.append((figures.tally["done"], figures.level["added"]))
            return reply

        crawl.redis.call, holder.wanted = call_and_look, 1
        for number in range(8):
            frontier.enqueue(job(number, f"host-{number}.test" if number else HOST))
        frontier.settle(holder.leases.pop(), "done")
        await frontier.exchange()
        assert len(called) == len(set(called))
        assert readings[-1] == (0, 9)
        frontier.enqueue(job("later"))
        await frontier.exchange()
        assert readings[-1] == (1, 10)


async def test_a_call_that_fails_half_way_keeps_the_jobs_that_it_took(crawl, owner):
    shard, broken = crawl.shard_of(HOST), neighbour(crawl)
    await owner.enqueue(jobs(1) + jobs(1, broken))
    await crawl.redis.client.set(shard.lanes("default", broken), "not a sorted set")
    with pytest.raises(FleetError, match="WRONGTYPE"):
        await owner.lease()
    assert await crawl.redis.client.hlen(shard.leases(owner.name)) == 1


async def test_one_call_settles_more_jobs_than_a_command_takes(crawl):
    owner = Owner(crawl)
    await owner.enqueue(jobs(1000))
    leases = await owner.lease(1000)
    answers = [[lease.token, "done"] for lease in leases for _ in range(9)]
    await owner.on(HOST, answers=answers, releases=[HOST] * 9000)
    figures = await crawl.figures()
    assert (figures.tally["done"], figures.open) == (1000, 0)
