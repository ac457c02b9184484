"""Follows a page's main frame, and saves the page when its script navigates to nowhere.

A script that begins a navigation stops the parser. If no page comes of it, as with a 204, a
download, a ``mailto:`` or a dead host, the page is left cut short and never loads. It is then shown
again, from the bytes that it came in, with that navigation held back.
"""

import asyncio
from base64 import b64encode
from contextlib import suppress
from typing import Any, NamedTuple

from playwright.async_api import CDPSession, Error
from scrapy.http import Response

from crawler.events import wait_until_set
from crawler.policy.rendering import only_leads_on

#: What to tell DevTools about a paused request: a command and its parameters.
Verdict = tuple[str, dict[str, Any]]
GO_ON: Verdict = ("Fetch.continueRequest", {})
#: Unlike any other failure, it puts no error page in the page's place.
ABORT: Verdict = ("Fetch.failRequest", {"errorReason": "Aborted"})

#: A page that has its content waits this long for the one that its script asks for.
_PATIENCE_SECONDS = 10
#: For the request of a navigation that was announced. Nothing tells if the page calls it off.
_DECISION_SECONDS = 3
#: More is a loop.
_MOST_DOCUMENTS = 10
_STAY = """if (window === top) {
    navigation.addEventListener("navigate", event => {
        const cutsShort = document.readyState !== "complete" && !event.destination.sameDocument;
        if (cutsShort || event.destination.url.startsWith("about:")) event.preventDefault();
    });
    window.stop = history.back = history.go = () => {};
}"""


class Document(NamedTuple):
    """A response that the main frame was given. Only one of HTML has its body."""

    response: Response
    fragment: str


class MainFrame:
    """What a page shows during one download, and whether it is on its way to something else."""

    def __init__(self, cdp: CDPSession, frame_id: str) -> None:
        self._cdp, self.id = cdp, frame_id
        self._changed = asyncio.Event()
        self._timer: asyncio.Task[None] | None = None
        self.begin(0)
        self._is_decided = asyncio.Event()
        self._is_decided.set()
        cdp.on("Page.frameRequestedNavigation", self._announced)
        cdp.on("Page.navigatedWithinDocument", lambda _: self._is_decided.set())
        cdp.on("Page.frameNavigated", self._navigated)
        cdp.on("Page.loadEventFired", self._loaded)
        cdp.on("Page.frameStoppedLoading", self._stopped)

    def begin(self, timeout: float) -> None:
        self._timeout = timeout
        #: By DevTools' loader id.
        self._documents: dict[str, Document] = {}
        self.shown: Document | None = None
        #: Why a navigation got no answer, if one did not.
        self.failure = ""
        #: The spider has the controls, so a navigation may be what it wants.
        self.is_driven = False
        #: The page is being read, and must stay as it is.
        self.is_frozen = False
        self._is_leaving = self._has_loaded = False
        self._repeated: set[str] = set()
        self._to_repeat: Document | None = None
        self._stay_script: str | None = None

    def end(self) -> None:
        self.is_driven, self.is_frozen = True, False
        self._arrive()

    @property
    def is_scripts(self) -> bool:
        """Whether a navigation at this moment is the page's own doing."""
        return bool(self._documents) and not self.is_driven

    @property
    def shows_first(self) -> bool:
        return self.shown is next(iter(self._documents.values()), None)

    @property
    def has_content(self) -> bool:
        return self.shown is not None and not only_leads_on(self.shown.response.body)

    async def at_rest(self) -> Document | None:
        """Wait until no navigation is under way, and the page that one led to has loaded."""
        await wait_until_set(self._is_decided, _DECISION_SECONDS)
        self._is_decided.set()
        while self._is_leaving or not (self._has_loaded or len(self._documents) <= 1):
            self._changed.clear()
            await self._changed.wait()
        return self.shown

    def asks(self, event: dict[str, Any]) -> Verdict:
        """A document's request is about to be sent."""
        self._is_decided.set()
        if document := self._to_repeat:
            self._to_repeat, response = None, document.response
            self.gets(event, response)
            headers = [
                {"name": name.decode(), "value": value.decode()}
                for name, values in response.headers.items()
                if name not in {b"Set-Cookie", b"Content-Length"}
                for value in values
            ]
            answer = {"responseCode": response.status, "responseHeaders": headers}
            return "Fetch.fulfillRequest", answer | {"body": b64encode(response.body).decode()}
        if self.is_frozen or (self.is_scripts and len(self._documents) > _MOST_DOCUMENTS):
            return ABORT
        self._is_leaving = bool(self._documents)
        if self.is_scripts and not self._timer:
            self._timer = asyncio.create_task(self._give_up_waiting())
        return GO_ON

    def gets(self, event: dict[str, Any], response: Response) -> None:
        """A response goes on to the frame, which may or may not show it."""
        fragment = event["request"].get("urlFragment", "")
        self._documents[event.get("networkId", "")] = Document(response, fragment)

    async def _give_up_waiting(self) -> None:
        # A shell has nothing to give but where it leads.
        short = min(_PATIENCE_SECONDS, self._timeout / 4)
        await asyncio.sleep(short if self.has_content else self._timeout / 2)
        if self.is_scripts:
            self.failure = "it did not answer in time"
            with suppress(Error):
                await self._cdp.send("Page.stopLoading")

    def _arrive(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._is_leaving = None, False
        self._is_decided.set()
        self._changed.set()

    def _announced(self, event: dict[str, Any]) -> None:
        if event["frameId"] == self.id and event.get("disposition") == "currentTab":
            self._is_decided.clear()

    async def _navigated(self, event: dict[str, Any]) -> None:
        frame, before = event["frame"], self.shown
        if frame["id"] != self.id:
            return
        self._arrive()
        self.shown, self._has_loaded = self._documents.get(frame["loaderId"]), False
        with suppress(Error):
            if script := self._stay_script:
                self._stay_script = None
                await self._cdp.send(
                    "Page.removeScriptToEvaluateOnNewDocument", {"identifier": script}
                )
            elif frame["url"].startswith("about:") and before and self._may_repeat(before):
                url = before.response.url + before.fragment
                await self._repeat(before, "Page.navigate", url=url)

    def _loaded(self, event: dict[str, Any]) -> None:
        self._has_loaded = True
        self._changed.set()

    async def _stopped(self, event: dict[str, Any]) -> None:
        if event["frameId"] != self.id or self._to_repeat:
            return
        self._arrive()
        was_cut_short, self._has_loaded = not self._has_loaded, True
        if was_cut_short and self.shown and self._may_repeat(self.shown):
            with suppress(Error):
                await self._repeat(self.shown, "Page.reload")

    def _may_repeat(self, document: Document) -> bool:
        is_new = document.response.url not in self._repeated
        return is_new and bool(document.response.body) and self.is_scripts and not self.is_frozen

    async def _repeat(self, document: Document, command: str, **parameters: str) -> None:
        self._repeated.add(document.response.url)
        self._to_repeat, self._is_leaving = document, True
        script = await self._cdp.send("Page.addScriptToEvaluateOnNewDocument", {"source": _STAY})
        self._stay_script = script["identifier"]
        await self._cdp.send(command, parameters)
