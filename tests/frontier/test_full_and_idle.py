"""What a frontier client sends to a Redis that is full, and to one that has no work."""

import asyncio

import pytest

from tests.frontier.helpers import Owner, crawl_on, job, names
from tests.frontier.test_client import holding, send
from tests.support.servers import RedisServer


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


async def test_on_a_full_redis_an_answer_waits_only_for_its_own_children(server):
    async with crawl_on(server.url) as crawl:
        frontier, holder = await holding(crawl, job("early"))
        await Owner(crawl).enqueue(
            [job(name) for name in ("leaf", "links back", "parent", "vague")]
        )
        server.ask("CONFIG SET", "maxmemory", 1)
        frontier.enqueue(job("first child"), holder.leases[0])
        await frontier.exchange()
        holder.wanted = 10
        frontier.refresh()
        await frontier.exchange()
        early, leaf, links_back, parent, vague = holder.leases
        frontier.enqueue(known := job("early"), links_back)
        frontier.enqueue(job("second child" * 100), parent)
        for lease in (early, leaf, links_back, parent):
            frontier.settle(lease, "done")
        frontier.enqueue(job("anybody's child"))
        frontier.settle(vague, "done")
        await frontier.exchange()

        leased = await crawl.redis.client.hgetall(crawl.home.leases(frontier.owner))
        assert set(map(int, leased)) == {early.token, parent.token, vague.token}
        assert known.was_known
        server.ask("CONFIG SET", "maxmemory", 0)
        holder.wanted = 0
        assert await send(frontier)
        figures = await crawl.figures()
        assert (figures.tally["done"], figures.level["queued"], frontier.backlog) == (5, 3, 0)


async def test_a_full_redis_takes_only_as_much_as_finished_jobs_free(server):
    async with crawl_on(server.url) as crawl:
        frontier, holder = await holding(crawl, job("early"))
        await Owner(crawl).enqueue([job(letter * 2000) for letter in "abcde"])
        server.ask("CONFIG SET", "maxmemory", 1)
        frontier.enqueue(job("first child"), holder.leases[0])
        await frontier.exchange()
        holder.wanted = 10
        frontier.refresh()
        await frontier.exchange()
        holder.wanted = 0
        _, shrinks, grows, grows_more, handed_back, leaf = holder.leases

        async def done_and_queued():
            for _ in range(3):
                await frontier.exchange()
            figures = await crawl.figures()
            return figures.tally["done"], figures.level["queued"]

        for parent, size in ((grows_more, 3800), (grows, 3500), (shrinks, 1500)):
            frontier.enqueue(job("x" * size), parent)
            frontier.settle(parent, "done")
        frontier.enqueue(job("x"), handed_back)
        frontier.settle(handed_back, "back")
        assert await done_and_queued() == (1, 1)
        frontier.settle(leaf, "done")
        assert await done_and_queued() == (3, 2)
        leased = await crawl.redis.client.hgetall(crawl.home.leases(frontier.owner))
        assert {grows_more.token, handed_back.token} < set(map(int, leased))
        server.ask("CONFIG SET", "maxmemory", 0)
        assert await done_and_queued() == (4, 6)


async def test_a_skipped_job_pays_for_nothing_because_redis_remembers_it(server):
    async with crawl_on(server.url) as crawl:
        frontier, holder = await holding(crawl, job("parent"), job("s" * 9000))
        parent, skipped = holder.leases
        server.ask("CONFIG SET", "maxmemory", 1)
        frontier.enqueue(job("c" * 5000), parent)
        await frontier.exchange()
        frontier.settle(skipped, "skip", label="robots")
        frontier.settle(parent, "done")
        for _ in range(3):
            await frontier.exchange()
        assert (await crawl.figures()).level["queued"] == 0


async def test_an_idle_client_writes_nothing_and_still_finds_new_work(server):
    async with crawl_on(server.url) as crawl:
        frontier, holder = await holding(crawl)
        holder.wanted = 10

        async def poll(times):
            for _ in range(times):
                await asyncio.sleep(await frontier.exchange() + 0.001)
            return server.client().info("persistence")["rdb_changes_since_last_save"]

        assert await poll(6) == await poll(4)
        await Owner(crawl).enqueue([job("new")])
        await poll(1)
        assert names(holder.leases) == ["new"]


async def test_one_answer_leases_only_a_few_large_jobs(server):
    async with crawl_on(server.url) as crawl:
        owner = Owner(crawl)
        await owner.enqueue([job(f"{number}{'x' * 2**20}") for number in range(6)])
        assert [len(await owner.lease()) for _ in range(2)] == [4, 2]
