"""Sees a page's own response before Chromium does, and keeps what is not to be rendered."""

from base64 import b64decode
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

from playwright.async_api import Error, Page
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.responsetypes import responsetypes

from crawler.policy.pages import classify_page

_REDIRECTS = {301, 302, 303, 307, 308}
_BODILESS = {204, 205, 304, *_REDIRECTS}
_BLOCKED = {"errorReason": "BlockedByClient"}


def _redirect_target(event: dict[str, Any]) -> str | None:
    if event.get("responseStatusCode") in _REDIRECTS:
        for header in event.get("responseHeaders", ()):
            if header["name"].lower() == "location" and header["value"]:
                return str(urljoin(event["request"]["url"], header["value"]))
    return None


class ResponseInterceptor:
    """Takes from a page, through DevTools, the responses that Scrapy is to get unrendered.

    Chromium would follow a redirect past robots.txt and the next host's permit, run a
    challenge's script, and wrap JSON or XML in a viewer. For a spider that drives the page itself,
    only a redirect to another host is kept.

    ``login_host`` is the job's host, if its request has an Authorization header.
    """

    def __init__(self, is_spiders: bool, login_host: str | None) -> None:
        #: What Scrapy gets in place of a rendered page.
        self.response: Response | None = None
        #: The status and headers of the page, once they have come.
        self.head: Response | None = None
        self._is_spiders = is_spiders
        self._login_host = login_host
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
            elif (target := _redirect_target(event)) and self._carries_login_off(event, target):
                # A navigation of its own, which gets no header of the job's.
                page = {"Content-Type": "text/html", "Refresh": f"0; url={target}"}
                headers = [{"name": name, "value": value} for name, value in page.items()]
                answer = {"responseCode": 200, "responseHeaders": headers, "body": ""}
                await self._cdp.send("Fetch.fulfillRequest", request | answer)
            else:
                await self._cdp.send("Fetch.continueRequest", request)

    def _carries_login_off(self, event: dict[str, Any], target: str) -> bool:
        """Playwright keeps a request's headers through every redirect, to whichever origin."""
        before, after = urlsplit(event["request"]["url"]), urlsplit(target)
        is_web = after.scheme in {"http", "https"}
        return is_web and before.hostname == self._login_host and before[:2] != after[:2]

    async def _keep(self, event: dict[str, Any]) -> Response | None:
        url, status = event["request"]["url"], event["responseStatusCode"]
        headers = Headers()
        for header in event.get("responseHeaders", ()):
            headers.appendlist(header["name"], header["value"])
        headers.pop(b"Content-Encoding", None)
        head = Response(url, status=status, headers=headers, flags=["playwright"])
        if target := _redirect_target(event):
            head.headers[b"Location"] = target
            is_within = urlsplit(target).hostname == urlsplit(url).hostname
            may_follow = is_within and not self._carries_login_off(event, target)
            return None if self._is_spiders and may_follow else head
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
