"""Waits for a page that has loaded to have its content."""

import asyncio
from time import monotonic
from typing import Any

from playwright.async_api import Error, Page, Request
from scrapy import Selector

from crawler.browser.callables import page_methods
from crawler.browser.modes import finds
from crawler.policy.pages import classify_page
from crawler.policy.rendering import has_scripts, is_unfilled

#: A page is taken to be finished when it has had no request under way for this long.
QUIET_SECONDS = 0.1
#: A page that has its content is not kept waiting for requests that never end.
_WAIT_IF_FILLED = 2
_POLL_SECONDS = 0.025
_ONLY_LOOKS = ("wait_for", "screenshot", "pdf", "title", "content")


class ContentWaiter:
    """Watches a page's requests, to tell when its scripts have filled it."""

    def __init__(self, page: Page) -> None:
        self._under_way: set[Request] = set()
        self._busy_at = monotonic()
        page.on("request", self._began)
        page.on("requestfinished", self._ended)
        page.on("requestfailed", self._ended)

    def _began(self, request: Request) -> None:
        if request.resource_type != "eventsource":
            self._under_way.add(request)

    def _ended(self, request: Request) -> None:
        self._under_way.discard(request)
        self._busy_at = monotonic()

    async def wait(self, page: Page, expected: str | None, timeout: float) -> None:
        """Until the page is quiet and has its content, or for ``timeout`` at most."""
        began = monotonic()
        while monotonic() - began < timeout:
            is_quiet = not self._under_way and monotonic() - self._busy_at >= QUIET_SECONDS
            if is_quiet or monotonic() - began > _WAIT_IF_FILLED:
                try:
                    if await _is_filled(page, expected):
                        return
                except Error as error:
                    if "navigat" not in error.message:
                        raise
                await asyncio.sleep(QUIET_SECONDS)
            await asyncio.sleep(_POLL_SECONDS)


async def _is_filled(page: Page, expected: str | None) -> bool:
    html = await page.content()
    body = html.encode(errors="replace")
    if classify_page(body, "", "") == "challenge":
        return True  # It is not waited out.
    if not expected:
        return not (has_scripts(body) and is_unfilled(body))
    # By Scrapy's selectors, which the callback will use, and which know ::text.
    return finds(Selector(text=html), expected)


def drives_page(meta: dict[str, Any]) -> bool:
    """Whether a request has a page method that may navigate, such as a click."""
    methods = (getattr(step, "method", "wait_for") for step in page_methods(meta))
    return not all(isinstance(name, str) and name.startswith(_ONLY_LOOKS) for name in methods)
