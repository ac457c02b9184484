"""The short ways through an exchange do what the long ones do, and give way to them in time."""

import re
from importlib.resources import files

import msgpack
import pytest

from crawler.frontier.crawl import Crawl
from crawler.frontier.shards import TURNS
from tests.frontier.helpers import HOST, LONG, Owner, crawl_on, job, jobs, names, release_of, terms
from tests.frontier.test_client import holding
from tests.frontier.test_cost import on_a_cluster
from tests.frontier.test_permits import neighbour


async def packed_state(crawl, host=HOST):
    return await crawl.redis.client.get(crawl.shard_of(host).host(host))


async def is_plain(crawl):
    return (await packed_state(crawl)).startswith(b"\xde")


async def plain_host(crawl, own_terms, waiting=20):
    """An owner that holds one permit of a host whose state is plain."""
    owner = Owner(crawl, own_terms)
    await owner.enqueue(jobs(waiting))
    assert await owner.lease(1)
    assert await is_plain(crawl)
    return owner


@pytest.mark.parametrize("held", [1, 3, 128, 300])
async def test_a_plain_host_counts_its_permits_and_grants(crawl, held):
    owner = await plain_host(crawl, terms(), waiting=400)
    leases = await owner.lease(held) + await owner.lease(2)
    assert [lease.permit.grant for lease in leases] == list(range(2, held + 4))
    assert names(leases) == [f"{HOST}/{number}" for number in range(1, held + 3)]
    await owner.on(HOST, releases=[HOST] * 3)
    state = msgpack.unpackb(await packed_state(crawl))
    assert (state["holders"], state["grants"]) == ({owner.name: held}, held + 3)
    await owner.on(HOST, releases=[HOST] * (held + 1))
    assert not msgpack.unpackb(await packed_state(crawl))["holders"]
    assert await crawl.redis.client.pttl(crawl.shard_of(HOST).host(HOST)) > 0


async def test_a_plain_host_is_left_as_a_full_report_leaves_it(crawl, owner):
    hosts = HOST, neighbour(crawl)
    await owner.enqueue(jobs(3) + jobs(3, hosts[1]))
    *_, other = sorted(await owner.lease(), key=lambda lease: lease.job.host != HOST)
    report = release_of(other.permit) | {"answered": True, "ok": True}
    await owner.on(HOST, releases=[HOST, report])
    short, long = [msgpack.unpackb(await packed_state(crawl, host)) for host in hosts]
    assert short | {"phase": 0} == long | {"phase": 0}


async def test_a_plain_host_that_was_full_is_due_as_soon_as_a_permit_is_back(crawl):
    owner, ready = await plain_host(crawl, terms(concurrency=3)), crawl.shard_of(HOST).ready
    assert [len(await owner.lease(want)) for want in (1, 1, 1)] == [1, 1, 0]
    await crawl.redis.client.zincrby(ready("default"), LONG * 1000, HOST)
    assert await is_plain(crawl)
    assert len(await owner.lease(releases=[HOST])) == 1


@pytest.mark.parametrize("name", ["news", "another"], ids=["worker", "crawl"])
async def test_others_count_the_permits_of_a_plain_host(crawl, name):
    first = await plain_host(crawl, terms(concurrency=4))
    assert len(await first.lease(2)) == 2
    await (second := Owner(Crawl(crawl.redis, name), terms(concurrency=4))).enqueue(jobs(20))
    assert len(await second.lease(2)) == 1
    assert not await first.lease(1)
    assert not await is_plain(crawl)


@pytest.mark.parametrize("limits", [{"delay": LONG}, {"concurrency": 1}])
async def test_a_stricter_worker_slows_a_plain_host_at_once(crawl, limits):
    owner = await plain_host(crawl, terms())
    await Owner(crawl, terms(**limits)).on(HOST)
    assert not await owner.lease(1)


@pytest.mark.parametrize("report", [{"crawl_delay": LONG * 1000}, {"answered": True, "pause": 1e6}])
async def test_a_report_beside_a_success_holds_up_a_plain_host(crawl, report):
    owner = await plain_host(crawl, terms())
    (lease,) = await owner.lease(1)
    assert not await owner.lease(1, releases=[HOST, release_of(lease.permit) | report])
    assert not await owner.lease(1)


async def test_one_lease_goes_down_a_plain_hosts_priorities(crawl):
    owner = await plain_host(crawl, terms(), waiting=1)
    await owner.enqueue([job(number, priority=-(number // 10)) for number in range(25)])
    assert names(await owner.lease()) == [str(number) for number in range(25)]
    assert not await crawl.redis.client.exists(crawl.shard_of(HOST).ready("default"))


@pytest.mark.parametrize("plain", [True, False], ids=["plain", "paced"])
async def test_large_jobs_behind_a_small_one_keep_to_the_bound_of_an_answer(crawl, plain):
    owner = await plain_host(crawl, terms(), waiting=1)
    if not plain:
        await Owner(crawl, terms(rate=LONG, burst=LONG)).on(HOST)
    large = [f"{number}{'x' * 2**21}" for number in range(5)]
    await owner.enqueue([job(name) for name in ["small", *large]])
    answers = [names(await owner.lease()) for _ in range(3)]
    assert [[name[0] for name in own] for own in answers] == [["s", "0", "1"], ["2", "3"], ["4"]]
    assert msgpack.unpackb(await packed_state(crawl))["holders"] == {owner.name: 7}
    level = (await crawl.figures()).level
    assert (level["queued"], level["leased"]) == (0, 7)


async def test_a_token_alone_settles_a_job_once(crawl, owner):
    """Beyond the first thousand, whose deliveries are recorded, a job is not even read."""
    await owner.enqueue(jobs(1000) + jobs(5, neighbour(crawl)))
    for done in (1000, 1005):
        tokens = [str(lease.token) for lease in await owner.lease(1000)]
        await owner.on(HOST, answers=tokens + tokens[:2])
        await owner.on(HOST, answers=tokens[:2])
        figures = await crawl.figures()
        assert (figures.tally["done"], figures.level["leased"]) == (done, 0)


async def test_a_repeat_has_the_same_jobs_though_the_answer_is_kept_without_them(crawl, owner):
    shard = crawl.shard_of(HOST)
    await owner.enqueue(jobs(20))
    reply = await owner.on(HOST, want=20)
    assert len(owner.leases_in(reply)) == 20
    assert await owner.repeat(shard) == reply
    assert HOST.encode() not in await crawl.redis.client.hget(
        shard[f"session:{owner.name}"], "reply"
    )


async def test_every_call_leaves_a_tenure_a_whole_lease(crawl, owner):
    owners, renewed = crawl.shard_of(HOST)["owners"], 0
    for _ in range(200):
        reply = await owner.on(HOST, renewed=renewed)
        renewed = reply.get(b"renewed", renewed)
        assert await crawl.redis.client.zscore(owners, owner.name) >= reply[b"now"] + LONG * 1000


@pytest.mark.parametrize("offset", [-100, LONG * 1000], ids=["old", "clock set back"])
async def test_a_renewal_that_is_not_recent_is_repeated(crawl, owner, offset):
    renewed = (await owner.on(HOST))[b"renewed"]
    await owner.miss_deadline()
    await owner.on(HOST, renewed=renewed + offset)
    assert await crawl.redis.client.zscore(crawl.shard_of(HOST)["owners"], owner.name) > renewed


@on_a_cluster
async def test_shards_with_plenty_take_turns_and_one_with_little_is_always_asked(any_redis):
    async with crawl_on(any_redis.url) as crawl:
        hosts = {crawl.shard_of(host): host for host in (f"h{n}.test" for n in range(200))}
        sparse, *rich = hosts.values()
        frontier, holder = await holding(crawl)
        await Owner(crawl).enqueue([one for host in rich for one in jobs(100, host)])
        holder.wanted = 2 * len(hosts)
        frontier.refresh()
        await frontier.exchange()
        served = []
        for number in range(TURNS):
            holder.leases.clear()
            await Owner(crawl).enqueue([job(number, sparse)])
            for shard in frontier._shards:
                shard.poll_at = 0
            await frontier.exchange()
            served.append({lease.job.host for lease in holder.leases})
            assert len(holder.leases) >= 2 * len(rich)
        assert all(sparse in own and len(own) <= 1 + len(hosts) / TURNS for own in served)
        assert set.union(*served) == set(hosts.values())


def test_the_scripts_name_only_known_keys():
    """A misspelt one would be a new key, and no error."""
    singles = """
        dead delayed drainer followers followers_due garbage level local_owners owners paused pools
        replayed revisit_due revisits room run run_ends skips solo_wait tally visits visits_turn
        worker_info workers
    """
    folder = files("crawler.frontier").joinpath("lua")
    declared = re.findall(r"^  (\w+) = ", folder.joinpath("parts/keys.lua").read_text(), re.M)
    named = {
        name
        for file in folder.rglob("*.lua")
        for name in re.findall(r"\bkey\.(\w+)", file.read_text())
    }
    assert named - set(declared) == set(singles.split())
