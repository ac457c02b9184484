"""A worker's browser: started when needed, limited in pages, replaced when old, fat or dead."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from weakref import WeakSet

import psutil
from playwright.async_api import Error, Page, Request
from scrapy.utils.defer import ensure_awaitable
from scrapy_playwright.handler import ScrapyPlaywrightDownloadHandler
from scrapy_playwright.headers import use_scrapy_headers

from crawler.download.chromium import NO_CHROMIUM, system_chromium
from crawler.fetching.config import BROWSER_POOL
from crawler.outcomes import JobFailed
from crawler.scheduling.job import HandBack, Job

if TYPE_CHECKING:
    from crawler.fetching.hub import Fetching

logger = logging.getLogger(__name__)

#: A browser that takes longer to open or close a page is taken to hang.
PATIENCE = 30
_LAUNCH_PATIENCE = 90
_WEIGH_EVERY_SECONDS = 5
_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    # WebRTC would go around the route.
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--host-resolver-rules=MAP background.invalid ~NOTFOUND",
)
# The flags leave some of Chromium's own requests on. Pages have proxies of their own.
_NOWHERE = {"server": "http://background.invalid:1"}


async def _headers_for(playwright_request: Request, **given: Any) -> dict[str, str]:
    """scrapy-playwright would send the job's headers, logins and all, to any frame's host."""
    hosts = {
        urlsplit(url).netloc
        for url in (playwright_request.url, given["scrapy_request_data"]["url"])
    }
    if playwright_request.is_navigation_request() and len(hosts) == 1:
        return await use_scrapy_headers(playwright_request=playwright_request, **given)
    return playwright_request.headers


class Browser:
    """One scrapy-playwright handler, with its own driver and Chromium, which end with it."""

    def __init__(self, hub: "Fetching") -> None:
        self.handler: Any = ScrapyPlaywrightDownloadHandler(hub.crawler)
        self.pages = self.open_pages = 0
        self.is_retired = False
        config = self.handler.config
        self.is_remote = bool(config.cdp_url or config.connect_url)
        self.is_chromium = config.browser_type_name == "chromium"
        #: The proxy of PLAYWRIGHT_LAUNCH_OPTIONS, and the options of PLAYWRIGHT_CONTEXTS.
        self.own_proxy = config.launch_options.get("proxy")
        self.contexts, config.startup_context_kwargs = config.startup_context_kwargs, {}
        # A page that is opened again behind our back would have no permit.
        config.target_closed_max_retries = 0
        config.restart_disconnected_browser = False
        #: The pages that do without images and the like.
        self.sparing: WeakSet[Page] = WeakSet()
        self._blocked = hub.config.browser.blocked
        self._projects_refusal, self.handler.abort_request = (
            self.handler.abort_request,
            self._refuses,
        )
        if self.handler.process_request_headers is use_scrapy_headers:
            self.handler.process_request_headers = _headers_for
        self._program = hub.config.browser.program
        self._driver: psutil.Process | None = None
        self._processes: set[psutil.Process] = set()

    async def _refuses(self, asked: Request) -> bool:
        if asked.resource_type in self._blocked and not asked.is_navigation_request():
            with suppress(Error):  # A service worker's request has no page.
                if asked.frame.page in self.sparing:
                    return True
        own = self._projects_refusal
        return bool(own and await ensure_awaitable(own(asked)))

    def launch_options(self, given: dict[str, Any]) -> dict[str, Any]:
        # The worker decides when a signal ends the browser.
        signals = {"handle_sigint": False, "handle_sigterm": False, "handle_sighup": False}
        options: dict[str, Any] = signals | given
        if self.is_chromium:
            options["args"] = [*_FLAGS, *(options.get("args") or ())]
            if not (options.get("executable_path") or options.get("channel")):
                headless = options.get("headless", True)
                options["executable_path"] = system_chromium(self._program, headless)
        return options

    async def start(self) -> None:
        handler, me = self.handler, psutil.Process()
        if not self.is_remote:
            given = {"proxy": _NOWHERE} | handler.config.launch_options
            handler.config.launch_options = self.launch_options(given)
        before = set(me.children())
        await handler._launch()
        with suppress(psutil.Error):
            new = set(me.children()) - before
            self._driver = next((one for one in new if "run-driver" in one.cmdline()), None)
        await handler._maybe_launch_browser()
        self.processes()

    @property
    def is_alive(self) -> bool:
        with suppress(psutil.Error):
            if self._driver is None or self._driver.status() != psutil.STATUS_ZOMBIE:
                return bool(self.handler.browser.is_connected())
        return False

    def processes(self) -> set[psutil.Process]:
        """Remembered, since a Chromium whose driver has died is nobody's child."""
        self._processes = {one for one in self._processes if one.is_running()}
        with suppress(psutil.Error):
            if self._driver:
                self._processes |= {self._driver, *self._driver.children(recursive=True)}
        return self._processes

    def memory(self) -> int:
        """Without what its processes share, which would be counted once for each."""
        total = 0
        for process in self.processes():
            with suppress(psutil.Error):
                info = process.memory_info()
                total += info.rss - getattr(info, "shared", 0)
        return total

    def kill(self, with_driver: bool = False) -> None:
        """The driver is spared at first, to fail the calls that wait on the browser."""
        for process in self.processes():
            if with_driver or process != self._driver:
                with suppress(psutil.Error):
                    process.kill()

    async def close(self) -> None:
        self.processes()
        with suppress(Exception):
            await asyncio.wait_for(self.handler.close(), 10)
        self.kill(with_driver=True)


class Browsers:
    def __init__(self, hub: "Fetching") -> None:
        self._hub = hub
        self._config = hub.config.browser
        self._stats = hub.crawler.stats
        self._places = asyncio.Semaphore(self._config.pages)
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
        tenure = self._hub.worker.hand.tenure
        if self._takers > self._config.pages:
            tenure.full_pools.add(BROWSER_POOL)
        elif BROWSER_POOL in tenure.full_pools:
            tenure.full_pools.discard(BROWSER_POOL)
            tenure.flush()

    async def take(self, job: Job | None) -> Browser:
        """A browser with room for a page, which ``give_back`` must follow.

        A download that is no job goes beyond the cap: the page it would wait for may wait for it.
        """
        if job is None:
            return await self._running()
        if self._takers >= 2 * self._config.pages + 1:
            raise HandBack(0 if job.lease.job.pool == BROWSER_POOL else 1)
        self._count(1)
        has_place = False
        try:
            has_place = await self._places.acquire()
            if job.settled or self._hub.worker.engine.is_closing:
                raise HandBack
            return await self._running()
        except BaseException:
            self._leave(has_place)
            raise

    def _leave(self, has_place: bool) -> None:
        self._count(-1)
        if has_place:
            self._places.release()

    async def _running(self) -> Browser:
        async with self._launching:
            if self._current and not self._current.is_alive:
                self.retire(self._current, "crashed")
            browser = self._current = self._current or await self._launch()
            browser.pages += 1
            browser.open_pages += 1
            if browser.pages >= self._config.recycle_after:
                self.retire(browser, "pages")
            return browser

    async def _launch(self) -> Browser:
        if monotonic() < self._look_again_at:
            raise JobFailed("no_browser", NO_CHROMIUM)
        browser = None
        try:
            self._all.add(browser := Browser(self._hub))
            await asyncio.wait_for(browser.start(), _LAUNCH_PATIENCE)
        except Exception as error:
            if browser:
                self._dispose(browser)
            text = str(error).strip() or type(error).__name__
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

    def give_back(self, browser: Browser, job: Job | None) -> None:
        if job:
            self._leave(has_place=True)
        browser.open_pages -= 1
        if not browser.is_retired and monotonic() >= self._weigh_at:
            self._weigh_at = monotonic() + _WEIGH_EVERY_SECONDS
            if browser.memory() > self._config.most_memory:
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

    async def unless_hung(self, browser: Browser, call: Awaitable[Any], patience: float) -> Any:
        """For calls that a healthy browser answers at once, whatever its pages do."""
        try:
            return await asyncio.wait_for(call, patience)
        except TimeoutError:
            self.retire(browser, "hung")
            browser.kill()
            raise JobFailed("browser_error", f"it did not answer for {patience:g} s") from None

    def _dispose(self, browser: Browser) -> None:
        if browser in self._all:
            self._all.remove(browser)
            self._closing.add(task := asyncio.create_task(browser.close()))
            task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for browser in list(self._all):
            self._dispose(browser)
        await asyncio.gather(*self._closing)
