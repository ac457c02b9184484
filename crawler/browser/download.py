"""One request in the browser, from its own new context to the closing of it."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any
from urllib.parse import urldefrag, urljoin

from playwright.async_api import Request as PageRequest
from scrapy import Request, exceptions
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response

from crawler.browser.callables import find_callables
from crawler.browser.cookie_transfer import CookieTransfer
from crawler.browser.failures import Attempt, cause_of, explain
from crawler.browser.instance import Browser
from crawler.browser.interceptor import ResponseInterceptor, drop_validators
from crawler.browser.modes import EXPECT, FetchModes, lacks_expected
from crawler.browser.pool import HANG_TIMEOUT, BrowserPool
from crawler.browser.relay import Relay
from crawler.browser.waiting import ContentWaiter, drives_page
from crawler.compat.playwright import AROUND_METHODS
from crawler.config.downloads import FetchConfig
from crawler.config.table import FleetSettings
from crawler.download_state import SCREENSHOT, DownloadState
from crawler.frontier.notes import NOTES
from crawler.outcomes import JobFailed
from crawler.policy.rendering import is_unfilled
from crawler.policy.routes import Route
from crawler.policy.seeds import context_refusal
from crawler.policy.text import are_utf8, is_utf8
from crawler.proxies.logins import CONTEXT, PROXY_LOGIN, address_of
from crawler.scheduling.classify import classify_response, describe
from crawler.scheduling.job import HandBack
from crawler.sessions.jar import site_of
from crawler.sessions.named import Sessions

_numbers = itertools.count()
_RESULTS = ("download_latency", "playwright_security_details", "playwright_suggested_filename")
_REDIRECTS = {"redirect_reasons", "redirect_times", "redirect_urls"}
_NOT_FOR_PLAYWRIGHT = (PROXY_LOGIN, b"Cookie")


class BrowserDownload:
    """A download by the browser: ``open`` makes its page, ``load`` gives the response."""

    def __init__(
        self,
        state: DownloadState,
        crawler: Crawler,
        config: FetchConfig,
        pool: BrowserPool,
        sessions: Sessions,
        modes: FetchModes,
        relay: Relay,
    ) -> None:
        assert crawler.spider is not None
        self._spider, self._settings, self._config = crawler.spider, crawler.settings, config
        self._pool, self._sessions, self._modes, self._relay = pool, sessions, modes, relay
        self._state = state
        self._request = request = state.request
        self._url = request.url
        #: Written for scrapy-playwright, so the spider says what to wait for and what to block.
        self._is_spiders = bool(request.meta.get("playwright"))
        self._timeout = request.meta.get("download_timeout", 180)
        self._hang_timeout = min(HANG_TIMEOUT, max(self._timeout, 10))
        self._name = f"fleet-{next(_numbers)}"
        self._place = pool.place(str(request.meta.get("playwright_context", "default")))
        self._browser: Browser | None = None
        self._page: Any = None
        self._context_proxy: dict[str, str] | None = None
        self._transfer: CookieTransfer | None = None
        login_host = state.host if b"Authorization" in request.headers else None
        self._interceptor = ResponseInterceptor(self._is_spiders, login_host)
        self._is_persistent = self._is_lent = self._lacks_parts = False
        #: The spider's local requests may use the page, so it outlives its job.
        self.is_kept = False
        self._opening = asyncio.Lock()
        self._closing: asyncio.Task[None] | None = None

    async def open(self) -> None:
        meta = self._request.meta
        # scrapy-playwright would fail in a listener, and Playwright raise that in another job.
        if not (is_utf8(self._request.body) and are_utf8(self._request.headers)):
            raise JobFailed(
                "bad_request",
                "a browser cannot send a body or header that is not UTF-8. Set fetch_mode to http",
            )
        try:
            find_callables(meta, self._spider)
        except ValueError as error:
            raise JobFailed("bad_request", str(error)) from None
        self._browser = browser = await self._pool.take(self._state.job, self._place)
        try:
            async with self._opening:
                await self._pool.unless_hung(browser, self._open_page(browser), self._hang_timeout)
            if self._state.job and self._state.job.settled:
                raise HandBack
        except BaseException as error:
            await self.close()
            if isinstance(error, JobFailed | HandBack) or not isinstance(error, Exception):
                raise
            raise JobFailed("browser_error", describe(error)) from None

    async def _open_page(self, browser: Browser) -> None:
        meta = self._request.meta
        name = meta.get("playwright_context", "default")
        given = dict(browser.handler.context_options.get(name) or meta.get(CONTEXT) or {})
        if meta.get("fleet_seed") and (why := context_refusal(meta.get(CONTEXT))):
            raise JobFailed("bad_request", why)
        self._is_persistent = bool(given.get("user_data_dir"))
        if self._is_persistent:
            self._name, given = name, browser.launch_options(given)
        await self._connect(browser, given)
        verifies = self._settings.getbool("DOWNLOAD_VERIFY_CERTIFICATES")
        defaults: dict[str, Any] = {"ignore_https_errors": not verifies}
        if agent := self._request.headers.get(b"User-Agent"):
            defaults["user_agent"] = agent.decode("latin-1")
        if not self._is_spiders:
            defaults["service_workers"] = "block"
        has_jar = self._settings.getbool("COOKIES_ENABLED") or self._is_spiders
        if has_jar and not (self._is_persistent or meta.get("dont_merge_cookies")):
            site = None if self._state.session else site_of(self._state.host)
            with_storage = self._is_spiders or site is None
            jar = self._state.jar(self._sessions.common)
            self._transfer = CookieTransfer(jar, self._state.host, site, with_storage)
            defaults["storage_state"] = self._transfer.storage_state()
        self._page = await browser.handler.new_page(self._name, defaults | given, self._spider)
        if not self._is_spiders or self._settings.get("FLEET_BROWSER_BLOCK"):
            browser.sparing.add(self._page)
        self._page.on("requestfailed", self._part_failed)
        if self._transfer:
            await self._transfer.give(self._page.context)
        elif header := self._request.headers.get(b"Cookie"):
            pairs = (pair.strip().partition("=") for pair in header.decode("latin-1").split(";"))
            url = urljoin(self._request.url, "/")
            cookies = [{"name": name, "value": value, "url": url} for name, _, value in pairs]
            await self._page.context.add_cookies(cookies)
        if browser.is_chromium:
            await self._interceptor.attach(self._page)
        if self._request.method != "GET":
            # scrapy-playwright sends a GET unless the URL is as the browser would write it.
            url = urldefrag(self._url).url
            self._url = await self._page.evaluate("url => new URL(url).href", url)

    def _part_failed(self, part: PageRequest) -> None:
        # ERR_FAILED is what a blocked image gets.
        self._lacks_parts |= "ERR_FAILED" not in (part.failure or "")

    async def _connect(self, browser: Browser, given: dict[str, Any]) -> None:
        """Put the relay between the context and the network, wherever that is possible."""
        route = self._state.route
        # A persistent context is launched without PLAYWRIGHT_LAUNCH_OPTIONS.
        own = given.get("proxy") or (None if self._is_persistent else browser.own_proxy)
        is_exotic = own and (own.get("bypass") or own["server"].startswith("socks"))
        if not (browser.is_remote or self._is_persistent or is_exotic):
            self._context_proxy = own
            given["proxy"] = {"server": await self._relay.open()}
        elif self._config.public_only or (
            not own and ((route and route.address) or self._request.meta.get("proxy"))
        ):
            raise JobFailed(
                "bad_request",
                "a remote browser, a persistent context and a SOCKS proxy can take neither a route "
                "nor FLEET_PUBLIC_ONLY",
            )
        if own:
            self._state.route = None

    def _aim_relay(self) -> None:
        proxy, login = self._request.meta.get("proxy"), self._request.headers.get(PROXY_LOGIN)
        if own := self._context_proxy:
            proxy = own["server"]
            login = Route("", "", own.get("username", ""), own.get("password", "")).authorization()
        if proxy:
            scheme = "https" if proxy.startswith("https://") else "http"
            self._relay.proxy, self._relay.login = f"{scheme}://{address_of(proxy)}", login

    async def load(self) -> Response:
        meta = self._request.meta
        self._aim_relay()
        if not self._is_spiders:
            # The stores read it. The note keeps it from requests that are made from this one.
            meta["playwright"] = meta.setdefault(NOTES, {})["rendered"] = True
        began = monotonic()
        try:
            response = await self._render()
            meta.setdefault("download_latency", monotonic() - began)
            most = meta.get("download_maxsize", self._settings["DOWNLOAD_MAXSIZE"])
            if 0 < int(most) < len(response.body):
                raise exceptions.DownloadCancelledError(f"The page is larger than {most} bytes.")
            await self._keep_state()
            if not 300 <= response.status < 400:
                await self._review(response)
            elif self._state.was_escalated:
                self._state.renders_next = True
            return response
        finally:
            if meta.get("playwright_include_page") and not self._interceptor.response:
                self._lend()
            else:
                await self.close()

    def _inner_request(self) -> Request:
        """What scrapy-playwright gets: our page, and no header that is not the site's to see."""
        request = self._request
        own = {"playwright": True, "playwright_include_page": True, "playwright_page": self._page}
        meta = {name: value for name, value in request.meta.items() if name not in _REDIRECTS}
        waiter = None if self._is_spiders else ContentWaiter(self._page)
        meta |= own | {"playwright_context": self._name}
        meta[AROUND_METHODS] = partial(self._around_methods, waiter)
        if not self._is_spiders:
            meta.setdefault("playwright_page_goto_kwargs", {"timeout": self._timeout * 1000})
        headers = request.headers.copy()
        for name in _NOT_FOR_PLAYWRIGHT:
            headers.pop(name, None)
        return Request(self._url, None, request.method, headers, request.body, meta=meta)

    @asynccontextmanager
    async def _around_methods(self, waiter: ContentWaiter | None) -> AsyncIterator[None]:
        """Wait for the content before the page methods, and hold the page still after them."""
        meta, frame = self._request.meta, self._interceptor.frame
        most_wait = min(FleetSettings(self._settings).FLEET_BROWSER_SETTLE, self._timeout / 2)
        while waiter:
            shown = frame and await frame.at_rest()
            await waiter.wait(self._page, meta.get(EXPECT), most_wait)
            if shown is (frame and await frame.at_rest()):
                break
        if frame:
            frame.is_driven = drives_page(meta)
        yield
        if frame:
            await frame.at_rest()
            frame.is_frozen = True

    async def _render(self) -> Response:
        assert self._browser is not None
        inner, interceptor = self._inner_request(), self._interceptor
        try:
            # Playwright's own limits do not cover a page whose script never ends.
            async with asyncio.timeout(self._timeout) as limit:
                with interceptor.watching(
                    self._timeout, stop_rendering=lambda: limit.reschedule(0)
                ):
                    response: Response = await self._browser.handler.download_request(inner)
            if not interceptor.response:
                response = interceptor.as_shown(response)
        except Exception as error:
            if interceptor.response:
                return interceptor.response
            if interceptor.head and "ERR_HTTP_RESPONSE_CODE_FAILURE" in str(error):
                return interceptor.head  # An error with no body.
            attempt = Attempt(self._state.host, self._timeout, bool(interceptor.head))
            raise explain(error, attempt, self._relay, self._browser.is_alive) from cause_of(error)
        return interceptor.response or await self._complete(response, inner)

    async def _complete(self, response: Response, inner: Request) -> Response:
        """Carry what scrapy-playwright noted on its request over to the spider's."""
        meta, relay = self._request.meta, self._relay
        if self._lacks_parts:
            await relay.check_proxy()
        if relay.proxy_error:
            raise relay.proxy_error
        meta |= {name: inner.meta[name] for name in _RESULTS if name in inner.meta}
        for name in inner.meta.keys() & _REDIRECTS:
            meta[name] = meta[name] + inner.meta[name] if name in meta else inner.meta[name]
        if not self._is_spiders:
            drop_validators(response)
        # By now they are those that the browser sent. The relay and the jar added the others.
        headers = self._request.headers
        added = {name: headers.getlist(name) for name in _NOT_FOR_PLAYWRIGHT if name in headers}
        headers.clear()
        headers.update(added)
        headers.update(inner.headers)
        response.request = self._request
        return response

    async def _keep_state(self) -> None:
        if not self._transfer:
            return
        try:
            await asyncio.wait_for(self._transfer.take_back(self._page.context), self._hang_timeout)
        except Exception as error:
            raise JobFailed("browser_error", describe(error)) from None
        if self._state.session and self._state.session.is_changed:
            await self._sessions.save(self._state.session)
        elif not self._state.session and self._sessions.common.unsaved:
            await self._sessions.common.save()

    async def _review(self, response: Response) -> None:
        request, settings = self._request, self._settings
        is_bad = classify_response(request, response) is not None
        if isinstance(response, HtmlResponse) and not (is_bad or self._is_spiders):
            expects = request.meta.get(EXPECT)
            is_bad = lacks_expected(request, response) if expects else is_unfilled(response.body)
        if not is_bad:
            return
        if self._state.was_escalated and response.status not in {404, 410}:
            self._modes.learn(request, needed_browser=False)
        evidence = FleetSettings(settings).FLEET_EVIDENCE
        if settings.get("FLEET_STORE") and evidence != "off" and not self._interceptor.response:
            with suppress(Exception):
                request.meta[SCREENSHOT] = await self._page.screenshot(timeout=5000)

    def _lend(self) -> None:
        """The spider has the page until its job ends, or until it closes the page itself."""
        self._is_lent = True
        self._request.meta["playwright_page"] = page = self._page

        async def close_for_spider(**_: Any) -> None:
            await self.close()

        # So that the cookies are saved before the spider yields the requests that need them.
        page.close = close_for_spider
        if not self._is_persistent:
            page.context.close = close_for_spider

    def keep(self) -> Any:
        """Leave the page open though its job has ended. Returns it, if the spider still has it."""
        if not self._is_lent or self._closing:
            return None
        self.is_kept = True
        # It still counts as taken, which keeps the worker from leasing other browser jobs.
        self._place.release()
        return self._page

    async def save_state(self) -> None:
        """Save the cookies and local storage of a page that the spider has had."""
        with suppress(JobFailed, HandBack):
            await self._keep_state()

    def take_over(self, state: DownloadState) -> bool:
        """Have ``load`` navigate the kept page for another job. False if the page is closed."""
        if self._closing or self._page.is_closed():
            return False
        find_callables(state.request.meta, self._spider)
        self._state, self._request, self._url = state, state.request, state.request.url
        self._timeout = state.request.meta.get("download_timeout", 180)
        return True

    async def close(self) -> None:
        if self._browser:
            self._closing = self._closing or asyncio.create_task(self._close(self._browser))
            await asyncio.shield(self._closing)

    async def _close(self, browser: Browser) -> None:
        # A job can lose its lease while its context is still being made.
        await self._opening.acquire()
        try:
            if self._is_lent:
                await self.save_state()
            context = browser.handler.context(self._name)
            if target := self._page if self._is_persistent else context:
                with suppress(Exception):
                    closing = type(target).close(target)
                    await self._pool.unless_hung(browser, closing, self._hang_timeout)
        finally:
            self._relay.close()
            self._pool.give_back(browser, self._state.job, self._place)
