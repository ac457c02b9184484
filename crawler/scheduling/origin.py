"""Lets a pipeline see the response that its item came from, which Scrapy does not pass on."""

from contextvars import ContextVar

from scrapy.http import Response

#: Set around ``process_item``. None for an item from ``start()`` or from an errback.
item_response: ContextVar[Response | None] = ContextVar("item_response", default=None)
#: Likewise: the item's position among those of its job, and how many items the pipelines have
#: made of it. Empty once it has left them.
item_place: ContextVar[list[int] | None] = ContextVar("item_place", default=None)
