"""Watches a page as it loads: for a redirect that is Scrapy's to follow, and for its end."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any
from urllib.parse import urljoin, urlsplit

from playwright.async_api import Error, Page
from scrapy import Selector
from scrapy.http import Headers, Response

from crawler.fetching.modes import is_xpath
from crawler.policy.pages import classify_page
from crawler.policy.rendering import has_scripts, is_unfilled

#: A page is taken to be finished when it has had no request under way for this long.
QUIET_SECONDS = 0.1
#: A page that has its content is not kept waiting for requests that never end.
_PATIENCE_IF_FILLED = 2
_POLL_SECONDS = 0.025
_REDIRECTS = {301, 302, 303, 307, 308}


class RedirectStop:
    """Chromium would follow a redirect past robots.txt, and without the next host's permit."""

    def __init__(self, stops_within_host: bool) -> None:
        self.response: Response | None = None
        self._stops_within_host = stops_within_host
        self._cdp: Any = None
        self.has_arrived = False

    async def attach(self, page: Page) -> None:
        self._cdp = await page.context.new_cdp_session(page)
        self._cdp.on("Fetch.requestPaused", self._paused)
        pattern = {"resourceType": "Document", "requestStage": "Response"}
        await self._cdp.send("Fetch.enable", {"patterns": [pattern]})

    async def _paused(self, event: dict[str, Any]) -> None:
        url, status = event["request"]["url"], event.get("responseStatusCode")
        headers = Headers([(one["name"], one["value"]) for one in event.get("responseHeaders", ())])
        command, arguments = "Fetch.continueRequest", {"requestId": event["requestId"]}
        if status not in _REDIRECTS or not (location := headers.get(b"Location")):
            # Frames and the spider's own clicks come later, and are the browser's business.
            self.has_arrived |= status is not None
        elif not self.has_arrived:
            target = urlsplit(urljoin(url, location.decode(errors="replace")))
            if self._stops_within_host or target.hostname != urlsplit(url).hostname:
                headers[b"Location"] = target.geturl()
                headers.pop(b"Content-Encoding", None)
                self.response = Response(url, status=status, headers=headers, flags=["playwright"])
                command, arguments["errorReason"] = "Fetch.failRequest", "BlockedByClient"
        with suppress(Error):
            await self._cdp.send(command, arguments)


class Settling:
    def __init__(self, page: Page) -> None:
        self._under_way: set[Any] = set()
        self._busy_at = monotonic()
        self._status = 200
        page.on("request", self._began)
        page.on("requestfinished", self._ended)
        page.on("requestfailed", self._ended)
        page.on("response", self._answered)

    def _began(self, request: Any) -> None:
        if request.resource_type != "eventsource":
            self._under_way.add(request)

    def _ended(self, request: Any) -> None:
        self._under_way.discard(request)
        self._busy_at = monotonic()

    def _answered(self, response: Any) -> None:
        if response.request.is_navigation_request() and response.frame.parent_frame is None:
            self._status = response.status

    async def wait(self, page: Page, expected: str | None, patience: float) -> None:
        """Until the page is quiet and has its content, or for ``patience`` at most."""
        began = monotonic()
        # A refusal is not waited out: a challenge would solve itself.
        while self._status == 200 and monotonic() - began < patience:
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
        return True
    if not expected:
        return not (has_scripts(body) and is_unfilled(body))
    # By Scrapy's selectors, which the callback will use, and which know ::text.
    document = Selector(text=html)
    return bool(document.xpath(expected) if is_xpath(expected) else document.css(expected))
