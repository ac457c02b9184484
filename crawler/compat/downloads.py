"""Takes a job from the scheduler to its settlement in one task.

Scrapy's way has three tasks and six Deferreds, for slots whose queues stay empty in a fleet. The
same middlewares, signals and log lines come in the same order.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import cached_property
from time import monotonic
from types import CoroutineType
from typing import Any

from scrapy import Request, signals
from scrapy.core.downloader import Downloader
from scrapy.core.downloader.middleware import DownloaderMiddlewareManager
from scrapy.core.engine import ExecutionEngine
from scrapy.exceptions import _InvalidOutput
from scrapy.http import Response
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.log import logformatter_adapter
from scrapy.utils.python import global_object_name
from twisted.python.failure import Failure

from crawler.compat.stock import is_stock, replace, without_spider_check

logger = logging.getLogger("scrapy.core.engine")

Downloaded = Response | Request | Failure


class DirectDownloads:
    """Stands in for the engine's start of a request, unless the project changed what that calls."""

    def __init__(
        self,
        engine: ExecutionEngine,
        on_downloaded: Callable[[Request, Downloaded], Coroutine[Any, Any, None] | None],
    ) -> None:
        assert engine._slot is not None
        self.engine, self.slot, self.downloader = engine, engine._slot, engine.downloader
        self.on_downloaded = on_downloaded
        self.start_as_scrapy = engine._start_scheduled_request
        self.tasks: dict[Request, asyncio.Task[None]] = {}

    @cached_property
    def is_possible(self) -> bool:
        """Asked at the first request, by when extensions have made their changes."""
        return (
            type(self.downloader) is Downloader
            and is_stock(self.downloader, "fetch", "_enqueue_request", "_process_queue")
            and is_stock(self.engine, "_download")
            and is_stock(type(self.engine), "_start_scheduled_request")
        )

    def start(self) -> bool:
        if not self.is_possible:
            return self.start_as_scrapy()
        if (request := self.slot.scheduler.next_request()) is None:
            self.engine.signals.send_catch_log(signals.scheduler_empty)
            return False
        self.slot.add_request(request)
        self.downloader.active.add(request)
        self.tasks[request] = asyncio.get_event_loop().create_task(self.run(request))
        return True

    async def run(self, request: Request) -> None:
        try:
            result: Downloaded
            try:
                result = await self.download(request)
            except (Exception, asyncio.CancelledError):
                result = Failure()
            if completion := self.on_downloaded(request, result):
                await completion
        except Exception:
            logger.exception("Error while handling downloader output")
        finally:
            self.tasks.pop(request, None)
            self.slot.remove_request(request)
            self.slot.nextcall.schedule()

    async def download(self, request: Request) -> Response | Request:
        engine = self.engine
        try:
            result = await self.downloader.middleware.download_async(self.transfer, request)
        finally:
            self.downloader.active.remove(request)
            self.slot.nextcall.schedule()
        if isinstance(result, Response):
            if result.request is None:
                result.request = request
            spider: Any = engine.spider
            if (line := engine.logformatter.crawled(result.request, result, spider)) is not None:
                logger.log(*logformatter_adapter(line), extra={"spider": spider})
            engine.signals.send_catch_log(
                signals.response_received, response=result, request=result.request, spider=spider
            )
        return result

    async def transfer(self, request: Request) -> Response:
        downloader = self.downloader
        key, slot = downloader._get_slot(request)
        # An extension may have given the slot a delay or a limit.
        if slot.delay or slot.queue or slot.free_transfer_slots() <= 0:
            return await downloader._enqueue_request(request)
        request.meta[downloader.DOWNLOAD_SLOT] = key
        slot.active.add(request)
        try:
            downloader.signals.send_catch_log(
                signals.request_reached_downloader, request=request, spider=self.engine.spider
            )
            slot.lastseen = monotonic()
            response = await downloader._download(slot, request)
        finally:
            slot.active.remove(request)
        # The other answers that have come are read first, while that code is in the CPU's cache.
        await asyncio.sleep(0)
        return response


def quicken_downloader_middlewares(manager: DownloaderMiddlewareManager) -> None:
    """Scrapy names, wraps and awaits each of thirty calls a page. Most return at once."""
    if not is_stock(manager, "_process_request", "_process_response", "_handle_mw_method"):
        return
    with_spider = manager._mw_methods_requiring_spider
    on_request: Any = manager.methods["process_request"]
    on_response: Any = manager.methods["process_response"]
    for methods in (on_request, on_response):
        for at, method in enumerate(list(methods)):
            methods[at] = method if method in with_spider else without_spider_check(method)

    async def process_request(request: Request, download: Callable[[Request], Any]) -> Any:
        for method in on_request:
            if with_spider and method in with_spider:
                result = method(request=request, spider=manager._spider)
            else:
                result = method(request=request)
            if result is None:
                continue
            if type(result) is not CoroutineType:
                result = ensure_awaitable(result, _warn=global_object_name(method))
            if (result := await result) is None:
                continue
            if not isinstance(result, Response | Request):
                raise _InvalidOutput(
                    f"Middleware {method.__qualname__} must return None, Response or Request, "
                    f"got {type(result).__name__}"
                )
            if result:
                return result
        return await download(request)

    async def process_response(response: Any, request: Request) -> Any:
        if response is None:
            raise TypeError("Received None in process_response")
        if isinstance(response, Request):
            return response
        for method in on_response:
            if with_spider and method in with_spider:
                result = method(request=request, response=response, spider=manager._spider)
            else:
                result = method(request=request, response=response)
            if result is response:
                continue
            if type(result) is not CoroutineType:
                result = ensure_awaitable(result, _warn=global_object_name(method))
            if isinstance(response := await result, Request):
                break
            if not isinstance(response, Response):
                raise _InvalidOutput(
                    f"Middleware {method.__qualname__} must return Response or Request, "
                    f"got {type(response)}"
                )
        return response

    replace(manager, _process_request=process_request, _process_response=process_response)
