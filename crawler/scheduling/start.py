"""Executes the spider's ``start()``, on the one worker that holds the lease for it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from twisted.python.failure import Failure

from crawler.compat.engine import Engine
from crawler.errors import FleetError
from crawler.frontier.client import FrontierClient
from crawler.scheduling.classify import describe
from crawler.scheduling.enqueuer import START, Enqueuer
from crawler.scheduling.job import Source, current_source
from crawler.scheduling.output import Output

logger = logging.getLogger(__name__)

LARGEST_BACKLOG = 5000


async def _paced(output: AsyncIterator[Any], frontier: FrontierClient) -> AsyncIterator[Any]:
    """A ``start()`` that never awaits would starve the heartbeat and fill the memory."""
    count = 0
    async for one in output:
        yield one
        count += 1
        if count % 100 == 0:
            await (frontier.flush() if frontier.backlog > LARGEST_BACKLOG else asyncio.sleep(0))


async def execute_start(
    crawler: Crawler, engine: Engine, output: Output, enqueuer: Enqueuer, frontier: FrontierClient
) -> str | None:
    """Returns once all that it yielded is in Redis or stored, with what went wrong, if anything.

    Raises FleetError or CloseSpider if the worker must stop and leave ``start()`` undone.
    """
    while True:
        owner, source = frontier.owner, Source(id=START, dupefilter=enqueuer.dupefilter)
        current_source.set(source)
        try:
            await output.consume(_paced(await engine.start(), frontier), source, None)
        except (FleetError, CloseSpider):
            raise
        except Exception as error:
            # As in Scrapy, what it yielded until then is still crawled.
            logger.exception("Error while reading start items and requests: %s", describe(error))
            crawler.signals.send_catch_log(
                signals.spider_error, failure=Failure(), response=None, spider=crawler.spider
            )
        if source.problem and source.problem.name == "store_down":
            raise FleetError(source.problem.detail)
        if await frontier.confirms(owner):
            return source.problem.detail if source.problem else None
