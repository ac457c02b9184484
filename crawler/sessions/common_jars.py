"""The cookies of jobs without a session: one jar for the whole run, copied to every worker.

A job notes the jar's version when it is queued, so a worker asks Redis before a request only if
its copy is older than what the job's parent had seen.
"""

import asyncio
import logging
from collections import Counter, OrderedDict
from collections.abc import Callable
from functools import partial
from http.cookiejar import Cookie
from urllib.parse import urlsplit

from crawler.frontier.jobs import derive_id
from crawler.scheduling.shared_map import SharedMap
from crawler.scheduling.worker import Worker
from crawler.sessions.jar import Jar, StoredCookie, site_of
from crawler.sessions.sealing import Sealer

logger = logging.getLogger(__name__)

#: Bounds a broad crawl. Redis drops the longest unchanged, and a worker the longest unused.
MOST_COOKIES = 100_000
_COOKIE, _STORAGE = 0, 1


class CommonJars:
    """A run's shared jars: the default one, and one for each named Playwright context."""

    def __init__(self, worker: Worker, run: int, sealer: Sealer, ttl: float) -> None:
        self.run = run
        #: The sites that have cookies, and how many.
        self.sites: Counter[str] = Counter()
        #: Sites with changes that Redis may not have yet, and the number of the latest.
        self.unsaved: dict[str, int] = {}
        self._sealer = sealer
        self._stats = worker.crawler.stats
        self._map = SharedMap(worker, f"cookies:{run}", ttl, MOST_COOKIES, self._take_news)
        self._jars: dict[str, Jar] = {}
        #: The site of each cookie (jar, domain, path, name) and local storage (jar, origin).
        self._places: OrderedDict[tuple[str, ...], str] = OrderedDict()
        self._changes = 0
        self._has_warned = False
        self._has_caught_up_to = 0
        self.default = self.jar("")

    @property
    def version(self) -> int:
        return self._map.newest

    def jar(self, name: str) -> Jar:
        if name not in self._jars:
            hooks = (self._on_cookie, self._on_storage, self._on_sent)
            self._jars[name] = Jar(*(partial(hook, name) for hook in hooks))
        return self._jars[name]

    async def catch_up(self, version: int) -> None:
        if version > max(self._map.version, self._has_caught_up_to):
            await self._map.sync()
            # The version may be of a jar that has since expired.
            self._has_caught_up_to = max(self._has_caught_up_to, version)

    async def save(self, site: str | None = None) -> None:
        saving = {site: self.unsaved.get(site)} if site else dict(self.unsaved)
        await self._map.sync()
        for one, change in saving.items():
            if self.unsaved.get(one) == change:
                self.unsaved.pop(one, None)

    def refresh(self) -> "asyncio.Future[None]":
        return self._map.sync()

    def _put(self, host: str, place: list[str], value: Callable[[], bytes]) -> None:
        self._changes += 1
        self.unsaved[self._note_change(host, *place)] = self._changes
        self._map.put(derive_id(repr(place).encode()), value)

    def _note_change(self, host: str, *place: str) -> str:
        """Returns the host's site."""
        site = site_of(host)
        if self._places.pop(place, None) is None:
            self.sites[site] += 1
        self._places[place] = site
        if len(self._places) > MOST_COOKIES:
            self._forget_oldest()
        return site

    def _forget_oldest(self) -> None:
        (jar, *place), site = self._places.popitem(last=False)
        self._jars[jar].forget(*place)
        self.sites[site] -= 1
        if not self.sites[site]:
            del self.sites[site]
        self._stats.inc_value("fleet/cookies_dropped")
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The crawl has over %d cookies outside sessions, so the longest unused are "
                "dropped. Keep a sign-in in a session, with meta['session_key'].",
                MOST_COOKIES,
            )

    def _on_sent(self, jar: str, cookie: Cookie) -> None:
        if (place := (jar, cookie.domain, cookie.path, cookie.name)) in self._places:
            self._places.move_to_end(place)

    def _on_cookie(self, jar: str, cookie: StoredCookie) -> None:
        value = partial(self._sealer.seal, [_COOKIE, jar, cookie])
        self._put(cookie.domain, [jar, *cookie[:3]], value)

    def _on_storage(self, jar: str, origin: str, items: dict[str, str]) -> None:
        value = partial(self._sealer.seal, [_STORAGE, jar, [origin, items]])
        self._put(urlsplit(origin).hostname or "", [jar, origin], value)

    def _take_news(self, sealed: bytes) -> None:
        kind, name, row = self._sealer.open(sealed)[:3]
        if kind == _COOKIE:
            self.jar(name).put(cookie := StoredCookie.read(row), quietly=True)
            self._note_change(cookie.domain, name, *cookie[:3])
        elif kind == _STORAGE:
            self.jar(name).storage[row[0]] = row[1]
            self._note_change(urlsplit(row[0]).hostname or "", name, row[0])
