"""Chooses a worker's crawl: the spider's own or, if other arguments have that, one beside it."""

import asyncio
import hashlib
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from crawler.errors import FleetError
from crawler.frontier.crawl import Crawl
from crawler.frontier.inspector import Inspector
from crawler.frontier.keys import BESIDE
from crawler.runs.arguments import SpiderArguments

logger = logging.getLogger(__name__)

_LOCK = {"name": "runs:choice", "lease": 10_000}


@asynccontextmanager
async def chosen_crawl(
    own: Crawl, arguments: SpiderArguments, worker: str, role: str
) -> AsyncIterator[str]:
    """Gives the crawl's name. Join it within the block, while other workers wait to choose."""
    lock, call = ("broker_lock", [own.home.crawl]), _LOCK | {"worker": worker}
    while not (await own.redis.call(*lock, call)).get(b"accepted"):
        await asyncio.sleep(0.05)
    try:
        yield await own.redis.persist(lambda: _choose(own, arguments, role))
    finally:
        with suppress(FleetError):
            await own.redis.call(*lock, call | {"release": True})


async def _choose(own: Crawl, arguments: SpiderArguments, role: str) -> str:
    digest = hashlib.sha256(json.dumps(arguments.given, sort_keys=True).encode()).hexdigest()
    beside = Crawl(own.redis, f"{own.name}{BESIDE}{digest[:8]}")
    if role == "plan":
        # Workers that wait for plans serve one crawl, and nobody would fetch a plan elsewhere.
        return beside.name if await Inspector(beside).workers() else own.name
    run = await Inspector(own).run()
    if run.state == "running" and run.given is not None and arguments.suit(run):
        return own.name
    # Its history, revisits and dead letters are there, so these arguments stay with it.
    if (await Inspector(beside).run()).id:
        return beside.name
    is_taken = run.state == "running" and not arguments.suit(run)
    if not is_taken:
        return own.name
    if run.start == "done" and await own.is_drained() and not await Inspector(own).workers():
        return own.name
    logger.info(
        "The crawl %s has an unfinished run with other arguments, so these run beside it as %s.",
        own.name,
        beside.name,
    )
    return beside.name
