import pytest

from crawler.errors import FleetError
from crawler.frontier import seeds
from crawler.frontier.crawl import Crawl
from crawler.frontier.keys import seed_keys
from tests.frontier.helpers import LONG

SEEDS = [b"http://a.test/1", b"http://a.test/2", b"\xff not text"]


@pytest.mark.parametrize("kind", ["list", "set", "zset"])
async def test_a_claimed_seed_keeps_the_crawl_open_until_acknowledged(crawl, kind):
    await seeds.push(crawl, SEEDS, kind)
    first, second, third = [await seeds.claim(crawl, LONG, most=2) for _ in range(3)]
    assert sorted(first.seeds + second.seeds) == SEEDS
    assert not third.seeds
    for claim in (first, second):
        assert not await crawl.is_drained()
        await seeds.acknowledge(crawl, claim)
    assert await crawl.is_drained()


async def test_an_expired_claim_goes_to_one_other_worker_under_its_old_id(crawl):
    await seeds.push(crawl, SEEDS)
    abandoned = await seeds.claim(crawl, LONG, most=2)
    await crawl.redis.client.zadd(seed_keys(crawl.seed_key)[2], {abandoned.id: 0})
    assert await seeds.claim(crawl, LONG) == abandoned
    assert (await seeds.claim(crawl, LONG)).seeds == SEEDS[2:]


async def test_a_repeated_claim_takes_no_more_seeds(crawl):
    await seeds.push(crawl, SEEDS)
    call = {"claim": "once", "lease": LONG * 1000, "most": 1}
    for _ in range(2):
        reply = await crawl.redis.call("seeds_claim", seed_keys(crawl.seed_key), call)
        assert reply[b"seeds"] == SEEDS[:1]
    assert await crawl.count_seeds() == (2, 1)


async def test_a_seed_key_may_have_a_hash_tag_of_its_own(crawl):
    tagged = Crawl(crawl.redis, "news", "{shop}:start_urls")
    await seeds.push(tagged, SEEDS)
    assert (await seeds.claim(tagged, LONG)).seeds == SEEDS


async def test_a_seed_key_of_another_type_is_explained_and_kept(crawl):
    await crawl.redis.client.set(crawl.seed_key, "http://a.test/")
    with pytest.raises(FleetError, match="is a string, not a list"):
        await seeds.claim(crawl, LONG)
    assert await crawl.redis.client.get(crawl.seed_key) == b"http://a.test/"
