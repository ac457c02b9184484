"""Speaks to Redis for a worker whose event loop is blocked, over a connection of its own."""

import asyncio
from collections.abc import Awaitable, Callable

from crawler.frontier.client import FrontierClient
from crawler.frontier.connection import connected
from crawler.frontier.crawl import Crawl
from crawler.frontier.leases import Lease, LeaseOutcome, Settlement, Terms
from crawler.frontier.runs import Runs


async def keep_leases(
    blocked: FrontierClient, terms: Terms, is_blocked: Callable[[], Awaitable[bool]]
) -> None:
    """Renew its leases, or the job that blocks it would go on to block the next worker.

    Its permits are left to expire, so that the others can have its hosts.
    """
    async with connected(blocked.crawl.redis.address) as redis:
        shards = Crawl(redis, blocked.crawl.name).shards
        asked = {"owner": blocked.owner, "lease": int(terms.lease_seconds * 1000)}
        while True:
            await asyncio.gather(*(redis.call("keep_leases", [s.crawl], asked) for s in shards))
            if not await is_blocked():
                return


async def leave_for(
    blocked: FrontierClient, terms: Terms, culprit: tuple[Lease, Settlement] | None
) -> None:
    """Bury the ``culprit``, given with its letter, and hand back every other job."""
    async with connected(blocked.crawl.redis.address) as redis:
        crawl, run = Crawl(redis, blocked.crawl.name), blocked.run
        stand_in = FrontierClient(crawl, terms, blocked.worker)
        await stand_in.take_over(blocked.owner)
        if run:
            stand_in.enter(run)
            stand_in.is_planned = blocked.is_planned
        if culprit:
            lease, letter = culprit
            stand_in.settle(lease, LeaseOutcome.DEAD, **letter)
        stand_in.leave()
        await stand_in.work()
        if run:
            await Runs(crawl, blocked.worker).leave(run)
