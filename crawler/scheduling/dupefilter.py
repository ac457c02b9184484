"""Which requests are the same, and which links this worker already knows to be queued."""

import copy
import hashlib
import json
import re
from json.encoder import encode_basestring_ascii as _quote

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter
from scrapy.utils.request import RequestFingerprinter
from w3lib.url import canonicalize_url

from crawler.components import FromCrawler
from crawler.frontier.jobs import derive_id
from crawler.policy.bounded_set import BoundedSet

#: A worker remembers at least this many links, and at most twice as many.
KNOWN_LINKS = 50_000
#: Requests that differ in one of these meta keys are not duplicates.
SCOPES = ("market", "session_key", "_fleet_restart")
NOT_PLAIN = frozenset({*SCOPES, "verbatim_url"})
_CANONICAL = re.compile(r"https?://[a-z0-9.-]++(?::[1-9][0-9]{3,4})?/[a-zA-Z0-9_./~-]*+")


def url_id(url: str, method: str = "GET", body: bytes = b"", verbatim: bool = False) -> bytes:
    """The start of scrapy-redis's fingerprint, so that its seen set can be carried over.

    It hashes what Scrapy's fingerprint hashes, so both call the same requests duplicates.
    """
    is_canonical = verbatim or (_CANONICAL.fullmatch(url) and "/." not in url)
    quoted = _quote(url if is_canonical else canonicalize_url(url))
    text = f'{{"body": "{body.hex()}", "method": {_quote(method)}, "url": {quoted}}}'
    return hashlib.sha1(text.encode()).digest()[:8]


class DupeFilter(FromCrawler, BaseDupeFilter):
    """A bounded memory of what is queued. The seen set in Redis has the last word."""

    def __init__(self, crawler: Crawler) -> None:
        fingerprinter = crawler.request_fingerprinter
        self._custom = None if type(fingerprinter) is RequestFingerprinter else fingerprinter
        #: Where no routes are set, ``meta["market"]`` is the spider's own.
        self.has_markets = bool(crawler.settings.get("FLEET_PROXIES"))
        #: Holds what ``key`` gives.
        self.known = BoundedSet(KNOWN_LINKS)
        #: Whether a known link may be dropped before the spider middlewares see it.
        self.drops_early = False
        #: Whether one that has passed them may be dropped without Scrapy's signals.
        self.drops_unsignalled = False
        #: Links dropped as known, not yet added to the stats.
        self.dropped = 0

    def without_memory(self) -> "DupeFilter":
        """For a parent that runs again: what its local requests claimed looks known to others."""
        blank = copy.copy(self)
        blank.known = BoundedSet(1)
        return blank

    def request_id(self, request: Request) -> bytes:
        own = self._unscoped_id(request)
        if NOT_PLAIN.isdisjoint(request.meta):
            return own
        scope = [request.meta.get(name) for name in SCOPES]
        if not self.has_markets:
            scope[SCOPES.index("market")] = None
        return derive_id(own, json.dumps(scope, default=str).encode()) if any(scope) else own

    def _unscoped_id(self, request: Request) -> bytes:
        if self._custom:
            return derive_id(self._custom.fingerprint(request))
        verbatim = bool(request.meta.get("verbatim_url"))
        return url_id(request.url, request.method, request.body, verbatim)

    def _is_plain(self, request: Request) -> bool:
        """Whether its URL alone decides its id."""
        if self._custom or request.method != "GET" or request.body:
            return False
        return NOT_PLAIN.isdisjoint(request.meta)

    def knows_plain(self, request: Request) -> bool:
        return self.known.recall(request.url) and self._is_plain(request)

    def key(self, request: Request) -> str | bytes:
        """The URL of a plain GET request, or else the request's id."""
        return request.url if self._is_plain(request) else self.request_id(request)

    def request_seen(self, request: Request) -> bool:
        return self.known.recall(self.key(request))
