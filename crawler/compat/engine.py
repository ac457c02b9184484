"""Every use of the inside of Scrapy's engine. ``check.py`` lists their names.

Scrapy has no hook for "this request is finished", nor for "this came from that request".
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextvars import copy_context
from functools import partial
from inspect import currentframe
from traceback import walk_stack
from typing import Any

from scrapy import Request
from scrapy.core.scraper import Slot
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response, TextResponse
from scrapy.utils.defer import deferred_from_coro, ensure_awaitable
from twisted.python.failure import Failure

from crawler.compat.downloads import DirectDownloads
from crawler.compat.downloads import Downloaded as Downloaded
from crawler.compat.stock import replace


def spider_arguments(crawler: Crawler) -> dict[str, Any]:
    """The arguments that the spider was made with, read from the call that is starting it."""
    for frame, _ in walk_stack(currentframe()):
        if (
            frame.f_code.co_name in {"crawl", "crawl_async"}
            and frame.f_locals.get("self") is crawler
        ):
            return dict(frame.f_locals["kwargs"])
    return {}


def free_selector(response: object) -> None:
    """It refers back to the response, so only the collector would free its large tree."""
    if isinstance(response, TextResponse):
        response._cached_selector = None


class Scraper:
    """Runs callbacks and pipelines for a response from elsewhere. Errors reach the caller."""

    def __init__(self, crawler: Crawler) -> None:
        self._scraper = crawler.engine.scraper

    @property
    def pipelines(self) -> tuple[Any, ...]:
        return tuple(self._scraper.itemproc.middlewares)

    async def output(self, response: Response) -> list[Any]:
        """What its request's callback yields, through the spider middlewares."""
        assert response.request is not None
        output = await self._scraper.spidermw.scrape_response_async(
            self._scraper.call_spider_async, response, response.request
        )
        return [each async for each in output]

    async def process_item(self, item: Any) -> None:
        await self._scraper.itemproc.process_item_async(item)


class Engine:
    """Scrapy's running engine, as far as a worker needs it."""

    def __init__(self, crawler: Crawler) -> None:
        self._engine = engine = crawler.engine
        assert engine._slot is not None
        self._slot = engine._slot
        self._scraper, self._downloader = engine.scraper, engine.downloader

    @property
    def _scraper_slot(self) -> Slot:
        # It is made after the scheduler has opened.
        assert self._scraper.slot is not None
        return self._scraper.slot

    def take_over(
        self,
        on_downloaded: Callable[[Request, Downloaded], Coroutine[Any, Any, None] | None],
        on_output: Callable[[Any, Request, Response | Failure], Coroutine[Any, Any, None]],
    ) -> None:
        """The request stays in progress until ``on_downloaded``'s coroutine, if any, returns."""

        def handle(result: Downloaded, request: Request) -> Any:
            completion = on_downloaded(request, result)
            return completion and deferred_from_coro(completion)

        replace(self._engine, _handle_downloader_output=handle)
        replace(
            self._engine,
            _start_scheduled_request=DirectDownloads(self._engine, on_downloaded).start,
        )
        replace(self._scraper, handle_spider_output_async=on_output)
        self.wake_in_clean_context()
        # One worker of the run executes start(), and only under a lease.
        self._engine._start = None
        # Permits pace the requests, so Scrapy's per-worker slots must not pace them again.
        self._downloader._delay = 0
        self._downloader.per_slot_settings = {}
        self._downloader.domain_concurrency = sys.maxsize
        self._downloader.ip_concurrency = 0

    def wake_in_clean_context(self) -> None:
        """Or the next jobs would inherit the context variables of the job that woke the engine."""
        nextcall, clean = self._slot.nextcall, copy_context()
        stock = nextcall.schedule

        def schedule(delay: float = 0) -> None:
            if nextcall._call is None:
                clean.copy().run(stock, delay)

        replace(nextcall, schedule=schedule)

    def intercept_close_spider(self, on_close_spider: Callable[[str], bool]) -> None:
        """Scrapy does not hear of a callback's ``CloseSpider`` for whose reason this is true."""
        handle_error = self._scraper.handle_spider_error

        def handle(failure: Failure, request: Request, response: Response | Failure) -> None:
            error = failure.value
            if not (isinstance(error, CloseSpider) and on_close_spider(error.reason)):
                handle_error(failure, request, response)

        replace(self._scraper, handle_spider_error=handle)

    def guard_downloads(
        self, own: tuple[type[Exception], ...], on_ended: Callable[[Request], None]
    ) -> None:
        """Keep ``own`` exceptions from the project's middlewares, which might swallow them, and
        call ``on_ended`` however a request leaves the middlewares, even by being cancelled."""
        manager = self._downloader.middleware
        download, process_exception = manager.download_async, manager._process_exception
        methods = manager.methods["process_exception"]
        ours = [method for method in methods if method and method.__module__.startswith("crawler.")]

        async def guarded_download(download_func: Any, request: Request) -> Any:
            try:
                return await download(download_func, request)
            finally:
                on_ended(request)

        async def guarded_exception(exception: Exception, request: Request) -> Any:
            if not isinstance(exception, own):
                return await process_exception(exception, request)
            for method in ours:
                if result := await ensure_awaitable(method(request=request, exception=exception)):
                    return result
            raise exception

        replace(manager, download_async=guarded_download, _process_exception=guarded_exception)

    def shield_closing(self, when: Callable[[], bool]) -> None:
        """While ``when`` is true, a caller that is cancelled leaves the engine to go on closing."""
        tasks: list[asyncio.Task[None]] = []

        async def shielded(close: Callable[..., Coroutine[Any, Any, None]], **how: str) -> None:
            if not when():
                return await close(**how)
            tasks.append(asyncio.create_task(close(**how)))
            await asyncio.shield(tasks[-1])

        replace(
            self._engine,
            close_spider_async=partial(shielded, self._engine.close_spider_async),
            stop_async=partial(shielded, self._engine.stop_async),
        )

    def note_start_error(self, error: Exception) -> None:
        """As Scrapy does: count it, and close as ``start_error`` once idle."""
        self._engine._start_error = True
        for name in ("count", type(error).__name__):
            self._engine.crawler.stats.inc_value(f"spider_exceptions/{name}")

    def wake(self) -> None:
        """Left alone, the engine looks at an empty scheduler only every five seconds."""
        self._slot.nextcall.schedule()

    @property
    def is_running(self) -> bool:
        return self._engine.running

    @property
    def is_closing(self) -> bool:
        return self._slot.closing is not None

    @property
    def downloads(self) -> int:
        return len(self._downloader.active)

    @property
    def takes_work(self) -> bool:
        if not self.is_running or self.is_closing or self._engine.paused:
            return False
        return not self._scraper_slot.needs_backout()

    async def start(self) -> AsyncIterator[Any]:
        """A new pass of the spider's ``start()``, through the spider middlewares."""
        output = await self._scraper.spidermw.process_start()
        assert output is not None
        return output

    async def scrape(self, result: Response | Failure, request: Request) -> None:
        """Run the callback or errback. Returns when all its output has been dealt with."""
        slot = self._scraper_slot
        slot.add_response_request(result, request)
        slot.next_response_request_deferred()
        try:
            await self._scraper._scrape(result, request)
        finally:
            slot.finish_response(result, request)
            free_selector(result)

    async def process_item(self, item: Any, source: Response | Failure | None) -> None:
        try:
            await self._scraper.start_itemproc_async(item, response=source)
        finally:
            # An item of start() belongs to no request, so a closing scraper may be waiting for it.
            if (closing := self._scraper_slot.closing) and not closing.called:
                self._scraper._check_if_closing()

    def report_spider_error(self, request: Request, source: Response | Failure) -> None:
        """Log and signal the exception that is being handled, as Scrapy does."""
        self._scraper.handle_spider_error(Failure(), request, source)
