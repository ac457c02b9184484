"""A worker's browser: started when needed, limited in pages, replaced when old, fat or dead."""

import asyncio
import logging
import re
from collections.abc import Awaitable
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from crawler.browser.chromium import NO_CHROMIUM
from crawler.browser.instance import Browser
from crawler.config.downloads import BROWSER_POOL
from crawler.config.table import FleetSettings
from crawler.outcomes import JobFailed
from crawler.scheduling.job import HandBack, Job
from crawler.scheduling.worker import Worker

logger = logging.getLogger(__name__)

#: A browser that takes longer to open or close a page is taken to hang.
HANG_TIMEOUT = 30
_LAUNCH_TIMEOUT = 90
_WEIGH_EVERY_SECONDS = 5
# A remote browser's URL often holds a token, and Playwright quotes it in its errors.
_URL = re.compile(r"(\w+://)(?:\S*@)?([^\s/?]+)\S*")


class Place:
    """The right to have a page open, under each of several caps. Releasing it twice is harmless."""

    def __init__(self, *caps: asyncio.Semaphore) -> None:
        self._caps = caps
        self._held: list[asyncio.Semaphore] = []

    async def acquire(self) -> None:
        for cap in self._caps:
            await cap.acquire()
            self._held.append(cap)

    def release(self) -> None:
        while self._held:
            self._held.pop().release()


class BrowserPool:
    """Shares out a worker's browser pages, and replaces its browser."""

    def __init__(self, worker: Worker, blocked: frozenset[str]) -> None:
        self._crawler, self._frontier, self._engine = worker.crawler, worker.frontier, worker.engine
        self._blocked, self._stats = blocked, worker.crawler.stats
        self._values = FleetSettings(worker.crawler.settings)
        # Every page has a context of its own.
        contexts = worker.crawler.settings.getint("PLAYWRIGHT_MAX_CONTEXTS")
        self._most_pages = min(filter(None, (self._values.FLEET_BROWSER_PAGES, contexts)))
        self._places = asyncio.Semaphore(self._most_pages)
        self._most_by_name = worker.crawler.settings.getint("PLAYWRIGHT_MAX_PAGES_PER_CONTEXT")
        self._places_by_name: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        #: Jobs that have a page or wait for one.
        self._takers = 0
        self._current: Browser | None = None
        self._all: set[Browser] = set()
        self._launching = asyncio.Lock()
        self._closing: set[asyncio.Task[None]] = set()
        self._weigh_at = self._look_again_at = 0.0

    def _count(self, change: int) -> None:
        """One job more than there are pages is kept at hand, so that none stands idle."""
        self._takers += change
        if self._takers > self._most_pages:
            self._frontier.full_pools.add(BROWSER_POOL)
        elif BROWSER_POOL in self._frontier.full_pools:
            self._frontier.full_pools.discard(BROWSER_POOL)
            self._frontier.flush()

    def place(self, context: str) -> Place:
        """For a page whose request names this ``playwright_context``."""
        cap = asyncio.Semaphore(self._most_by_name or self._most_pages)
        return Place(self._places_by_name.setdefault(context, cap), self._places)

    async def take(self, job: Job | None, place: Place) -> Browser:
        """A browser with room for a page, which ``give_back`` must follow.

        A download that is no job goes beyond the cap: the page it would wait for may wait for it.
        """
        if job is None:
            return await self._running()
        # A local job has no other worker to go to, and kept pages may be waiting for it.
        if self._takers >= 2 * self._most_pages + 1 and not job.local:
            raise HandBack(0 if job.lease.job.pool == BROWSER_POOL else 1)
        self._count(1)
        try:
            await place.acquire()
            if job.settled or self._engine.is_closing:
                raise HandBack
            return await self._running()
        except BaseException:
            self._leave(place)
            raise

    def _leave(self, place: Place) -> None:
        self._count(-1)
        place.release()

    async def _running(self) -> Browser:
        async with self._launching:
            if self._current and not self._current.is_alive:
                self.retire(self._current, "crashed")
            browser = self._current = self._current or await self._launch()
            browser.pages += 1
            browser.open_pages += 1
            if browser.pages >= self._values.FLEET_BROWSER_RECYCLE:
                self.retire(browser, "pages")
            return browser

    async def _launch(self) -> Browser:
        if monotonic() < self._look_again_at:
            raise JobFailed("no_browser", NO_CHROMIUM)
        browser = None
        try:
            self._all.add(browser := Browser(self._crawler, self._blocked))
            await asyncio.wait_for(browser.start(), _LAUNCH_TIMEOUT)
        except Exception as error:
            if browser:
                self._dispose(browser)
            text = _URL.sub(r"\1\2", str(error)).strip() or type(error).__name__
            if isinstance(error, FileNotFoundError):
                raise JobFailed("no_browser", text) from None
            if "doesn't exist" in text:
                # Finding that out takes a driver, which is too slow to start for every job.
                self._look_again_at = monotonic() + 60
                raise JobFailed("no_browser", NO_CHROMIUM) from None
            logger.error("The browser did not start: %s", text)
            raise JobFailed("browser_error", f"it did not start: {text[:400]}") from None
        self._stats.inc_value("fleet/browser/started")
        return browser

    def give_back(self, browser: Browser, job: Job | None, place: Place) -> None:
        if job:
            self._leave(place)
        browser.open_pages -= 1
        if not browser.is_retired and monotonic() >= self._weigh_at:
            self._weigh_at = monotonic() + _WEIGH_EVERY_SECONDS
            if browser.memory() > self._values.FLEET_BROWSER_MEMORY_MB << 20:
                self.retire(browser, "memory")
        if browser.is_retired and not browser.open_pages:
            self._dispose(browser)

    def retire(self, browser: Browser, reason: str) -> None:
        """It gets no new page, and is closed after its last."""
        if browser.is_retired:
            return
        level = logging.WARNING if reason in {"crashed", "hung"} else logging.DEBUG
        logger.log(level, "Replacing the browser (%s) after %d pages.", reason, browser.pages)
        self._stats.inc_value(f"fleet/browser/replaced/{reason}")
        browser.is_retired = True
        self._current = None if self._current is browser else self._current
        if not browser.open_pages:
            self._dispose(browser)

    async def unless_hung(self, browser: Browser, call: Awaitable[Any], timeout: float) -> Any:
        """For calls that a healthy browser answers at once, whatever its pages do."""
        try:
            return await asyncio.wait_for(call, timeout)
        except TimeoutError:
            self.retire(browser, "hung")
            browser.kill()
            raise JobFailed("browser_error", f"it did not answer for {timeout:g} s") from None

    def _dispose(self, browser: Browser) -> None:
        if browser in self._all:
            self._all.remove(browser)
            self._closing.add(task := asyncio.create_task(browser.close()))
            task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for browser in list(self._all):
            self._dispose(browser)
        await asyncio.gather(*self._closing)
