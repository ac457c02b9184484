import random

from crawler.frontier.inspector import Inspector
from crawler.frontier.jobs import member
from tests.frontier.helpers import HOST, Owner, job, jobs, terms


def members(seed, count):
    source = random.Random(seed)
    return [member(source.randbytes(8)) for _ in range(count)]


async def remember(crawl, values, **options):
    """Returns how many were new."""
    added = 0
    for first in range(0, len(values), 1000):
        call = {"generation": 1, "members": values[first : first + 1000], **options}
        added += (await crawl.redis.call("remember", [crawl.shard_of(HOST).crawl], call))[b"added"]
    return added


async def test_the_exact_set_stays_exact_and_packed_through_many_splits(crawl, reader):
    values = [*members(1, 30_000), "0", "-1", "7", str(2**63 - 1), str(-(2**63))]
    assert await remember(crawl, values) == len(values)
    assert await remember(crawl, values) == 0
    parts = reader.read("*:seen:1:*")
    assert len(parts) > 128
    assert sorted(one.decode() for part in parts.values() for one in part) == sorted(values)
    assert {await crawl.redis.client.object("encoding", name) for name in parts} == {b"intset"}


async def test_a_bloom_filter_keeps_its_error_rate_far_beyond_its_capacity(crawl, reader):
    # Fewer members would fit the first layer, whose size is rounded up to a whole part.
    capacity, error, values = 8000, 0.01, members(2, 60_000)
    assert await remember(crawl, values, bloom=[capacity, error]) > len(values) * (1 - error)
    assert await remember(crawl, members(3, 3000)) > 3000 * (1 - error)
    assert await remember(crawl, values[::40]) == 0
    assert len(reader.read("*:seen:1:*")) >= 4


async def test_a_set_keeps_its_kind_when_a_worker_asks_for_the_other(crawl):
    exact, bloom = Owner(crawl), Owner(crawl, terms(bloom=(1000, 0.001)))
    await exact.enqueue(jobs(10))
    assert await bloom.enqueue(jobs(12)) == 10
    assert await exact.enqueue(jobs(12)) == 12


async def test_a_new_run_forgets_what_was_seen_and_sweeps_it_away(crawl, owner, reader):
    await owner.enqueue([job("page"), job("start", filtered=False)])
    await remember(crawl, members(5, 45_000))
    later = Owner(crawl, run=2)
    assert await later.enqueue([job("page"), job("start", filtered=False)]) == 0
    assert reader.read("*:seen:1:*"), "one call must not sweep a large set whole"
    for _ in range(2):
        await later.on(HOST)
    assert not reader.read("*:seen:1*") | reader.read("*:once:1*") | reader.read("*:garbage")
    assert await later.enqueue([job("page"), job("start", filtered=False)]) == 2


async def test_a_kept_generation_remembers_links_but_not_unfiltered_jobs(crawl, owner):
    await owner.enqueue([job("page"), job("start", filtered=False)])
    later = Owner(crawl, run=2, generation=1)
    assert await later.enqueue([job("page")]) == 1
    assert await later.enqueue([job("start", filtered=False)]) == 0


async def test_a_repeated_job_id_is_one_job_for_its_period(crawl, owner):
    def seed(name):
        return job(name, filtered=False, extras={"job_id": "order-1"})

    assert await owner.enqueue([seed("first"), seed("second")]) == 1
    key = crawl.shard_of(HOST)["job_id:order-1"]
    assert 0 < await crawl.redis.client.ttl(key) <= owner.terms.job_id_seconds
    await crawl.redis.client.delete(key)
    assert await owner.enqueue([seed("third")]) == 0


async def test_an_operator_can_ask_what_was_seen(crawl, owner):
    await owner.enqueue([job("page")])
    assert (await Inspector(crawl).trace("", job("page").id)).was_queued
    assert not (await Inspector(crawl).trace("", job("other").id)).was_queued
