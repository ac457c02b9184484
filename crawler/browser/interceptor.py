"""Sees a page's own response before Chromium does, and keeps what is not to be rendered."""

import asyncio
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

from playwright.async_api import Error, Page
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.responsetypes import responsetypes

from crawler.browser.navigation import ABORT, GO_ON, MainFrame, Verdict
from crawler.policy.pages import classify_page
from crawler.policy.rendering import only_leads_on

_REDIRECTS = {301, 302, 303, 307, 308}
_BODILESS = {204, 205, 304, *_REDIRECTS}
_BLOCKED: Verdict = ("Fetch.failRequest", {"errorReason": "BlockedByClient"})


def _redirect_target(event: dict[str, Any]) -> str | None:
    if event.get("responseStatusCode") in _REDIRECTS:
        for header in event.get("responseHeaders", ()):
            if header["name"].lower() == "location" and header["value"]:
                return str(urljoin(event["request"]["url"], header["value"]))
    return None


def _head_of(event: dict[str, Any]) -> Response:
    headers = Headers([(one["name"], one["value"]) for one in event.get("responseHeaders", ())])
    headers.pop(b"Content-Encoding", None)
    url, status = event["request"]["url"], event["responseStatusCode"]
    return Response(url, status=status, headers=headers, flags=["playwright"])


def drop_validators(response: Response) -> None:
    """A revisit would send them for the page's shell, which stays when the content changes."""
    for header in (b"ETag", b"Last-Modified"):
        response.headers.pop(header, None)


def _may_be_html(head: Response) -> bool:
    return b"html" in (head.headers.get(b"Content-Type") or b"html").lower()


def _is_download(head: Response) -> bool:
    return (head.headers.get(b"Content-Disposition") or b"").lower().startswith(b"attachment")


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
        #: The status and headers of the page that was asked for, once they have come.
        self.head: Response | None = None
        #: None in a browser without DevTools.
        self.frame: MainFrame | None = None
        self._is_spiders = is_spiders
        self._login_host = login_host
        self._cdp: Any = None
        self._stop_rendering: Callable[[], None] = lambda: None

    async def attach(self, page: Page) -> None:
        cdp = self._cdp = await page.context.new_cdp_session(page)
        cdp.on("Fetch.requestPaused", self._paused)
        stages = ("Request", "Response")
        patterns = [{"resourceType": "Document", "requestStage": stage} for stage in stages]
        answers: Any = await asyncio.gather(
            cdp.send("Page.getFrameTree"),
            cdp.send("Page.enable"),
            cdp.send("Fetch.enable", {"patterns": patterns}),
        )
        self.frame = MainFrame(cdp, answers[0]["frameTree"]["frame"]["id"])

    @contextmanager
    def watching(self, timeout: float, stop_rendering: Callable[[], None]) -> Iterator[None]:
        """For one download. ``stop_rendering`` is called if a script leads to a ``response``."""
        self.response = self.head = None
        self._stop_rendering = stop_rendering
        if self.frame:
            self.frame.begin(timeout)
        try:
            yield
        finally:
            if self.frame:
                self.frame.end()

    def as_shown(self, rendered: Response) -> Response:
        """scrapy-playwright gives the last page's body with the first one's status and headers."""
        if not (frame := self.frame):
            return rendered
        shown, is_error_page = frame.shown, rendered.url.startswith("chrome-error:")
        if is_error_page and shown:
            return shown.response.copy()  # An error with no body.
        if is_error_page or (frame.failure and only_leads_on(rendered.body)):
            # Not worded as a network error, which would count against the job's own host.
            raise Error(f"the page leads to another, which failed: {frame.failure}")
        # An error stays one, wherever its page leads.
        if not shown or frame.shows_first or rendered.status >= 400:
            return rendered
        return rendered.replace(status=shown.response.status, headers=shown.response.headers)

    async def _paused(self, event: dict[str, Any]) -> None:
        frame, verdict = self.frame, GO_ON
        # Other frames are the browser's business. An Error is a body that broke off, which the
        # navigation will report.
        if frame and event["frameId"] == frame.id:
            with suppress(Error):
                verdict = await self._judge(frame, event)
        target = _redirect_target(event)
        if verdict is GO_ON and target and self._carries_login_off(event, target):
            # A navigation of its own, which gets no header of the job's.
            page = {"Content-Type": "text/html", "Refresh": f"0; url={target}"}
            headers = [{"name": name, "value": value} for name, value in page.items()]
            answer = {"responseCode": 200, "responseHeaders": headers, "body": ""}
            verdict = "Fetch.fulfillRequest", answer
        with suppress(Error):
            await self._cdp.send(verdict[0], verdict[1] | {"requestId": event["requestId"]})

    async def _judge(self, frame: MainFrame, event: dict[str, Any]) -> Verdict:
        if reason := event.get("responseErrorReason"):
            frame.failure = f"{reason} at {urlsplit(event['request']['url']).hostname}"
            return ABORT if frame.is_scripts else GO_ON
        if "responseStatusCode" not in event:
            return frame.asks(event)
        if self.head is None:
            self.response = await self._keep_first(frame, event)
            return GO_ON if self.response is None else _BLOCKED
        if _redirect_target(event):
            return GO_ON
        if not frame.is_scripts:
            frame.gets(event, _head_of(event))
            return GO_ON
        try:
            return await self._judge_scripts(frame, event)
        except Error:
            return ABORT

    def _carries_login_off(self, event: dict[str, Any], target: str) -> bool:
        """Playwright keeps a request's headers through every redirect, to whichever origin."""
        before, after = urlsplit(event["request"]["url"]), urlsplit(target)
        is_web = after.scheme in {"http", "https"}
        return is_web and before.hostname == self._login_host and before[:2] != after[:2]

    async def _keep_first(self, frame: MainFrame, event: dict[str, Any]) -> Response | None:
        head = _head_of(event)
        if target := _redirect_target(event):
            head.headers[b"Location"] = target
            is_within = urlsplit(target).hostname == urlsplit(head.url).hostname
            may_follow = is_within and not self._carries_login_off(event, target)
            return None if self._is_spiders and may_follow else head
        self.head = head
        return await self._keep(frame, event, head)

    async def _judge_scripts(self, frame: MainFrame, event: dict[str, Any]) -> Verdict:
        """What a script leads to is judged as the page was, unless a browser would stay put."""
        head = _head_of(event)
        is_file = _is_download(head) or (frame.has_content and not _may_be_html(head))
        if not self._is_spiders and head.status < 400 and (is_file or head.status in _BODILESS):
            return ABORT
        kept = await self._keep(frame, event, head)
        if kept is None or not frame.is_scripts or frame.is_frozen:
            return GO_ON
        drop_validators(kept)
        self.response, frame.is_frozen = kept, True
        self._stop_rendering()
        return ABORT

    async def _keep(
        self, frame: MainFrame, event: dict[str, Any], head: Response
    ) -> Response | None:
        """The response as it came, if it is not to be rendered."""
        response, is_page = head, _may_be_html(head) and not _is_download(head)
        if head.status not in _BODILESS and (is_page or not self._is_spiders):
            got = await self._cdp.send("Fetch.getResponseBody", {"requestId": event["requestId"]})
            body = b64decode(got["body"]) if got["base64Encoded"] else got["body"].encode()
            kind = responsetypes.from_args(headers=head.headers, url=head.url, body=body)
            response = head.replace(cls=kind, body=body)
        if self._is_spiders or (
            response.status == 200
            and isinstance(response, HtmlResponse)
            and classify_page(response.body, "", "") != "challenge"
        ):
            frame.gets(event, response)
            return None
        return response
