"""Runs neighbouring spider middlewares in one loop, where Scrapy stacks three generators for each.

That is for those which only define ``get_processed_request`` or ``get_processed_item``, as all of
Scrapy's own do.
"""

from collections.abc import AsyncIterator, Callable
from typing import Any

from scrapy import Request
from scrapy.core import spidermw
from scrapy.core.spidermw import SpiderMiddlewareManager
from scrapy.http import Response
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.utils.python import MutableAsyncChain

from crawler.compat.stock import is_stock

_LOOPS = (
    BaseSpiderMiddleware.process_spider_output_async,
    DepthMiddleware.process_spider_output_async,
)


def sees_requests(manager: SpiderMiddlewareManager) -> list[Any]:
    """The middlewares that are shown a callback's requests."""
    return [
        one
        for one in manager.middlewares
        if (hasattr(one, "process_spider_output") or hasattr(one, "process_spider_output_async"))
        and not (_is_simple(one) and _inherits(one, "get_processed_request"))
    ]


class _Chain(MutableAsyncChain[Any]):
    """Scrapy's, without two more generators around each output."""

    def __init__(self, *parts: AsyncIterator[Any]) -> None:
        self.data = _one_after_another(parts)

    def __anext__(self) -> Any:
        return anext(self.data)


async def _one_after_another(parts: tuple[AsyncIterator[Any], ...]) -> AsyncIterator[Any]:
    for part in parts:
        async for one in part:
            yield one


def quicken_spider_middlewares(manager: SpiderMiddlewareManager) -> None:
    if vars(spidermw)["MutableAsyncChain"] is MutableAsyncChain:
        vars(spidermw)["MutableAsyncChain"] = _Chain
    outputs = manager.methods["process_spider_output"]
    handlers = manager.methods["process_spider_exception"]
    group: list[Any] = []
    for at, method in enumerate(list(outputs)):
        middleware = getattr(method, "__self__", None)
        # An error in a group goes to the handlers after its first member, so none may be within.
        if handlers[at] or (method and not _is_simple(middleware)):
            group = []
        elif method:
            outputs[at] = None if group else _loop_of(group)
            group.append(middleware)


def _is_simple(middleware: Any) -> bool:
    loop = getattr(getattr(middleware, "process_spider_output_async", None), "__func__", None)
    return loop in _LOOPS and is_stock(middleware, "process_spider_output_async", "_get_processed")


def _inherits(middleware: Any, name: str) -> bool:
    own = getattr(getattr(middleware, name), "__func__", None)
    return own is getattr(BaseSpiderMiddleware, name)


def _loop_of(group: list[Any]) -> Callable[..., AsyncIterator[Any]]:
    async def process_spider_output(
        response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        for middleware in group:
            if type(middleware).process_spider_output_async is _LOOPS[1] and response is not None:
                middleware._init_depth(response)
        async for one in result:
            for middleware in group:
                if isinstance(one, Request):
                    one = middleware.get_processed_request(one, response)
                else:
                    one = middleware.get_processed_item(one, response)
                if one is None:
                    break
            else:
                yield one

    return process_spider_output
