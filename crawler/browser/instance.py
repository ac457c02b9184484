"""One Chromium, or the connection to a remote one, behind a scrapy-playwright handler."""

import asyncio
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakSet

import psutil
from playwright.async_api import Error, Page, Request
from scrapy.crawler import Crawler
from scrapy.utils.defer import ensure_awaitable
from scrapy_playwright.headers import use_scrapy_headers

from crawler.browser.chromium import system_chromium
from crawler.compat.playwright import PlaywrightHandler
from crawler.config.table import FleetSettings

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

    def __init__(self, crawler: Crawler, blocked: frozenset[str]) -> None:
        self.handler: Any = PlaywrightHandler(crawler)
        self.pages = self.open_pages = 0
        self.is_retired = False
        config = self.handler.config
        self.is_remote = bool(config.cdp_url or config.connect_url)
        self.is_chromium = config.browser_type_name == "chromium"
        #: The proxy of PLAYWRIGHT_LAUNCH_OPTIONS, which a remote browser is not given.
        self.own_proxy = None if self.is_remote else config.launch_options.get("proxy")
        #: The pages that do without images and the like.
        self.sparing: WeakSet[Page] = WeakSet()
        self._blocked = blocked
        self._projects_refusal = self.handler.abort_request
        self.handler.abort_request = self._refuses
        if self.handler.process_request_headers is use_scrapy_headers:
            self.handler.process_request_headers = _headers_for
        self._program = FleetSettings(crawler.settings).FLEET_CHROMIUM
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
        await handler.start_driver()
        with suppress(psutil.Error):
            new = set(me.children()) - before
            self._driver = next((one for one in new if "run-driver" in one.cmdline()), None)
        await handler.start_browser()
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
