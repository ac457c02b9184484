"""Scrapy's cookie middleware, with jars that the fleet shares."""

from collections.abc import Iterable
from http.cookiejar import Cookie
from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.http.cookies import CookieJar
from scrapy.utils.httpobj import urlparse_cached

from crawler.compat.cookies import BaseCookiesMiddleware
from crawler.download.extension import when_built
from crawler.download_state import DownloadStates
from crawler.frontier.notes import NOTES
from crawler.scheduling.job import HandBack
from crawler.scheduling.worker import Worker
from crawler.sessions.jar import Jar, is_public_suffix, site_of
from crawler.sessions.named import Sessions
from crawler.sessions.sealing import Unreadable
from crawler.sessions.sign_in import SignIns


class SharedCookiesMiddleware(BaseCookiesMiddleware):
    """Sends a request the cookies of its session or of the common jar, and saves what is set."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        middleware = super().from_crawler(crawler)
        when_built(crawler, middleware.open)
        return middleware

    def open(
        self, worker: Worker, states: DownloadStates, sessions: Sessions, sign_ins: SignIns | None
    ) -> None:
        self._sign_ins = sign_ins
        self._stop, self._states, self._sessions = worker.stop, states, sessions

    def _jar(self, request: Request) -> Jar:
        state, common = self._states.get(request), self._sessions.common
        jar = state.jar(common) if state else common.default
        if jar is common.default:
            self.jars[None] = jar  # Where spiders look for it.
        return jar

    def process_request(self, request: Request) -> None:  # type: ignore[override]
        if request.meta.get("dont_merge_cookies"):
            return
        jar = self._jar(request)
        if request.cookies:
            self._keep(self.request_cookies(jar, request), jar, request)
        dict.pop(request.headers, b"Cookie", None)
        if not jar.is_empty():
            jar.add_cookie_header(request)
            self.log_sent(request)

    async def process_response(  # type: ignore[override]
        self, request: Request, response: Response
    ) -> Response:
        """Cookies are in Redis before the callback runs, so before any job that needs them."""
        meta = request.meta
        # A browser has handed over its cookies already.
        is_set = dict.__contains__(response.headers, b"Set-Cookie")
        if is_set and self._sign_ins and await self._sign_ins.is_outdated(request):
            is_set = False
        if is_set and not meta.get("dont_merge_cookies") and "playwright" not in response.flags:
            jar = self._jar(request)
            self._keep(jar.make_cookies(response, request), jar, request)
            self.log_received(response)
        jars, state = self._sessions.common, self._states.get(request)
        try:
            if state and state.session and state.session.is_changed:
                await self._sessions.save(state.session)
            site = site_of(urlparse_cached(request).hostname or "") if jars.unsaved else ""
            if site in jars.unsaved:
                await jars.save(site)
            if NOTES in meta:
                await jars.catch_up(meta[NOTES].get("cookies_later", 0))
        except Unreadable as error:
            self._stop(error)
            raise HandBack from None
        return response

    def _keep(self, cookies: Iterable[Cookie], jar: CookieJar, request: Request) -> None:
        host = urlparse_cached(request).hostname
        for cookie in cookies if host else ():
            domain = cookie.domain.removeprefix(".")
            if cookie.domain_specified and is_public_suffix(domain):
                if domain != host:
                    continue
                cookie.domain = domain
            jar.set_cookie_if_ok(cookie, request)
