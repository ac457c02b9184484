import pytest
from w3lib.url import safe_url_string

from crawler.frontier import dead, pausing
from crawler.frontier.jobs import Field, StoredJob, pack_payload
from tests.frontier.helpers import HOST, LONG, Owner, job, jobs, names, pass_time, terms


def mixed():
    priorities = {"a": 0, "low": -5, "b": 0, "high": 10, "top": 10**30, "c": 0, "nine": 9}
    return [job(name, priority=priority) for name, priority in priorities.items()]


async def test_jobs_come_by_priority_and_then_first_in_first_out(owner):
    await owner.enqueue(mixed())
    assert names(await owner.lease()) == ["top", "high", "nine", "a", "b", "c", "low"]


async def test_lifo_reverses_only_the_ties(crawl):
    owner = Owner(crawl, terms(lifo=True))
    await owner.enqueue(mixed())
    assert names(await owner.lease()) == ["top", "high", "nine", "c", "b", "a", "low"]


async def test_a_retry_waits_and_then_goes_first(crawl, owner):
    await owner.enqueue([job(name) for name in "abc"])
    (lease,) = await owner.lease(1)
    await owner.finish(lease, "retry", label="timeout", wait=LONG * 1000, payload=b"a again")
    assert names(await owner.lease(1)) == ["b"]
    await pass_time(crawl, LONG)
    assert names(await owner.lease()) == ["a again", "c"]


async def test_a_worker_takes_only_its_pools(crawl, owner):
    await owner.enqueue([job("plain"), job("heavy", pool="browser"), job("odd", pool="other")])
    assert names(await Owner(crawl, terms(pools=("browser",))).lease()) == ["heavy"]
    assert sorted(names(await owner.lease())) == ["odd", "plain"]


async def test_a_paused_crawl_or_host_gives_nothing_until_resumed(crawl, owner):
    await owner.enqueue(jobs(1))
    await pausing.pause(crawl)
    await pausing.pause(crawl, HOST)
    assert not await owner.lease()
    await pausing.resume(crawl)
    assert not await owner.lease()
    await pausing.resume(crawl, HOST)
    await pass_time(crawl, 1)
    assert len(await owner.lease()) == 1


async def test_a_page_that_kills_workers_is_buried_and_its_batch_mates_are_not(crawl, owner):
    await owner.enqueue([job("mate"), job("killer"), job("other mate")])
    crashes = 0
    for _ in range(12):
        worker = Owner(crawl)
        await worker.on(HOST)
        await pass_time(crawl, LONG)
        leases = await worker.lease(empty_handed=True)
        if "killer" in names(leases):
            crashes += 1
            await worker.die()
        else:
            for lease in leases:
                await worker.finish(lease)
    letters = [letter async for letter in dead.read(crawl, dead.Selection())]
    assert [(one.job.payload, one.label) for one in letters] == [(b"killer", "lease_expired")]
    assert crashes == 5
    assert (await crawl.figures()).tally["done"] == 2
    assert await crawl.is_drained()


async def test_a_later_success_removes_an_earlier_runs_dead_letter(crawl, owner):
    await owner.enqueue([job("page")])
    await owner.finish(*await owner.lease(), "dead", label="timeout")
    later = Owner(crawl, run=2)
    await later.enqueue([job("page")])
    assert (await crawl.figures()).level["dead"] == 1
    await later.finish(*await later.lease())
    assert (await crawl.figures()).level["dead"] == 0


@pytest.mark.parametrize("typed", ["/café/", "/café", "/caf%c3%a9/", "/tea%20room/", "/tea room/"])
def test_a_job_is_found_by_its_url_however_that_is_typed(typed):
    url = safe_url_string(f"https://a.test{typed}")
    stored = StoredJob(b"", "a.test", "", 0, 0, 0, pack_payload({Field.URL: url}))
    assert stored.is_for(f"https://a.test{typed}")
    assert not stored.is_for(f"https://a.test/old{typed}")
