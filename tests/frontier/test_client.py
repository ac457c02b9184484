"""A real frontier client, stepped one exchange at a time, against a Redis that misbehaves."""

import asyncio

import pytest

from crawler.frontier.client import JOBS_A_CALL, FrontierClient
from crawler.frontier.leases import LeaseHolder
from crawler.frontier.runs import Run
from tests.frontier.helpers import HOST, LONG, Owner, crawl_on, job, jobs, names, pass_time, terms
from tests.support.relay import Relay
from tests.support.servers import RedisServer


class Holder(LeaseHolder):
    def __init__(self):
        self.wanted, self.leases, self.losses = 0, [], 0

    def want(self):
        return self.wanted

    def has_jobs(self):
        return bool(self.leases)

    def on_leased(self, leases):
        self.leases += leases

    def on_lost(self):
        self.leases, self.losses = [], self.losses + 1


async def send(frontier):
    """One exchange with every shard. False if its leases were lost."""
    flushed = frontier.flush()
    await frontier.exchange()
    return flushed.result()


async def holding(crawl, *new):
    """A client that has leased ``new``, and wants no more."""
    crawl.redis.waits_out_outages = True
    holder = Holder()
    frontier = FrontierClient(crawl, terms(), "worker")
    frontier.holder = holder
    frontier.enter(Run(id=1, generation=1))
    for one in new:
        frontier.enqueue(one)
    holder.wanted = 1000
    assert await send(frontier)
    holder.wanted = 0
    assert len(holder.leases) == len(new)
    return frontier, holder


@pytest.fixture
def server(tmp_path):
    """Keeps only what ``SAVE`` wrote."""
    with RedisServer(tmp_path / "redis") as server:
        yield server


async def test_a_rewound_redis_voids_the_tenure_and_the_parent_runs_again(server):
    async with crawl_on(server.url) as crawl:
        frontier, holder = await holding(crawl, job("parent"))
        (parent,), first_owner = holder.leases, frontier.owner
        server.ask("SAVE")
        frontier.enqueue(job("child"))
        assert await send(frontier)
        server.restart()

        frontier.settle(parent, "done")
        assert not await send(frontier)
        assert holder.losses == 1
        assert frontier.owner != first_owner
        frontier.settle(parent, "done")
        holder.wanted = 10
        assert await send(frontier)
        assert names(holder.leases) == ["parent"]
        assert (await crawl.figures()).tally["done"] == 0


async def test_a_lost_reply_loses_no_lease_and_counts_nothing_twice(server):
    with Relay(server.port) as relay:
        async with crawl_on(relay.through(server.url)) as crawl:
            frontier, holder = await holding(crawl, job("parent"))
            frontier.enqueue(child := job("child"))
            frontier.settle(holder.leases.pop(), "done")
            holder.wanted = 10
            relay.drop_next_reply(b"EVALSHA")
            assert await send(frontier)
            figures = await crawl.figures()
    assert relay.dropped_replies == 1
    assert names(holder.leases) == ["child"]
    assert not child.was_known
    assert (figures.tally["done"], figures.open) == (1, 1)


async def test_a_full_redis_still_lets_one_worker_publish_its_links(server):
    async with crawl_on(server.url) as crawl:
        server.ask("CONFIG SET", "maxmemory", 1)
        accepted = []
        for worker in ("first", "second"):
            asked = {"name": "tasks_lock", "worker": worker, "lease": 60_000}
            reply = await crawl.redis.call("broker_lock", [crawl.home.crawl], asked)
            accepted.append(bool(reply[b"accepted"]))
        server.ask("CONFIG SET", "maxmemory", 0)
    assert accepted == [True, False]


async def test_a_full_redis_acknowledges_no_parent_before_its_children(server):
    async with crawl_on(server.url) as crawl:
        frontier, holder = await holding(crawl, job("parent"))
        server.ask("CONFIG SET", "maxmemory", 1)
        frontier.enqueue(job("child"))
        frontier.settle(holder.leases.pop(), "done")
        flushed = frontier.flush()
        for _ in range(3):
            await frontier.exchange()
        assert frontier.is_full
        assert not flushed.done()
        assert (await crawl.figures()).tally["done"] == 0
        server.ask("CONFIG SET", "maxmemory", 0)
        await frontier.exchange()
        assert flushed.result()
        figures = await crawl.figures()
        assert (figures.tally["done"], figures.level["queued"]) == (1, 1)


async def test_children_on_any_shard_are_queued_before_their_parent_is_done(crawl, monkeypatch):
    frontier, holder = await holding(crawl, job("parent"))
    children = jobs(2 * JOBS_A_CALL + 1) + [job(n, f"host-{n}.test") for n in range(20)]
    for child in children:
        frontier.enqueue(child)
    frontier.settle(holder.leases.pop(), "done")
    readings, call, lock = [], crawl.redis.call, asyncio.Lock()

    async def call_and_look(name, *arguments):
        if name != "exchange":
            return await call(name, *arguments)
        async with lock:
            reply = await call(name, *arguments)
            figures = await crawl.figures()
        readings.append((figures.tally["done"], figures.level["queued"]))
        return reply

    monkeypatch.setattr(crawl.redis, "call", call_and_look)
    assert await send(frontier)
    assert len(readings) >= 3
    assert {queued for done, queued in readings if done} == {len(children)}


async def test_a_reaped_tenure_keeps_its_new_jobs_but_not_its_answers(crawl, owner):
    frontier, holder = await holding(crawl, job("parent"))
    await crawl.redis.client.zadd(crawl.shard_of(HOST)["owners"], {frontier.owner: 0})
    await owner.on(HOST)
    frontier.enqueue(job("child"))
    frontier.settle(holder.leases.pop(), "done")
    assert not await send(frontier)
    assert await send(frontier)
    figures = await crawl.figures()
    assert (figures.tally["done"], figures.tally["expired"], figures.open) == (0, 1, 2)


async def test_leaving_sends_the_last_answers_and_hands_the_rest_back_unspent(crawl):
    frontier, holder = await holding(crawl, job("finished"), job("untouched"))
    frontier.settle(holder.leases[0], "done")
    frontier.leave()
    await frontier.work()
    (lease,) = await Owner(crawl, terms(concurrency=1)).lease()
    assert (lease.job.payload, lease.job.expiries) == (b"untouched", 0)
    assert (await crawl.figures()).tally["done"] == 1


async def test_a_worker_can_hand_its_jobs_back_to_a_full_redis(server):
    async with crawl_on(server.url) as crawl:
        owner = Owner(crawl)
        await owner.enqueue(jobs(1))
        await owner.lease()
        server.ask("CONFIG SET", "maxmemory", 1)
        await owner.leave()
        assert (await crawl.figures()).level["queued"] == 1


async def test_a_stale_answer_does_not_undo_entering_the_later_run(server):
    async with crawl_on(server.url) as crawl:
        frontier, _ = await holding(crawl)
        await Owner(crawl, run=2).on(HOST)
        sending = asyncio.create_task(send(frontier))
        await asyncio.sleep(0)
        frontier.enter(later := Run(id=2, generation=2))
        await sending
        assert frontier.run == later


async def test_nothing_waits_for_a_heartbeat_while_the_client_has_no_run(crawl):
    frontier, _ = await holding(crawl)
    await Owner(crawl, run=2).on(HOST)
    assert not await send(frontier)
    with pytest.raises(StopIteration):
        frontier.yield_to_heartbeat().send(None)


@pytest.mark.parametrize("crashes", [2, 3], ids=["suspect", "solo"])
async def test_a_round_leases_one_suspect_however_many_shards_have_some(any_redis, crashes):
    async with crawl_on(any_redis.url) as crawl:
        frontier, holder = await holding(crawl)
        hosts = [f"host{number}.test" for number in range(12)]
        await Owner(crawl).enqueue([job(host, host) for host in hosts])
        for _ in range(crashes):
            for host in hosts:
                doomed = Owner(crawl)
                await doomed.lease(host=host, empty_handed=True, reap=False)
                await doomed.die()
            for host in hosts:
                await Owner(crawl).on(host)
            for host in hosts:
                await pass_time(crawl, LONG, host)
        holder.wanted, done = 100, []
        async with asyncio.timeout(30):
            while len(done) < len(hosts):
                # Every round calls every shard, as on a busy worker.
                frontier.refresh()
                await frontier.exchange()
                assert len(holder.leases) <= 1
                if holder.leases:
                    done.append(lease := holder.leases.pop())
                    frontier.settle(lease, "done")
        assert {lease.job.expiries for lease in done} == {crashes}
