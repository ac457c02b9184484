"""A real tenure, stepped one exchange at a time, against a Redis that misbehaves."""

import asyncio

import pytest

from crawler.frontier.runs import Run
from crawler.frontier.tenure import JOBS_A_CALL, Tenure
from tests.frontier.helpers import HOST, Owner, crawl_on, job, jobs, names, terms
from tests.support.relay import Relay
from tests.support.servers import RedisServer


class Holder:
    def __init__(self):
        self.wanted, self.leases, self.losses = 0, [], 0

    def want(self):
        return self.wanted

    def is_empty_handed(self):
        return not self.leases

    def is_well_stocked(self):
        return False

    def waiting_hosts(self):
        return ()

    def on_leased(self, leases):
        self.leases += leases

    def on_lost(self):
        self.leases, self.losses = [], self.losses + 1


async def send(tenure):
    """One exchange with every shard. False if the tenure was lost."""
    flushed = tenure.flush()
    await tenure.exchange()
    return flushed.result()


async def holding(crawl, *new):
    """A tenure that has leased ``new``, and wants no more."""
    crawl.redis.patient = True
    holder = Holder()
    tenure = Tenure(crawl, terms(), holder, "worker")
    tenure.enter(Run(id=1, generation=1))
    for one in new:
        tenure.enqueue(one)
    holder.wanted = 1000
    assert await send(tenure)
    holder.wanted = 0
    assert len(holder.leases) == len(new)
    return tenure, holder


@pytest.fixture
def server(tmp_path):
    """Keeps only what ``SAVE`` wrote."""
    with RedisServer(tmp_path / "redis") as server:
        yield server


async def test_a_rewound_redis_voids_the_tenure_and_the_parent_runs_again(server):
    async with crawl_on(server.url) as crawl:
        tenure, holder = await holding(crawl, job("parent"))
        (parent,), first_owner = holder.leases, tenure.owner
        server.ask("SAVE")
        tenure.enqueue(job("child"))
        assert await send(tenure)
        server.restart()

        tenure.settle(parent, "done")
        assert not await send(tenure)
        assert holder.losses == 1
        assert tenure.owner != first_owner
        tenure.settle(parent, "done")
        holder.wanted = 10
        assert await send(tenure)
        assert names(holder.leases) == ["parent"]
        assert (await crawl.figures()).tally["done"] == 0


async def test_a_lost_reply_loses_no_lease_and_counts_nothing_twice(server):
    with Relay(server.port) as relay:
        async with crawl_on(relay.through(server.url)) as crawl:
            tenure, holder = await holding(crawl, job("parent"))
            tenure.enqueue(child := job("child"))
            tenure.settle(holder.leases.pop(), "done")
            holder.wanted = 10
            relay.drop_next_reply(b"EVALSHA")
            assert await send(tenure)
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
        tenure, holder = await holding(crawl, job("parent"))
        server.ask("CONFIG SET", "maxmemory", 1)
        tenure.enqueue(job("child"))
        tenure.settle(holder.leases.pop(), "done")
        flushed = tenure.flush()
        for _ in range(3):
            await tenure.exchange()
        assert tenure.is_full
        assert not flushed.done()
        assert (await crawl.figures()).tally["done"] == 0
        server.ask("CONFIG SET", "maxmemory", 0)
        await tenure.exchange()
        assert flushed.result()
        figures = await crawl.figures()
        assert (figures.tally["done"], figures.level["queued"]) == (1, 1)


async def test_children_on_any_shard_are_queued_before_their_parent_is_done(crawl, monkeypatch):
    tenure, holder = await holding(crawl, job("parent"))
    children = jobs(2 * JOBS_A_CALL + 1) + [job(n, f"host-{n}.test") for n in range(20)]
    for child in children:
        tenure.enqueue(child)
    tenure.settle(holder.leases.pop(), "done")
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
    assert await send(tenure)
    assert len(readings) >= 3
    assert {queued for done, queued in readings if done} == {len(children)}


async def test_a_reaped_tenure_keeps_its_new_jobs_but_not_its_answers(crawl, owner):
    tenure, holder = await holding(crawl, job("parent"))
    await crawl.redis.client.zadd(crawl.shard_of(HOST)["owners"], {tenure.owner: 0})
    await owner.on(HOST)
    tenure.enqueue(job("child"))
    tenure.settle(holder.leases.pop(), "done")
    assert not await send(tenure)
    assert await send(tenure)
    figures = await crawl.figures()
    assert (figures.tally["done"], figures.tally["expired"], figures.open) == (0, 1, 2)


async def test_leaving_sends_the_last_answers_and_hands_the_rest_back_unspent(crawl):
    tenure, holder = await holding(crawl, job("finished"), job("untouched"))
    tenure.settle(holder.leases[0], "done")
    tenure.leave()
    await tenure.work()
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
        tenure, _ = await holding(crawl)
        await Owner(crawl, run=2).on(HOST)
        sending = asyncio.create_task(send(tenure))
        await asyncio.sleep(0)
        tenure.enter(later := Run(id=2, generation=2))
        await sending
        assert tenure.run == later
