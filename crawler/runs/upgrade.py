"""Takes Redis to this release's format, once no worker of an earlier release is left."""

import asyncio
import logging

from crawler.errors import FleetError
from crawler.frontier import keys
from crawler.frontier.connection import RedisConnection
from crawler.frontier.crawl import Crawl
from crawler.frontier.inspector import Inspector, crawl_names

logger = logging.getLogger(__name__)


async def upgrade_redis(redis: RedisConnection) -> None:
    """An earlier release looks at the format only as it starts, and would misread our jobs."""
    if first := await redis.persist(lambda: _earlier_workers(redis)):
        logger.info("Waiting to be sure that the workers of the earlier release have ended.")
    while first and (now := await redis.persist(lambda: _earlier_workers(redis))):
        # One that was killed looks alive until its lease ends, but renews nothing.
        if alive := [name for name, lease_end in now.items() if lease_end != first.get(name)]:
            raise FleetError(
                f"An earlier release of scrapy-fleet is still running on this Redis: {alive[0]}. "
                "Stop all of its workers, then start this one. Nothing in Redis was changed."
            )
        await asyncio.sleep(0.25)
    await redis.upgrade_format()


async def _earlier_workers(redis: RedisConnection) -> dict[str, float]:
    """When the lease of each ends."""
    if await _is_upgraded(redis):
        return {}
    workers = {
        f"the worker {name.decode()} of the crawl {crawl}": lease_end
        for crawl in await crawl_names(redis)
        for name, lease_end in (await Inspector(Crawl(redis, crawl)).heartbeats()).items()
    }
    # Workers of this release raise the format before they join.
    return {} if await _is_upgraded(redis) else workers


async def _is_upgraded(redis: RedisConnection) -> bool:
    return int(await redis.client.hget(keys.META, "format") or keys.FORMAT) >= keys.FORMAT
