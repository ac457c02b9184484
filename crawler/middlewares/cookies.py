"""Scrapy's cookie middleware, with jars that the fleet shares."""

from collections.abc import Iterable
from functools import cached_property
from http.cookiejar import Cookie

from scrapy import Request
from scrapy.http import Response
from scrapy.http.cookies import CookieJar
from scrapy.utils.httpobj import urlparse_cached

from crawler.compat.cookies import BaseCookiesMiddleware
from crawler.download.extension import Fetching, fetching_of
from crawler.download.state import NOTES
from crawler.scheduling.job import HandBack
from crawler.sessions.jar import Jar, is_public_suffix, site_of
from crawler.sessions.sealing import Unreadable


class Cookies(BaseCookiesMiddleware):
    @cached_property
    def hub(self) -> Fetching:
        return fetching_of(self.crawler)

    def _jar(self, request: Request) -> Jar:
        jar = self.hub.jar_of(request)
        if jar is self.hub.jars.default:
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
        hub, meta = self.hub, request.meta
        # A browser has handed over its cookies already.
        is_set = dict.__contains__(response.headers, b"Set-Cookie")
        if is_set and not meta.get("dont_merge_cookies") and "playwright" not in response.flags:
            jar = self._jar(request)
            self._keep(jar.make_cookies(response, request), jar, request)
            self.log_received(response)
        jars, way = hub.jars, hub.ways.get(request) if hub.ways else None
        try:
            if way and way.session and way.session.is_changed:
                await hub.sessions.save(way.session)
            site = site_of(urlparse_cached(request).hostname or "") if jars.unsaved else ""
            if site in jars.unsaved:
                await jars.save(site)
            if NOTES in meta and jars.is_behind(version := meta[NOTES].get("cookies_later", 0)):
                await jars.catch_up(version)
        except Unreadable as error:
            hub.worker.stop(error)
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
