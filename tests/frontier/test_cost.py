"""The batching that keeps a job cheap for Redis, and what must hold in spite of it."""

import asyncio
import itertools

import msgpack
import pytest

from crawler.errors import FleetError
from crawler.frontier.batches import BYTES_A_CALL
from tests.frontier.helpers import HOST, Owner, crawl_on, job, jobs, names, release_of, terms
from tests.frontier.test_client import holding
from tests.frontier.test_permits import neighbour

on_a_cluster = pytest.mark.parametrize("any_redis", ["cluster"], indirect=True)


async def busy(crawl, *new):
    """A client that has leased ``new`` beside another job, and wants more."""
    frontier, holder = await holding(crawl, job("under way"), *new)
    holder.wanted = 16
    return frontier, holder


def on_another_node(crawl, cluster):
    """A host that is not on ``HOST``'s node, and every node but that one."""
    home = crawl.redis.client.get_node_from_key(crawl.shard_of(HOST).crawl).port
    far = next(
        host
        for host in (f"host-{number}.test" for number in itertools.count())
        if crawl.redis.client.get_node_from_key(crawl.shard_of(host).crawl).port != home
    )
    return far, [node for node in cluster.primaries if node.port != home]


@on_a_cluster
async def test_a_busy_worker_calls_a_shard_once_a_round_and_children_go_first(any_redis):
    async with crawl_on(any_redis.url) as crawl:
        frontier, holder = await busy(crawl, job("parent"))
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

        crawl.redis.call = call_and_look
        for number in range(8):
            frontier.enqueue(job(number, f"host-{number}.test" if number else HOST))
        frontier.settle(holder.leases.pop(), "done")
        await frontier.exchange()
        assert len(called) == len(set(called))
        assert readings[-1] == (0, 10)
        frontier.enqueue(job("later"))
        await frontier.exchange()
        assert readings[-1] == (1, 11)


async def test_a_call_that_fails_half_way_keeps_the_jobs_that_it_took(crawl, owner):
    shard, broken = crawl.shard_of(HOST), neighbour(crawl)
    await owner.enqueue(jobs(1) + jobs(1, broken))
    await crawl.redis.client.set(shard.lanes("default", broken), "not a sorted set")
    with pytest.raises(FleetError, match="WRONGTYPE"):
        await owner.lease()
    assert await crawl.redis.client.hlen(shard.leases(owner.name)) == 1


async def test_the_repeat_of_a_call_that_failed_hands_back_the_jobs_that_it_took(crawl, owner):
    shard, broken = crawl.shard_of(HOST), neighbour(crawl)
    await owner.enqueue(jobs(1) + jobs(1, broken))
    lanes = shard.lanes("default", broken)
    await crawl.redis.client.set(lanes, "not a sorted set")
    with pytest.raises(FleetError, match="WRONGTYPE"):
        await owner.lease()
    await crawl.redis.client.delete(lanes)
    await crawl.redis.client.zadd(lanes, {"0": 0})
    await owner.repeat(shard)
    await owner.leave()
    assert {lease.job.host for lease in await Owner(crawl).lease()} == {HOST, broken}


async def test_children_that_a_failed_call_did_not_queue_are_new_to_the_next(crawl, owner):
    shard, broken = crawl.shard_of(HOST), neighbour(crawl)
    children = [job("first"), job("spoilt", broken), job("last", broken, priority=1)]
    await owner.enqueue([earlier := job("earlier")])
    await crawl.redis.client.set(queue := shard.queue("default", broken, 0), "not a list")
    with pytest.raises(FleetError, match="WRONGTYPE"):
        await owner.on(HOST, new=[earlier, *children])
    await crawl.redis.client.delete(queue)
    await (successor := Owner(crawl)).enqueue([earlier, *children])
    assert sorted(names(await successor.lease())) == ["earlier", "first", "last", "spoilt"]


async def test_one_call_settles_more_jobs_than_a_command_takes(crawl):
    owner = Owner(crawl)
    await owner.enqueue(jobs(1000))
    leases = await owner.lease(1000)
    answers = [[lease.token, "done"] for lease in leases for _ in range(9)]
    await owner.on(HOST, answers=answers, releases=[HOST] * 9000)
    figures = await crawl.figures()
    assert (figures.tally["done"], figures.open) == (1000, 0)


@on_a_cluster
@pytest.mark.parametrize("mark", ["solo", "suspect"])
async def test_a_suspect_that_is_done_is_not_blamed_for_the_next_jobs_crash(any_redis, mark):
    async with crawl_on(any_redis.url) as crawl:
        frontier, holder = await busy(crawl, job("suspect"))
        setattr(suspect := holder.leases.pop(), mark, True)
        frontier.enqueue(job("child"))
        frontier.settle(suspect, "done")
        await frontier.exchange()
        assert "child" in names(holder.leases)
        assert (await crawl.figures()).tally["done"] == 1


@on_a_cluster
async def test_a_worker_that_says_it_has_no_jobs_has_no_leases_in_redis(any_redis):
    async with crawl_on(any_redis.url) as crawl:
        frontier, holder = await holding(crawl, job("parent"))
        holder.wanted = 16
        frontier.enqueue(job("child"))
        frontier.settle(holder.leases.pop(), "done")
        await frontier.exchange()
        assert (await crawl.figures()).level["leased"] == len(holder.leases) == 1


@on_a_cluster
async def test_a_steady_flow_of_new_jobs_does_not_hold_up_a_large_answer(any_redis):
    async with crawl_on(any_redis.url) as crawl:
        frontier, holder = await busy(crawl, job("upload"))
        frontier.settle(holder.leases.pop(), "dead", label="http", payload=bytes(BYTES_A_CALL))
        for number in range(2):
            frontier.enqueue(job(number))
            await frontier.exchange()
        assert (await crawl.figures()).tally["dead"] == 1


@on_a_cluster
async def test_a_node_that_fills_up_holds_back_only_the_parent_of_what_it_refused(any_redis):
    async with crawl_on(any_redis.url) as crawl:
        frontier, holder = await busy(crawl, job("first"), job("second"))
        far, others = on_another_node(crawl, any_redis)
        _, first, second = holder.leases
        frontier.enqueue(job("fits", far), first)
        frontier.settle(first, "done")
        await frontier.exchange()
        for node in others:
            node.ask("CONFIG SET", "maxmemory", 1)
        frontier.enqueue(job("refused", far), second)
        frontier.settle(second, "done")
        for _ in range(3):
            await frontier.exchange()
        assert frontier.is_full
        assert (await crawl.figures()).tally["done"] == 1
        for node in others:
            node.ask("CONFIG SET", "maxmemory", 0)
        await frontier.exchange()
        figures = await crawl.figures()
        assert (figures.tally["done"], figures.open, frontier.backlog) == (2, 3, 0)


@on_a_cluster
@pytest.mark.parametrize("parent_is_known", [True, False])
async def test_memory_freed_on_one_node_pays_for_no_job_on_another(any_redis, parent_is_known):
    async with crawl_on(any_redis.url) as crawl:
        frontier, holder = await holding(crawl)
        far, others = on_another_node(crawl, any_redis)
        await Owner(crawl).enqueue([job(letter * 9000) for letter in "ab"])
        for node in others:
            node.ask("CONFIG SET", "maxmemory", 1)
        try:
            frontier.enqueue(job("refused", far), False)
            holder.wanted = 1000
            frontier.refresh()
            await frontier.exchange()
            holder.wanted, (parent, leaf) = 0, holder.leases
            frontier.settle(leaf, "done")
            frontier.enqueue(job("c" * 5000, far), parent if parent_is_known else True)
            frontier.settle(parent, "done")
            for _ in range(3):
                await frontier.exchange()
        finally:
            for node in others:
                node.ask("CONFIG SET", "maxmemory", 0)
        figures = await crawl.figures()
        assert (figures.tally["done"], figures.level["queued"]) == (1, 0)
        await frontier.exchange()
        figures = await crawl.figures()
        assert (figures.tally["done"], figures.level["queued"]) == (2, 2)


async def test_a_call_that_fails_half_way_leaves_the_run_open_and_no_permit_taken(crawl):
    owner, broken = Owner(crawl, terms(concurrency=1)), neighbour(crawl)
    shard = crawl.shard_of(HOST)
    await owner.enqueue([job("parent", broken)])
    (parent,) = await owner.lease()
    await owner.release(parent)
    await owner.enqueue([job("spoilt", broken)])
    lanes = shard.lanes("default", broken)
    await crawl.redis.client.set(lanes, "not a sorted set")
    await crawl.redis.client.zadd(shard.ready("default"), {HOST: 0})
    with pytest.raises(FleetError, match="WRONGTYPE"):
        await owner.on(HOST, new=jobs(3), answers=[[parent.token, "done"]], want=10)
    level = (await crawl.figures()).level
    assert (level["queued"], level["leased"]) == (3, 1)

    await crawl.redis.client.delete(lanes)
    await crawl.redis.client.zadd(lanes, {"0": 0})
    await owner.leave()
    assert {lease.job.host for lease in await Owner(crawl, terms(1)).lease()} == {HOST, broken}
    assert (await crawl.figures()).open == 4


@pytest.mark.parametrize(
    "trouble",
    [
        {"strike": 0.5, "failure": "timeout"},
        {"strike": 1, "failure": "timeout"},
        {"pause": 60_000},
        {"slow": True},
    ],
    ids=["strike", "breaker", "pause", "slowed"],
)
async def test_a_hosts_name_alone_does_what_the_report_of_a_success_does(crawl, owner, trouble):
    hosts = HOST, neighbour(crawl)
    await owner.enqueue([one for host in hosts for one in jobs(3, host)])
    leases = await owner.lease()
    short, full = ([one.permit for one in leases if one.job.host == host] for host in hosts)
    releases = [release_of(own[1]) | {"answered": True} | trouble for own in (short, full)]
    releases += [HOST, release_of(full[0]) | {"answered": True, "ok": True}]
    await owner.on(HOST, releases=releases)
    packed = [await crawl.redis.client.get(crawl.shard_of(host).host(host)) for host in hosts]
    by_name, by_report = (msgpack.unpackb(one) | {"phase": 0, "undo": 0} for one in packed)
    assert by_name == by_report
    assert by_name["holders"] == {owner.name: 1}
