"""Which overdue downloads Redis has cut short."""

from tests.frontier.helpers import HOST, Owner, terms
from tests.frontier.test_breakers import fetch, pages, url_of


async def cut(owner, leases, seconds):
    rows = [[lease.token, url_of(lease), seconds * 1000] for lease in leases]
    call = owner.wire | {"patience": 3000, "hosts": [[HOST, rows]]}
    reply = await owner.crawl.redis.call("overdue", [owner.crawl.shard_of(HOST).crawl], call)
    return [lease for lease in leases if lease.token in reply[b"cut"]]


async def hand_back(owner, leases):
    for lease in leases:
        await owner.finish(lease, "back")


async def test_downloads_are_cut_once_they_hold_every_permit_across_workers(crawl):
    first, second = (Owner(crawl, terms(concurrency=2)) for _ in range(2))
    await first.enqueue(pages("/slow/", 200) + pages("/ok/", 50))
    own, others = await first.lease(1), await second.lease(1)
    assert not await cut(first, own, 4)
    assert await cut(second, others, 3) == others
    assert await cut(first, own, 4) == own
    assert not await first.lease()
    await hand_back(first, own)
    await hand_back(second, others)
    asked = await fetch(first, lambda url: False)
    assert ["/ok/" in url for url in asked] == [True] * 50 + [False] * 200


async def test_one_download_of_several_may_be_silent_for_longer(crawl):
    owner = Owner(crawl, terms(concurrency=2))
    await owner.enqueue(pages("/slow/", 1) + pages("/ok/", 5))
    slow, _ = await owner.lease()
    assert not await cut(owner, [slow], 8)
    assert await cut(owner, [slow], 9)


async def test_nothing_is_cut_if_only_jobs_of_the_same_section_wait(crawl):
    owner = Owner(crawl, terms(concurrency=2))
    await owner.enqueue(pages("/slow/", 50))
    assert not await cut(owner, await owner.lease(), 100)


async def test_a_second_cut_takes_twice_as_long_and_finds_the_wider_section(crawl):
    owner = Owner(crawl, terms(concurrency=1))
    slow = [one for name in "abcd" for one in pages(f"/slow/{name}/", 2)]
    await owner.enqueue(slow + pages("/ok/", 1))
    await hand_back(owner, await cut(owner, await owner.lease(), 3))
    leases = await owner.lease()
    assert not await cut(owner, leases, 5)
    await hand_back(owner, await cut(owner, leases, 6))
    assert ["/ok/" in url_of(lease) for lease in await owner.lease()] == [True]
