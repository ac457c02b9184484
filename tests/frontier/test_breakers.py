"""Breakers of hosts, sections and origins, and suspects, driven call by call."""

import msgpack
import pytest

from crawler.frontier import dead
from crawler.frontier.jobs import Field, NewJob, derive_id, pack_payload
from tests.frontier.helpers import HOST, LONG, Owner, job, jobs, names, pass_time, release_of, terms

SITE = f"http://{HOST}"


def pages(prefix, count, start=0, **fields):
    urls = [f"{SITE}{prefix}{number}" for number in range(start, start + count)]
    return [
        NewJob(derive_id(url.encode()), HOST, pack_payload({Field.URL: url}), **fields)
        for url in urls
    ]


def url_of(lease):
    return lease.job.fields()[Field.URL]


async def fetch(owner, is_bad, most=10_000):
    """Try each job that comes, once, until Redis has none to give without a wait."""
    asked, given, idle = [], {}, 0
    while len(asked) < most and idle < 30:
        leases = await owner.lease(1, **given)
        given, idle = {}, 0 if leases else idle + 1
        for lease in leases:
            asked.append(url := url_of(lease))
            report = release_of(lease.permit) | {"answered": True}
            if is_bad(url):
                report |= {"strike": 0.2, "failure": "HTTP 502", "url": url}
            elif lease.permit.is_watched:
                report["url"] = url
            given = {"releases": [report], "answers": [[lease.token, "done"]]}
    await owner.on(HOST, **given)
    return asked


async def state_of(crawl):
    return msgpack.unpackb(await crawl.redis.client.get(crawl.shard_of(HOST).host(HOST)))


async def age(crawl, seconds):
    """``pass_time`` for the breakers of sections too."""
    state = await state_of(crawl)
    for section in state.get("sections", {}).values():
        for field in section.keys() & {"since", "open_until"}:
            section[field] -= seconds * 1000
    await crawl.redis.client.set(crawl.shard_of(HOST).host(HOST), msgpack.packb(state))
    await pass_time(crawl, seconds)


@pytest.fixture
def owner(crawl):
    """Every wait of a breaker is longer than the test."""
    owner = Owner(crawl, terms(concurrency=1))
    owner.wire["breaker"] |= {"first": LONG * 1000, "longest": LONG * 1000, "give_up": LONG * 2000}
    return owner


@pytest.mark.parametrize("bad", ["/bad/", "/bad", "/ok/bad/", "/search?q=", ":81/ok/"])
async def test_healthy_jobs_between_failing_ones_wait_for_no_breaker(owner, bad):
    await owner.enqueue(pages(bad, 10) + pages("/ok/", 200) + pages(bad, 30, start=10))
    asked = await fetch(owner, lambda url: bad in url)
    healthy = [place for place, url in enumerate(asked) if bad not in url]
    assert len(healthy) == 200
    assert healthy[-1] < 220


async def test_bad_urls_that_look_like_the_healthy_ones_are_passed_too(owner):
    await owner.enqueue(pages("/page/", 240))
    asked = await fetch(owner, lambda url: not 10 <= int(url.rpartition("/")[2]) < 210)
    assert {f"{SITE}/page/{number}" for number in range(10, 210)} <= set(asked)


async def test_a_failing_section_gets_a_few_probes_and_its_jobs_keep_their_priority(crawl, owner):
    mixed = zip(pages("/bad/", 300, priority=-3), pages("/ok/", 300, priority=-3), strict=True)
    await owner.enqueue([one for pair in mixed for one in pair])
    asked = await fetch(owner, lambda url: "/bad/" in url)
    assert sum("/ok/" in url for url in asked) == 300
    assert len(asked) <= 308
    assert (await state_of(crawl))["sections"][f"{SITE}/bad/"]["failure"] == "HTTP 502"
    await age(crawl, LONG)
    (probe,) = await owner.lease()
    assert probe.job.priority == -3
    await owner.release(probe, answered=True, url=url_of(probe))
    assert len(asked) + 1 + len(await fetch(owner, lambda url: False)) == 600


async def test_a_section_that_never_recovers_has_each_job_tried_in_the_end(crawl, owner):
    mixed = zip(pages("/bad/", 150), pages("/ok/", 150), strict=True)
    await owner.enqueue([one for pair in mixed for one in pair])
    await fetch(owner, lambda url: "/bad/" in url)
    await age(crawl, 2 * LONG)
    assert len(await fetch(owner, lambda url: True, most=4)) == 4


async def test_a_few_bad_urls_do_not_have_a_long_queue_moved(crawl, owner, reader):
    await owner.enqueue(pages("/page/", 900))
    await fetch(owner, lambda url: int(url.rpartition("/")[2]) < 5, most=20)
    assert [len(queue) for queue in reader.read("*:queue:*").values()] == [880]


async def test_a_host_that_is_down_gets_only_probes_and_keeps_its_failure(crawl, owner):
    await owner.enqueue(pages("/a/", 300) + pages("/b/", 300))
    assert len(await fetch(owner, lambda url: True)) == 5 + 2
    await age(crawl, LONG)
    assert len(await fetch(owner, lambda url: True)) == 1
    assert (await state_of(crawl))["failure"] == "HTTP 502"
    await age(crawl, LONG)
    assert len(await fetch(owner, lambda url: False)) > 290


async def test_an_origin_without_its_robots_txt_is_given_up_alone(crawl, owner):
    failed = {"host": HOST, "robots": True, "url": f"{SITE}:81/", "strike": 1, "failure": "dns"}
    await owner.enqueue(pages(":81/", 20) + pages("/", 20))
    await owner.on(HOST, releases=[failed])
    assert await fetch(owner, lambda url: False) == [f"{SITE}/{number}" for number in range(20)]
    await age(crawl, 2 * LONG)
    await owner.on(HOST, releases=[failed])
    await owner.enqueue(pages("/", 1, start=20))
    leases = await owner.lease()
    assert {url_of(lease) for lease in leases if lease.permit} == {f"{SITE}/20"}
    assert sum(not lease.permit for lease in leases) == 20


async def test_a_breaker_that_the_first_release_opened_is_probed_and_closes(crawl, owner):
    await owner.enqueue(pages("/page/", 9))
    state = {"holders": [], "crawls": [], "grants": 7, "strikes": 1, "down": 0}
    state |= {"cooldown": 2000, "open_until": 1}
    await crawl.redis.client.set(crawl.shard_of(HOST).host(HOST), msgpack.packb(state))
    assert len(await fetch(owner, lambda url: False)) == 9
    assert "open_until" not in await state_of(crawl)


async def crash(crawl, times):
    for _ in range(times):
        worker = Owner(crawl)
        await worker.lease()
        await worker.die()
        await Owner(crawl).on(HOST)
        await pass_time(crawl, LONG)


async def test_suspects_go_one_at_a_time_beside_the_other_jobs(crawl):
    owner = Owner(crawl)
    await owner.enqueue(jobs(50))
    await crash(crawl, 2)
    await owner.enqueue([job(number) for number in range(30)])
    leases = await owner.lease(20, empty_handed=True)
    assert [lease.job.expiries for lease in leases] == [2] + [0] * 19
    assert [lease.job.expiries for lease in await owner.lease(has_suspect=True)] == [0] * 11


async def test_a_job_of_three_crashes_waits_for_an_idle_worker_but_not_for_ever(crawl):
    owner = Owner(crawl)
    await owner.enqueue([job("killer")])
    await crash(crawl, 3)
    await owner.enqueue(jobs(4))
    assert names(await owner.lease(2, empty_handed=True)) == [f"{HOST}/0", f"{HOST}/1"]
    await crawl.redis.client.delete(crawl.shard_of(HOST)["solo_wait"])
    assert (await owner.on(HOST, want=2))[b"drain"]
    (lease,) = await owner.lease(empty_handed=True)
    assert (lease.job.payload, lease.solo) == (b"killer", True)


async def test_no_number_of_crashes_beside_a_killer_buries_an_innocent_job(crawl):
    await Owner(crawl).enqueue([*jobs(20), job("killer"), job("second killer")])
    while not await crawl.is_drained():
        worker = Owner(crawl)
        await worker.on(HOST)
        await pass_time(crawl, LONG)
        leases = await worker.lease(empty_handed=True)
        if any("killer" in name for name in names(leases)):
            await worker.die()
        else:
            for lease in leases:
                await worker.finish(lease)
    letters = [letter.job.payload async for letter in dead.read(crawl, dead.Selection())]
    assert sorted(letters) == [b"killer", b"second killer"]
