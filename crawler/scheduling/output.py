"""Takes what a spider yields, and notes on its job how that went."""

import asyncio
import logging
from asyncio import FIRST_COMPLETED
from collections.abc import AsyncIterator
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.utils.asyncgen import as_async_generator
from twisted.python.failure import Failure

from crawler.compat.engine import Engine
from crawler.errors import FleetError, StoreUnavailable
from crawler.frontier.client import FrontierClient
from crawler.outcomes import DuplicateItem, InvalidItem, JobFailed, Skip
from crawler.policy.failures import FailureReason
from crawler.scheduling.classify import describe
from crawler.scheduling.enqueuer import START, Enqueuer
from crawler.scheduling.job import HandBack, Source, current_source
from crawler.scheduling.origin import item_response

logger = logging.getLogger(__name__)

LARGEST_BACKLOG = 5000


def note_exception(source: Source, error: BaseException, otherwise: str) -> None:
    """Record what a callback or pipeline raised. ``otherwise`` is the class of a plain error."""
    if isinstance(error, Skip):
        source.skip = error
    elif isinstance(error, StoreUnavailable):
        source.problem = FailureReason("store_down", str(error))
    elif isinstance(error, HandBack):
        source.problem = FailureReason("handed_back")
    elif isinstance(error, JobFailed):
        source.problem = source.problem or FailureReason(error.failure, error.detail)
    else:
        source.problem = source.problem or FailureReason(otherwise, describe(error))


class SpiderOutput:
    """Runs what a callback or ``start()`` yields: queues requests, and awaits the pipelines."""

    def __init__(
        self, crawler: Crawler, engine: Engine, frontier: FrontierClient, enqueuer: Enqueuer
    ) -> None:
        self._crawler = crawler
        self._engine = engine
        self._frontier = frontier
        self._enqueuer = enqueuer
        self._most_items = max(crawler.settings.getint("CONCURRENT_ITEMS"), 1)
        crawler.signals.connect(self._spider_error, signals.spider_error)
        crawler.signals.connect(self._item_error, signals.item_error)
        crawler.signals.connect(self._item_dropped, signals.item_dropped)

    async def of_callback(self, output: Any, request: Request, result: Response | Failure) -> None:
        """Stands in for Scrapy's own, which starts ``CONCURRENT_ITEMS`` tasks for each response."""
        source = current_source.get()
        assert source is not None
        try:
            await self._consume(output, source, result)
        except Exception:
            self._engine.report_spider_error(request, result)

    async def execute_start(self) -> str | None:
        """Returns once all that it yielded is in Redis or stored, with what went wrong, if any.

        Raises FleetError or CloseSpider if the worker must stop and leave ``start()`` undone.
        """
        while True:
            owner = self._frontier.owner
            source = Source(id=START, dupefilter=self._enqueuer.dupefilter)
            current_source.set(source)
            try:
                await self._consume(self._paced(await self._engine.start()), source, None)
            except (FleetError, CloseSpider):
                raise
            except Exception as error:
                # As in Scrapy, what it yielded until then is still crawled.
                logger.exception(
                    "Error while reading start items and requests: %s", describe(error)
                )
                spider = self._crawler.spider
                self._crawler.signals.send_catch_log(
                    signals.spider_error, failure=Failure(), response=None, spider=spider
                )
            if source.problem and source.problem.name == "store_down":
                raise FleetError(source.problem.detail)
            if await self._frontier.confirms(owner):
                return source.problem.detail if source.problem else None

    async def _paced(self, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """A ``start()`` that never awaits would starve the heartbeat and fill the memory."""
        frontier, count = self._frontier, 0
        async for one in output:
            yield one
            count += 1
            if count % 100 == 0:
                await (frontier.flush() if frontier.backlog > LARGEST_BACKLOG else asyncio.sleep(0))

    async def _consume(
        self, output: Any, source: Source, result: Response | Failure | None
    ) -> None:
        """Returns, or raises what ``output`` raised, once every item has left the pipelines."""
        item_response.set(result if isinstance(result, Response) else None)
        running: set[asyncio.Task[None]] = set()
        try:
            async for one in (
                output if isinstance(output, AsyncIterator) else as_async_generator(output)
            ):
                if isinstance(one, Request):
                    self._enqueuer.schedule(one, source)
                elif one is not None:
                    if len(running) >= self._most_items:
                        done, running = await asyncio.wait(running, return_when=FIRST_COMPLETED)
                        await self._finish(done, source)
                    source.items += 1
                    running.add(asyncio.create_task(self._process(one, result)))
        except asyncio.CancelledError:
            for task in running:
                task.cancel()
            raise
        finally:
            await self._finish(running, source)

    async def _process(self, item: Any, result: Response | Failure | None) -> None:
        await self._frontier.yield_to_heartbeat()
        await self._engine.process_item(item, result)

    @staticmethod
    async def _finish(running: set["asyncio.Task[None]"], source: Source) -> None:
        for outcome in await asyncio.gather(*running, return_exceptions=True) if running else ():
            if isinstance(outcome, BaseException):
                note_exception(source, outcome, "pipeline_error")

    def _spider_error(self, failure: Failure) -> None:
        if source := current_source.get():
            note_exception(source, failure.value or Exception(), "callback_error")

    def _item_error(self, failure: Failure) -> None:
        if source := current_source.get():
            note_exception(source, failure.value or Exception(), "pipeline_error")

    def _item_dropped(self, exception: Exception) -> None:
        if source := current_source.get():
            if isinstance(exception, InvalidItem):
                source.invalid = str(exception)[:500]
            source.dropped += not isinstance(exception, DuplicateItem)
