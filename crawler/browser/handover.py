"""Cookies and local storage on their way into a browser context, and out of it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import Error

from crawler.sessions.jar import Jar, StoredCookie, site_of


def _jar_domain(domain: str) -> str:
    """Python's jar adds ``.local`` to a host that has no dot."""
    return domain if "." in domain else f"{domain}.local"


def _for_browser(crumb: StoredCookie, host: str) -> dict[str, Any]:
    is_own = crumb.domain.removeprefix(".") == _jar_domain(host) and "." not in host
    cookie = {
        "name": crumb.name,
        "value": crumb.value or "",
        "domain": host if is_own else crumb.domain,
        "path": crumb.path or "/",
        "expires": crumb.expires or -1,
        "secure": crumb.secure,
        "httpOnly": crumb.http_only,
    }
    same_site = (crumb.same_site or "").title()
    is_valid = same_site in {"Lax", "Strict"} or (same_site == "None" and crumb.secure)
    return cookie | ({"sameSite": same_site} if is_valid else {})


def _from_browser(cookies: Iterable[dict[str, Any]]) -> dict[tuple[str, ...], StoredCookie]:
    crumbs = (
        StoredCookie(
            *(_jar_domain(one["domain"]), one["path"], one["name"], one["value"]),
            int(one["expires"]) if one["expires"] > 0 else None,
            *(one["secure"], one["httpOnly"], one.get("sameSite")),
        )
        for one in cookies
    )
    return {crumb[:3]: crumb for crumb in crumbs}


class Handover:
    """Only what a page changes goes back, so pages that share a jar undo nothing of each other.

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

    async def give(self, context: Any) -> None:
        cookies = [_for_browser(crumb, self._host) for crumb in self._jar.crumbs(self._site)]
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

    async def take_back(self, context: Any) -> None:
        if self._with_storage:
            state = await context.storage_state()
        else:
            state = {"cookies": await context.cookies(), "origins": []}
        before, self._cookies = self._cookies, _from_browser(state["cookies"])
        for place in before.keys() - self._cookies.keys():
            self._jar.put(StoredCookie(place[0], place[1], place[2]))
        for place, crumb in self._cookies.items():
            # Unless the spider drives the page, what trackers set is not worth a crawl's memory.
            is_wanted = self._with_storage or site_of(crumb.domain) == self._site
            if is_wanted and crumb != before.get(place):
                self._jar.put(crumb)
        stored = {
            one["origin"]: {item["name"]: item["value"] for item in one["localStorage"]}
            for one in state["origins"]
        }
        for origin in stored.keys() | self._storage.keys():
            if stored.get(origin) != self._storage.get(origin):
                self._jar.store(origin, stored.get(origin, {}))
        self._storage = stored
