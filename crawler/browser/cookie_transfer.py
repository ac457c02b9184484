"""Cookies and local storage on their way into a browser context, and out of it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import BrowserContext, Error

from crawler.sessions.jar import Jar, StoredCookie, site_of


def _jar_domain(domain: str) -> str:
    """Python's jar adds ``.local`` to a host that has no dot."""
    return domain if "." in domain else f"{domain}.local"


def _for_browser(stored: StoredCookie, host: str) -> Any:
    is_own = stored.domain.removeprefix(".") == _jar_domain(host) and "." not in host
    cookie = {
        "name": stored.name,
        "value": stored.value or "",
        "domain": host if is_own else stored.domain,
        "path": stored.path or "/",
        "expires": stored.expires or -1,
        "secure": stored.secure,
        "httpOnly": stored.http_only,
    }
    same_site = (stored.same_site or "").title()
    is_valid = same_site in {"Lax", "Strict"} or (same_site == "None" and stored.secure)
    return cookie | ({"sameSite": same_site} if is_valid else {})


def _from_browser(cookies: Iterable[Mapping[str, Any]]) -> dict[tuple[str, ...], StoredCookie]:
    stored = (
        StoredCookie(
            *(_jar_domain(one["domain"]), one["path"], one["name"], one["value"]),
            int(one["expires"]) if one["expires"] > 0 else None,
            *(one["secure"], one["httpOnly"], one.get("sameSite")),
        )
        for one in cookies
    )
    return {cookie[:3]: cookie for cookie in stored}


class CookieTransfer:
    """Copies a jar into a browser context, and what the page changes back into the jar.

    Only changes go back, so pages that share a jar undo nothing of each other.
    With ``site``, the jar is a whole crawl's, and the page gets only that site's part of it.
    """

    def __init__(self, jar: Jar, host: str, site: str | None, with_storage: bool) -> None:
        self._jar = jar
        self._host = host
        self._site = site
        self._with_storage = with_storage
        self._cookies: dict[tuple[str, ...], StoredCookie] = {}
        self._storage: dict[str, dict[str, str]] = {}

    def storage_state(self) -> dict[str, Any] | None:
        self._storage = {
            origin: items
            for origin, items in (self._jar.storage if self._with_storage else {}).items()
            if items and self._site in {None, site_of(urlsplit(origin).hostname or "")}
        }
        origins = [
            {"origin": origin, "localStorage": [{"name": n, "value": v} for n, v in items.items()]}
            for origin, items in self._storage.items()
        ]
        return {"cookies": [], "origins": origins} if origins else None

    async def give(self, context: BrowserContext) -> None:
        cookies = [_for_browser(one, self._host) for one in self._jar.cookies(self._site)]
        if not cookies:
            return
        try:
            await context.add_cookies(cookies)
        except Error:
            # Chromium refuses all for one that it finds invalid. A dead one fails the next call.
            for cookie in cookies:
                with suppress(Error):
                    await context.add_cookies([cookie])
        self._cookies = _from_browser(await context.cookies())

    async def take_back(self, context: BrowserContext) -> None:
        if self._with_storage:
            state: Mapping[str, Any] = await context.storage_state()
        else:
            state = {"cookies": await context.cookies(), "origins": []}
        before, self._cookies = self._cookies, _from_browser(state["cookies"])
        for place in before.keys() - self._cookies.keys():
            self._jar.put(StoredCookie(place[0], place[1], place[2]))
        for place, cookie in self._cookies.items():
            # Unless the spider drives the page, what trackers set is not worth a crawl's memory.
            is_wanted = self._with_storage or site_of(cookie.domain) == self._site
            if is_wanted and cookie != before.get(place):
                self._jar.put(cookie)
        stored = {
            one["origin"]: {item["name"]: item["value"] for item in one["localStorage"]}
            for one in state["origins"]
        }
        for origin in stored.keys() | self._storage.keys():
            if stored.get(origin) != self._storage.get(origin):
                self._jar.store(origin, stored.get(origin, {}))
        self._storage = stored
