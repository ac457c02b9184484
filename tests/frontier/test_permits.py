import itertools

import pytest

from crawler.frontier.crawl import Crawl
from crawler.policy.limits import Limits
from tests.frontier.helpers import HOST, LONG, Owner, job, jobs, names, pass_time, terms


def neighbour(crawl):
    """Another host on the shard of ``HOST``."""
    hosts = (f"host-{number}.test" for number in itertools.count())
    return next(host for host in hosts if crawl.shard_of(host) == crawl.shard_of(HOST))


async def test_a_slow_host_with_a_long_queue_does_not_block_another(crawl):
    owner = Owner(crawl, terms(domains={HOST: Limits(delay=LONG)}))
    await owner.enqueue([job(number, priority=9) for number in range(500)])
    await owner.enqueue(jobs(20, neighbour(crawl)))
    hosts = [lease.job.host for _ in range(3) for lease in await owner.lease(10)]
    assert (hosts.count(HOST), hosts.count(neighbour(crawl))) == (1, 20)


async def test_a_permit_is_free_when_the_download_ends_not_the_lease(crawl):
    owner = Owner(crawl, terms(concurrency=2))
    await owner.enqueue(jobs(9))
    first, _ = await owner.lease()
    assert not await owner.lease()
    await owner.release(first)
    assert len(await owner.lease()) == 1
    assert (await crawl.figures()).level["leased"] == 3


async def test_a_dead_workers_permit_is_free_for_another_crawl(crawl):
    first, second = (Owner(Crawl(crawl.redis, name), terms(concurrency=1)) for name in "ab")
    for owner in (first, second):
        await owner.enqueue(jobs(2))
    assert await first.lease()
    assert not await second.lease()
    await first.die()
    await pass_time(crawl, 1)
    assert await second.lease()


@pytest.mark.parametrize("call", [{"reap": False}, {"is_repeat": True}])
async def test_after_an_outage_a_silent_worker_keeps_its_permit(crawl, call):
    first, second = (Owner(crawl, terms(concurrency=1)) for _ in range(2))
    await first.enqueue(jobs(2))
    assert await first.lease()
    await first.die()
    await pass_time(crawl, 1)
    assert not await second.lease(**call)
    await pass_time(crawl, 2)
    assert await second.lease()


async def test_after_an_outage_an_ended_tenure_keeps_no_permit(crawl):
    first, second = (Owner(crawl, terms(concurrency=1)) for _ in range(2))
    await first.enqueue(jobs(2))
    assert await first.lease()
    await first.leave()
    await pass_time(crawl, 2)
    assert await second.lease(reap=False)


async def test_two_crawls_take_turns_on_one_host(crawl):
    owners = [Owner(Crawl(crawl.redis, name), terms(delay=LONG)) for name in "ab"]
    for owner in owners:
        await owner.enqueue(jobs(10))
    served = ""
    for _ in range(6):
        # The first crawl always asks first.
        for seconds in (LONG, 1):
            await pass_time(crawl, seconds)
            for owner in owners:
                served += owner.crawl.name * len(await owner.lease())
    assert served == "ababab"


async def test_the_strictest_live_limit_wins_until_its_worker_is_gone(crawl):
    strict, lax = Owner(crawl, terms(concurrency=2)), Owner(crawl, terms(concurrency=5))
    await strict.enqueue(jobs(9))
    assert len(await lax.lease()) == 2
    await crawl.redis.client.zadd(crawl.shard_of(HOST)["policies"], {strict.wire["policy"]: 0})
    await pass_time(crawl, 1)
    assert len(await lax.lease()) == 3


async def test_another_crawls_delay_counts_only_for_hosts_that_it_uses(crawl, owner):
    strict = Owner(Crawl(crawl.redis, "strict"), terms(delay=LONG))
    await strict.enqueue(jobs(1))
    assert await strict.lease()
    await owner.enqueue(jobs(3) + jobs(3, neighbour(crawl)))
    assert [lease.job.host for lease in await owner.lease()] == [neighbour(crawl)] * 3


async def test_a_domains_limits_cover_its_subdomains_and_the_nearest_wins(crawl):
    domains = {"a.test": Limits(concurrency=1), "cdn.a.test": Limits(concurrency=3)}
    owner = Owner(crawl, terms(concurrency=5, domains=domains))
    for host, allowed in {"a.test": 1, "www.a.test": 1, "x.cdn.a.test": 3, "nota.test": 5}.items():
        await owner.enqueue(jobs(9, host))
        assert len(await owner.lease(host=host)) == allowed


async def test_a_token_bucket_gives_its_burst_and_then_its_rate(crawl):
    owner = Owner(crawl, terms(rate=1 / LONG, burst=3))
    await owner.enqueue(jobs(20))
    counts = []
    for intervals in (0, 0.5, 0.5, 2, 50):
        await pass_time(crawl, intervals * LONG)
        counts.append(len(await owner.lease()))
    assert counts == [3, 0, 1, 2, 3]


async def test_an_unused_permit_gives_its_start_back(crawl):
    owner = Owner(crawl, terms(delay=LONG))
    await owner.enqueue(jobs(3))
    await owner.release(*await owner.lease(), unused=True)
    await owner.release(*await owner.lease(), answered=True, ok=True)
    assert not await owner.lease()


async def test_retry_after_holds_the_host_and_reaches_those_with_permits(crawl, owner):
    other = Owner(crawl)
    await owner.enqueue(jobs(3))
    assert await other.lease(1)
    await owner.release(*await owner.lease(1), answered=True, pause=LONG * 1000)
    ((host, wait),) = (await other.on(HOST, waiting=[HOST]))[b"holds"]
    assert host.decode() == HOST
    assert LONG / 2 < wait / 1000 <= LONG
    assert not await other.lease()
    await pass_time(crawl, LONG)
    assert await other.lease()


def with_long_cooldowns(owner):
    owner.wire["breaker"] = {"first": LONG * 1000, "longest": LONG * 1000, "give_up": LONG * 2000}
    return owner


async def test_an_open_breaker_lets_one_probe_through_and_closes_on_its_success(crawl, owner):
    await with_long_cooldowns(owner).enqueue(jobs(5))
    await owner.release(*await owner.lease(1), answered=True, strike=1)
    assert not await owner.lease()
    await pass_time(crawl, LONG)
    (probe,) = await owner.lease()
    assert probe.permit.probe
    await owner.release(probe, answered=True, ok=True)
    assert len(await owner.lease()) == 3


async def test_a_host_that_stays_dead_gives_up_its_jobs_without_permits(crawl, owner):
    await with_long_cooldowns(owner).enqueue(jobs(5))
    for _ in range(3):
        await pass_time(crawl, LONG)
        await owner.release(*await owner.lease(1), answered=True, strike=1)
    doomed = await owner.lease()
    assert names(doomed) == [f"{HOST}/1", f"{HOST}/2"]
    assert [lease.permit for lease in doomed] == [None, None]
