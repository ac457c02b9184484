"""Keeps a request's own proxy password, and with a key its cookies, out of Redis."""

import base64
import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any
from urllib.parse import unquote

from cachetools import LRUCache
from scrapy import Request
from scrapy.crawler import Crawler

from crawler.compat import proxy_meta
from crawler.frontier.notes import Notes
from crawler.policy.route_file import split_proxy
from crawler.policy.routes import Policy, Route
from crawler.proxies.connector import login_encoding
from crawler.sessions.sealing import Sealer

PROXY_LOGIN = b"Proxy-Authorization"
CONTEXT = "playwright_context_kwargs"
_SECRET_HEADERS = (b"Authorization", b"Cookie")

#: A username and a password, or the value of a header that is not Basic.
Login = list[str]


def _tag(login: Login) -> bytes:
    """Picks one of the logins that a worker knows, and is too short to stand for a password."""
    return hashlib.blake2b(":".join(login).encode(), digest_size=4).digest()


def _strings(value: Any, depth: int = 3) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, Mapping | list | tuple | set):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(part, depth - 1)


class ProxyLogins:
    """Takes secrets out of a request that is queued, and puts them back for its download."""

    def __init__(self, crawler: Crawler, sealer: Sealer, policy: Policy | None) -> None:
        self._crawler = crawler
        self._sealer = sealer
        self._routes = policy.routes if policy else ()
        self._encoding = login_encoding(crawler.settings)
        self._known: LRUCache[bytes, Login] = LRUCache(100_000)
        self._search_at = 0.0

    def hide(self, request: Request, notes: Notes) -> None:
        """Move the secrets of a request that is about to be queued into its notes."""
        meta, login = request.meta, None
        if header := request.headers.pop(PROXY_LOGIN, None):
            login = self._from_header(header[-1])
        if isinstance(url := meta.get("proxy"), str) and "@" in url:
            scheme, found, rest = url.partition("://")
            given, _, place = (rest if found else url).rpartition("@")
            meta["proxy"] = f"{scheme if found else 'http'}://{place}"
            login = [unquote(part) for part in given.partition(":")[::2]]
        if login:
            meta.pop(proxy_meta.AUTHORISED_FOR, None)
            notes["login"] = self._reference(login)
        proxy = (meta.get(CONTEXT) or {}).get("proxy")
        if isinstance(proxy, dict) and (proxy.get("username") or proxy.get("password")):
            proxy = dict(proxy)
            login = [str(proxy.pop("username", "")), str(proxy.pop("password", ""))]
            meta[CONTEXT] = meta[CONTEXT] | {"proxy": proxy}
            notes["context_login"] = self._reference(login)
        if self._sealer.encrypts:
            self._seal_cookies(request, notes)

    def _seal_cookies(self, request: Request, notes: Notes) -> None:
        headers = {name: request.headers.getlist(name) for name in _SECRET_HEADERS}
        headers = {name: values for name, values in headers.items() if values}
        if headers or request.cookies:
            notes["private"] = self._sealer.seal([request.cookies, headers])
            request.cookies = {}
            for name in headers:
                del request.headers[name]

    def _from_header(self, value: bytes) -> Login:
        scheme, _, token = value.partition(b" ")
        with suppress(ValueError):
            if scheme.lower() == b"basic":
                return list(base64.b64decode(token).decode(self._encoding).partition(":")[::2])
        return [value.decode("latin-1")]

    def _reference(self, login: Login) -> list[bytes]:
        tag = self._remember(login)
        return [tag, self._sealer.seal(login)] if self._sealer.encrypts else [tag]

    def _remember(self, login: Login) -> bytes:
        self._known[tag := _tag(login)] = login
        return tag

    def restore(self, request: Request, notes: Notes) -> bool:
        """Undo ``hide``. False if this worker has no way to know a proxy's login."""
        meta = request.meta
        if "private" in notes:
            request.cookies, headers = self._sealer.open(notes["private"])
            request.headers.update(headers)
        login = self._find(notes["login"]) if "login" in notes else None
        if login is None and "login" in notes:
            if "login_optional" not in notes:
                return False
            meta.pop("proxy", None)
        if login:
            route = Route("", meta.get("proxy") or "", login[0], login[-1])
            # In the URL, since only that is passed on to the request for robots.txt.
            if len(login) == 2 and route.address and self._crawler.settings["HTTPPROXY_ENABLED"]:
                address = route.address if "://" in route.address else f"http://{route.address}"
                meta["proxy"] = replace(route, address=address).url_with_login()
            else:
                basic = route.authorization(self._encoding) if len(login) == 2 else None
                request.headers[PROXY_LOGIN] = basic or login[0].encode("latin-1")
        if "context_login" in notes:
            if (login := self._find(notes["context_login"])) is None:
                return False
            meta[CONTEXT]["proxy"] |= {"username": login[0], "password": login[1]}
        return True

    def _find(self, reference: list[bytes]) -> Login | None:
        if len(reference) > 1:
            return list(self._sealer.open(reference[1]))
        if reference[0] not in self._known and monotonic() >= self._search_at:
            self._search_at = monotonic() + 10
            for route in self._configured():
                self._remember([route.username, route.password])
        return self._known.get(reference[0])

    def _configured(self) -> Iterator[Route]:
        """A spider mostly has its proxies from a place that every worker has too."""
        yield from self._routes
        spider = self._crawler.spider
        assert spider is not None
        module = sys.modules.get(type(spider).__module__)
        places = [os.environ, self._crawler.settings, vars(spider), getattr(module, "__dict__", {})]
        for place in (*places, *map(vars, type(spider).__mro__)):
            for text in _strings(place):
                for word in text.replace(",", " ").split() if "@" in text else ():
                    with suppress(ValueError):
                        yield split_proxy(word)


def address_of(proxy: object) -> str:
    """A proxy's host and port, without its login. Scrapy turns ``host:1`` into ``//host:1``."""
    return str(proxy).rpartition("@")[2].split("//", 1)[-1].partition("/")[0]
