"""Requests that stay on their worker, against a full Redis, several shards and followers."""

from dataclasses import replace

import pytest

from crawler.frontier.jobs import StoredJob
from crawler.scheduling.family import claim
from tests.frontier.helpers import HOST, Owner, crawl_on, job, names
from tests.frontier.test_client import holding, send
from tests.frontier.test_followers import redirected
from tests.support.servers import RedisServer

ORIGIN = (b"parent", 1)


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


def made_up_lease(parent, local):
    stored = replace(parent.job, id=local.id, host=local.host, payload=local.payload)
    return replace(parent, token=-1, job=stored)


async def test_on_a_full_redis_a_request_stays_new_to_the_parent_that_runs_again(server):
    async with crawl_on(server.url) as crawl:
        frontier, _ = await holding(crawl)
        frontier.enqueue(claim(job("local"), ORIGIN))
        assert await send(frontier)
        server.ask("CONFIG SET", "maxmemory", 1)
        frontier.enqueue(own := claim(job("local"), ORIGIN))
        frontier.enqueue(anothers := claim(job("local"), (b"another", 1)))
        await frontier.exchange()
        server.ask("CONFIG SET", "maxmemory", 0)
        assert await send(frontier)
    assert (own.was_known, anothers.was_known) == (False, True)


async def test_on_a_full_redis_a_parent_waits_for_the_children_of_its_local_requests(server):
    async with crawl_on(server.url) as crawl:
        frontier, holder = await holding(crawl)
        frontier.enqueue(job("parent"))
        assert await send(frontier)
        server.ask("CONFIG SET", "maxmemory", 1)
        frontier.enqueue(job("a start"), parent=False)
        await frontier.exchange()
        holder.wanted = 1
        frontier.refresh()
        await frontier.exchange()
        (parent,) = holder.leases
        frontier.enqueue(job("grandchild"), made_up_lease(parent, job("local")))
        frontier.settle(parent, "moved")
        await frontier.exchange()
        assert (await crawl.figures()).level["leased"] == 1


@pytest.mark.parametrize("any_redis", ["cluster"], indirect=True)
async def test_a_dead_letter_on_another_shard_is_stored_before_its_parent_is_done(any_redis):
    async with crawl_on(any_redis.url) as crawl:
        frontier, holder = await holding(crawl, job("parent"))
        hosts = (f"host-{number}.test" for number in range(100))
        far = next(host for host in hosts if crawl.shard_of(host) is not crawl.shard_of(HOST))
        lease = made_up_lease(holder.leases[0], job("local", far))
        # That shard has reaped the worker, and will refuse the letter.
        await crawl.redis.client.delete(crawl.shard_of(far)[f"session:{frontier.owner}"])
        frontier.settle(lease, "dead", label="forbidden", row=lease.job.row())
        frontier.settle(holder.leases[0], "done")
        assert not await send(frontier)
        figures = await crawl.figures()
    assert (figures.tally["done"], figures.open) == (0, 1)


async def test_a_follower_waits_for_a_local_request_that_has_no_parent_on_its_shard(crawl):
    frontier, holder = await holding(crawl, job("redirected"))
    holder.has_local_requests = lambda: True
    frontier.enqueue(claim(target := job("local"), (b"start", 1)))
    frontier.enqueue(redirected(1, target))
    frontier.settle(holder.leases[0], "moved")
    assert await send(frontier)
    lease = made_up_lease(holder.leases[0], target)
    frontier.settle(lease, "dead", label="forbidden", row=lease.job.row())
    holder.has_local_requests = lambda: False
    assert await send(frontier)
    figures = await crawl.figures()
    assert (figures.open, figures.level["dead"], figures.tally["skipped"]) == (0, 2, 0)


@pytest.mark.parametrize("is_delivered", [False, True])
async def test_a_follower_is_a_duplicate_only_of_a_local_request_that_was_done(owner, is_delivered):
    await owner.enqueue([claim(target := job("local"), ORIGIN)])
    if is_delivered:
        row = StoredJob(target.id, HOST, target.pool, 0, 0, 0, b"").row()
        await owner.on(HOST, answers=[[-1, "done", {"row": row}]])
        await owner.enqueue([claim(target, ORIGIN)])
    await owner.enqueue([redirected(1, target)])
    leases = await owner.lease()
    assert names(leases) == ([] if is_delivered else ["1"])
    for lease in leases:
        await owner.finish(lease)
    figures = await owner.crawl.figures()
    assert (figures.open, figures.tally["skipped:duplicate"]) == (0, is_delivered)


@pytest.mark.parametrize("how", ["leaves", "is lost"])
async def test_a_parent_that_is_handed_back_unsettled_is_known_to_have_run(owner, how):
    """Only then does its next worker ask Redis about a link that it remembers."""
    await owner.enqueue([job("parent")])
    await owner.release(*await owner.lease())
    await owner.on(HOST, new=[claim(job("local"), ORIGIN)], has_locals=True)
    if how == "leaves":
        await owner.leave()
    else:
        await owner.exchange(owner.crawl.shard_of(HOST), seq=99)
    (lease,) = await Owner(owner.crawl).lease()
    assert (lease.job.expiries, lease.solo) == (1, False)
