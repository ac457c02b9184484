"""Python and Lua agree on how a lease can end."""

import pytest

from crawler.errors import FleetError
from crawler.frontier.leases import LeaseOutcome
from tests.frontier.helpers import HOST, job, jobs


async def contents(crawl):
    client = crawl.redis.client
    return {key: await client.dump(key) async for key in client.scan_iter()}


async def test_every_outcome_is_known_to_lua(crawl, owner):
    await owner.enqueue(jobs(len(LeaseOutcome)))
    for lease, outcome in zip(await owner.lease(), LeaseOutcome, strict=True):
        await owner.finish(lease, outcome, label="why", wait=1000)
    assert (await crawl.figures()).level["leased"] == 0


async def test_an_unknown_outcome_is_refused_before_anything_is_written(crawl, owner):
    await owner.enqueue(jobs(2))
    first, second = await owner.lease()
    before = await contents(crawl)
    answers = [[first.token, "done"], [second.token, "finished"]]
    with pytest.raises(FleetError, match="unknown lease outcome: finished"):
        await owner.on(HOST, new=[job("child")], answers=answers)
    assert await contents(crawl) == before
    assert (await crawl.figures()).level["leased"] == 2
