"""Redirected jobs in Redis: in large numbers, on a repeat, and from release 0.1."""

import pytest

from crawler.frontier import dead
from crawler.frontier.jobs import Field, NewJob, derive_id, pack_payload
from tests.frontier.helpers import HOST, Owner, crawl_on, job, jobs


@pytest.fixture
async def owner(redis_server):
    async with crawl_on(redis_server.url) as crawl:
        yield Owner(crawl)


def redirected(name, target):
    ids = {part: derive_id(f"{part} {name}".encode()) for part in ("origin", "url", "ticket")}
    follower = ids | {"since": 0, "from_start": False}
    return NewJob(target.id, HOST, b"%d" % name, extras={"front": "1", "follower": follower})


async def test_many_followers_are_settled_over_several_calls_and_a_repeat_counts_once(owner):
    target = job("check")
    followers = [redirected(name, target) for name in range(700)]
    await owner.enqueue(followers)
    await owner.enqueue(followers)
    (lease,) = await owner.lease()
    await owner.finish(lease, "dead", label="challenge")
    figures = await owner.crawl.figures()
    assert (figures.open, figures.level["dead"]) == (199, 501)
    await owner.lease()
    figures = await owner.crawl.figures()
    assert (figures.open, figures.level["dead"], figures.tally["skipped"]) == (0, 700, 0)


async def test_a_delivery_that_was_not_recorded_counts_once_nothing_else_is_open(owner):
    for batch in (jobs(1000), [target := job("late")]):
        await owner.enqueue(batch)
        await owner.on(
            HOST,
            answers=[[one.token, "done"] for one in await owner.lease(1000)],
        )
        await owner.crawl.redis.client.delete(owner.crawl.shard_of(HOST).host(HOST))
    await owner.enqueue([job("other"), redirected(1, target)])
    figures = await owner.crawl.figures()
    assert (figures.tally["done"], figures.level["following"]) == (1001, 1)
    await owner.finish(*await owner.lease())
    figures = await owner.crawl.figures()
    assert (figures.open, figures.tallied("skipped")) == (0, {"duplicate": 1})


async def test_a_letter_that_knows_only_its_first_url_is_replayed_from_there(owner):
    meta = {"sku": 7, "redirect_times": 1, "redirect_urls": ["http://shop.test/p/7"]}
    fields = {Field.URL: "http://sso.test/", Field.ORIGIN: "http://shop.test/p/7", Field.META: meta}
    letter = NewJob(b"12345678", "sso.test", pack_payload(fields), extras={"dead": "login_page"})
    await owner.enqueue([letter])
    assert await dead.replay(owner.crawl, dead.Selection()) == 1
    (lease,) = await owner.lease(host="shop.test")
    fields = lease.job.fields()
    assert (lease.job.host, fields[Field.URL]) == ("shop.test", "http://shop.test/p/7")
    assert fields[Field.META] == {"sku": 7} and Field.ORIGIN not in fields
