"""A cookie jar that tells of its changes, and a cookie's stored form."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from http import cookiejar
from http.cookiejar import Cookie
from typing import Any, NamedTuple

from scrapy.http.cookies import CookieJar
from tldextract import TLDExtract

from crawler.compat.cookies import by_domain, other_attributes


class StoredCookie(NamedTuple):
    """A cookie as it is stored: add fields only at the end. An ``expires`` of 0 deletes it."""

    domain: str
    path: str
    name: str
    value: str | None = None
    expires: int | None = 0
    secure: bool = False
    http_only: bool = False
    same_site: str | None = None

    @classmethod
    def of(cls, cookie: Cookie) -> "StoredCookie":
        rest = other_attributes(cookie)
        expires = cookie.expires and min(cookie.expires, 2**37)
        place = (cookie.domain, cookie.path, cookie.name)
        flags = (bool(cookie.secure), "httponly" in rest, rest.get("samesite"))
        return cls(*place, cookie.value, expires, *flags)

    @classmethod
    def read(cls, row: list[Any]) -> "StoredCookie":
        return cls(*row[: len(cls._fields)])

    def cookie(self) -> Cookie:
        rest: dict[str, Any] = {"HttpOnly": None} if self.http_only else {}
        rest |= {"SameSite": self.same_site} if self.same_site else {}
        is_wide = self.domain.startswith(".")
        return Cookie(
            *(0, self.name, self.value, None, False, self.domain, is_wide, is_wide, self.path),
            *(True, self.secure, self.expires, self.expires is None, None, None, rest),
        )


@cache
def _suffixes() -> TLDExtract:
    # The list that comes with the library. Scrapy would download a new one, past every route.
    return TLDExtract(cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True)


@lru_cache(maxsize=10_000)
def is_public_suffix(domain: str) -> bool:
    return not _suffixes()(domain).domain


@lru_cache(maxsize=10_000)
def site_of(host: str) -> str:
    """The widest domain that can share a cookie with ``host``."""
    parts = _suffixes()(host.strip(".").removesuffix(".local"))
    if parts.ipv4 or parts.ipv6 or parts.suffix:
        return f"{parts.domain}.{parts.suffix}".strip(".")
    return ".".join(f"{parts.subdomain}.{parts.domain}".strip(".").split(".")[-2:])


def _is_mere_renewal(old: Cookie, new: Cookie) -> bool:
    """Many sites send the same cookie with every response, each time with a later expiry."""
    if (old.value, old.secure) != (new.value, new.secure):
        return False
    if old.expires is None or new.expires is None:
        return old.expires == new.expires
    now = time.time()
    return (new.expires - now) * 0.75 <= old.expires - now <= new.expires - now


class _WatchedPolicy(cookiejar.DefaultCookiePolicy):
    on_sent: Callable[[Cookie], None]

    def return_ok(self, cookie: Cookie, request: Any) -> bool:
        if is_sent := super().return_ok(cookie, request):
            self.on_sent(cookie)
        return is_sent


class _Watched(cookiejar.CookieJar):
    on_change: Callable[[StoredCookie], None]

    def set_cookie(self, cookie: Cookie) -> None:
        old = by_domain(self).get(cookie.domain, {}).get(cookie.path, {}).get(cookie.name)
        if old is None or not _is_mere_renewal(old, cookie):
            super().set_cookie(cookie)
            self.on_change(StoredCookie.of(cookie))

    def clear(
        self, domain: str | None = None, path: str | None = None, name: str | None = None
    ) -> None:
        domains = by_domain(self) if domain is None else {domain: by_domain(self)[domain]}
        gone = [
            StoredCookie(own_domain, own_path, own_name)
            for own_domain, paths in domains.items()
            for own_path, names in paths.items()
            for own_name in names
            if path in {None, own_path} and name in {None, own_name}
        ]
        super().clear(domain, path, name)
        for stored in gone:
            self.on_change(stored)


class Jar(CookieJar):
    """One identity's cookies, and what its pages keep in a browser's local storage."""

    jar: _Watched

    def __init__(
        self,
        on_cookie: Callable[[StoredCookie], None],
        on_storage: Callable[[str, dict[str, str]], None],
        on_sent: Callable[[Cookie], None] = lambda cookie: None,
    ) -> None:
        super().__init__(policy := _WatchedPolicy())
        policy.on_sent = on_sent
        self.jar = _Watched(self.policy)
        self.jar.on_change = on_cookie
        #: By origin.
        self.storage: dict[str, dict[str, str]] = {}
        self._on_storage = on_storage

    def is_empty(self) -> bool:
        return not by_domain(self.jar)

    def cookies(self, site: str | None = None) -> Iterator[StoredCookie]:
        now = time.time()
        for domain, paths in by_domain(self.jar).items():
            if site is None or (site in domain and site_of(domain) == site):
                cookies = (cookie for names in paths.values() for cookie in names.values())
                yield from (
                    StoredCookie.of(one) for one in cookies if (one.expires or math.inf) > now
                )

    def put(self, stored: StoredCookie, quietly: bool = False) -> None:
        kind: Any = cookiejar.CookieJar if quietly else _Watched
        if stored.expires == 0:
            with suppress(KeyError):
                kind.clear(self.jar, stored.domain, stored.path, stored.name)
        else:
            kind.set_cookie(self.jar, stored.cookie())

    def forget(self, domain_or_origin: str, path: str | None = None, name: str = "") -> None:
        """Drop a cookie, or without a path an origin's local storage, and tell nobody."""
        if path is None:
            self.storage.pop(domain_or_origin, None)
            return
        paths = by_domain(self.jar).get(domain_or_origin, {})
        paths.get(path, {}).pop(name, None)
        # The standard library leaves empty dicts behind.
        if not paths.get(path):
            paths.pop(path, None)
        if not paths:
            by_domain(self.jar).pop(domain_or_origin, None)

    def store(self, origin: str, items: dict[str, str]) -> None:
        if items != self.storage.get(origin, {}):
            self.storage[origin] = items
            self._on_storage(origin, items)
