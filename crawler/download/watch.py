"""Watches a page as it loads: for an answer that is not to be rendered, and for its end."""

import asyncio
from base64 import b64decode
from contextlib import suppress
from time import monotonic
from typing import Any
from urllib.parse import urljoin, urlsplit

from playwright.async_api import Error, Page
from scrapy import Selector
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.responsetypes import responsetypes

from crawler.fetching.modes import is_xpath
from crawler.policy.pages import classify_page
from crawler.policy.rendering import has_scripts, is_unfilled

#: A page is taken to be finished when it has had no request under way for this long.
QUIET_SECONDS = 0.1
#: A page that has its content is not kept waiting for requests that never end.
_PATIENCE_IF_FILLED = 2
_POLL_SECONDS = 0.025
_REDIRECTS = {301, 302, 303, 307, 308}
_BODILESS = {204, 205, 304, *_REDIRECTS}
_BLOCKED = {"errorReason": "BlockedByClient"}


class Arrival:
    """Sees a page's own response before Chromium does, and keeps what is not to be rendered.

    Chromium would follow a redirect past robots.txt and the next host's permit, run a challenge's
    script, and wrap JSON or XML in a viewer. For a spider that drives the page itself, only a
    redirect to another host is kept.
    """

    def __init__(self, is_spiders: bool) -> None:
        #: What Scrapy gets in place of a rendered page.
        self.response: Response | None = None
        #: The status and headers of the page, once they have come.
        self.head: Response | None = None
        self._is_spiders = is_spiders
        self._cdp: Any = None

    async def attach(self, page: Page) -> None:
        self._cdp = await page.context.new_cdp_session(page)
        self._cdp.on("Fetch.requestPaused", self._paused)
        pattern = {"resourceType": "Document", "requestStage": "Response"}
        await self._cdp.send("Fetch.enable", {"patterns": [pattern]})

    async def _paused(self, event: dict[str, Any]) -> None:
        request = {"requestId": event["requestId"]}
        # Frames and the spider's own clicks come later, and are the browser's business.
        if is_first := self.head is None and "responseStatusCode" in event:
            try:
                self.response = await self._keep(event)
            except Error:
                is_first = False  # The body broke off, which the navigation will report.
        with suppress(Error):
            if is_first and self.response is not None:
                await self._cdp.send("Fetch.failRequest", request | _BLOCKED)
            else:
                await self._cdp.send("Fetch.continueRequest", request)

    async def _keep(self, event: dict[str, Any]) -> Response | None:
        url, status = event["request"]["url"], event["responseStatusCode"]
        headers = Headers()
        for header in event.get("responseHeaders", ()):
            headers.appendlist(header["name"], header["value"])
        headers.pop(b"Content-Encoding", None)
        head = Response(url, status=status, headers=headers, flags=["playwright"])
        if status in _REDIRECTS and (location := headers.get(b"Location")):
            target = urlsplit(urljoin(url, location.decode(errors="replace")))
            head.headers[b"Location"] = target.geturl()
            is_within = target.hostname == urlsplit(url).hostname
            return None if self._is_spiders and is_within else head
        self.head = head
        if self._is_spiders:
            return None
        if status in _BODILESS:
            return head
        answer = await self._cdp.send("Fetch.getResponseBody", {"requestId": event["requestId"]})
        body = b64decode(answer["body"]) if answer["base64Encoded"] else answer["body"].encode()
        kind = responsetypes.from_args(headers=headers, url=url, body=body)
        is_page = status == 200 and issubclass(kind, HtmlResponse)
        if is_page and classify_page(body, "", "") != "challenge":
            return None
        return head.replace(cls=kind, body=body)


class Settling:
    def __init__(self, page: Page) -> None:
        self._under_way: set[Any] = set()
        self._busy_at = monotonic()
        page.on("request", self._began)
        page.on("requestfinished", self._ended)
        page.on("requestfailed", self._ended)

    def _began(self, request: Any) -> None:
        if request.resource_type != "eventsource":
            self._under_way.add(request)

    def _ended(self, request: Any) -> None:
        self._under_way.discard(request)
        self._busy_at = monotonic()

    async def wait(self, page: Page, expected: str | None, patience: float) -> None:
        """Until the page is quiet and has its content, or for ``patience`` at most."""
        began = monotonic()
        while monotonic() - began < patience:
            is_quiet = not self._under_way and monotonic() - self._busy_at >= QUIET_SECONDS
            if is_quiet or monotonic() - began > _PATIENCE_IF_FILLED:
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
    document = Selector(text=html)
    return bool(document.xpath(expected) if is_xpath(expected) else document.css(expected))
