"""Lets a pipeline see the response that its item came from, which Scrapy does not pass on."""

from contextvars import ContextVar

from scrapy.http import Response

#: Set around ``process_item``. None for an item from ``start()`` or from an errback.
item_response: ContextVar[Response | None] = ContextVar("item_response", default=None)
