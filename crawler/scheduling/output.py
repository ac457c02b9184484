"""Takes what a spider yields, and notes on its job how that went."""

import asyncio
from asyncio import FIRST_COMPLETED
from collections.abc import AsyncIterator, Callable
from time import monotonic
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.utils.asyncgen import as_async_generator
from twisted.python.failure import Failure

from crawler.compat.engine import Engine, free_selector
from crawler.errors import StoreUnavailable
from crawler.frontier.client import FASTEST_POLL, IDLE_POLL, FrontierClient
from crawler.outcomes import DuplicateItem, InvalidItem, JobFailed, Skip
from crawler.policy.failures import FailureReason
from crawler.scheduling.classify import describe
from crawler.scheduling.dropped_links import count_dropped_links
from crawler.scheduling.enqueuer import Enqueuer
from crawler.scheduling.job import HandBack, Job, Source, current_source
from crawler.scheduling.known_links import KnownLinkDrops
from crawler.scheduling.origin import item_place, item_response
from crawler.scheduling.turns import FIRST_TURN, LARGE_JOB, LONGEST_REST, LargeJobs, next_turn

#: Each time that a source has made this many bytes of jobs, it waits for Redis to keep up.
BYTES_A_STRETCH = 128 * 1024


def note_exception(source: Source, error: BaseException, otherwise: str) -> None:
    """Record what a callback or pipeline raised. ``otherwise`` is the class of a plain error."""
    if isinstance(error, Skip):
        source.skip = error
        return
    source.callback_raised |= otherwise == "callback_error"
    source.pipeline_raised |= otherwise == "pipeline_error"
    if isinstance(error, StoreUnavailable):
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
        #: Given the reason of a callback's ``CloseSpider``, says whether it has dealt with that.
        self.on_close_spider: Callable[[str], bool]
        self._crawler = crawler
        self._engine = engine
        self._frontier = frontier
        self._enqueuer = enqueuer
        self._drops = KnownLinkDrops(crawler, enqueuer.dupefilter)
        self._most_items = max(crawler.settings.getint("CONCURRENT_ITEMS"), 1)
        count_dropped_links(crawler)
        crawler.signals.connect(self._spider_error, signals.spider_error)
        crawler.signals.connect(self._item_error, signals.item_error)
        crawler.signals.connect(self._item_dropped, signals.item_dropped)

    async def of_callback(self, output: Any, request: Request, result: Response | Failure) -> None:
        """Stands in for Scrapy's own, which starts ``CONCURRENT_ITEMS`` tasks for each response."""
        source = current_source.get()
        assert source is not None
        try:
            await self.consume(output, source, result)
        except HandBack as error:
            note_exception(source, error, "callback_error")
        except Exception:
            self._engine.report_spider_error(request, result)

    async def consume(self, output: Any, source: Source, result: Response | Failure | None) -> None:
        """Returns, or raises what ``output`` raised, once every item has left the pipelines."""
        item_response.set(result if isinstance(result, Response) else None)
        self._drops.review()
        running: set[asyncio.Task[None]] = set()
        in_order = asyncio.Lock()
        frontier, made, turn_ends = self._frontier, 0, monotonic() + FIRST_TURN
        is_complete = False
        large: LargeJobs | None = None
        try:
            async for one in (
                output if isinstance(output, AsyncIterator) else as_async_generator(output)
            ):
                if monotonic() > turn_ends:
                    turn_ends = await next_turn()
                if isinstance(one, Request):
                    before = frontier.noted_bytes
                    source.requests += 1
                    self._enqueuer.schedule(one, source)
                    size, is_heavy = frontier.noted_bytes - before, False
                    if size >= LARGE_JOB and result is not None:
                        large = large or LargeJobs()
                        is_heavy = large.is_heavy(size, monotonic())
                    if (made := made + size) > BYTES_A_STRETCH:
                        made = 0
                        if large and is_heavy:
                            await self._rest(large, source)
                        await self._wait_for_redis()
                elif one is not None:
                    if len(running) >= self._most_items:
                        done, running = await asyncio.wait(running, return_when=FIRST_COMPLETED)
                        await self._finish(done, source)
                    processing = self._process(one, source, result, source.items, in_order)
                    running.add(asyncio.create_task(processing))
                    source.items += 1
            is_complete = True
        except CloseSpider as error:
            # At once, or its last requests would be fetched while its items are being stored.
            if result is not None:
                self.on_close_spider(error.reason)
            raise
        except asyncio.CancelledError:
            for task in running:
                task.cancel()
            raise
        finally:
            free_selector(result)
            await self._finish(running, source)
            if source.after_items:
                await source.after_items(source, is_complete)

    async def _wait_for_redis(self) -> None:
        frontier = self._frontier
        while frontier.is_behind:
            if frontier.has_given_up:
                raise HandBack
            is_stuck = frontier.is_full or frontier.crawl.redis.away_since
            await asyncio.sleep(IDLE_POLL if is_stuck else FASTEST_POLL)

    async def _rest(self, large: LargeJobs, source: Source) -> None:
        await asyncio.wait([self._frontier.refresh()], timeout=LONGEST_REST)
        await asyncio.sleep(seconds := large.rest(monotonic()))
        if isinstance(source, Job):
            source.since += seconds  # It does not count towards FLEET_LEASE_MAX.

    async def _process(
        self,
        item: Any,
        source: Source,
        result: Response | Failure | None,
        position: int,
        in_order: asyncio.Lock,
    ) -> None:
        """``source`` is for the watchdog, which looks on the stack for the job to blame."""
        # Or a later item would overtake one that is waiting for a late heartbeat.
        async with in_order:
            await self._frontier.yield_to_heartbeat()
        item_place.set(place := [position, 0])
        try:
            await self._engine.process_item(item, result)
        finally:
            place.clear()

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
