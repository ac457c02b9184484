"""Quicker ways to what ``urljoin`` and ``safe_url_string`` return, since every link needs both.

Most links are plain, and both functions leave a plain URL as it is. Of the others, a site's menus
repeat the same few on every page, so those are remembered.
"""

import re
from functools import lru_cache
from urllib import parse

from w3lib import url as w3lib

_ORIGIN = r"(https?://[a-z0-9.-]++(?::[0-9]++)?)"
_PATH = r"(?:/(?![./])[A-Za-z0-9_.~,=-]*+)++"
_plain_url = re.compile(_ORIGIN + _PATH).fullmatch
_plain_path = re.compile(_PATH).fullmatch
_plain_origin = re.compile(rf"{_ORIGIN}(?:/|\Z)").match
_FROM_ROOT = re.compile(r"/[A-Za-z0-9]|https?://[A-Za-z0-9]")
#: With ``_REMEMBERED``, this bounds the memory at a few megabytes.
_LONGEST = 300
_REMEMBERED = 4096

_remembered_join = lru_cache(_REMEMBERED)(parse.urljoin)
_remembered_safe = lru_cache(_REMEMBERED)(w3lib.safe_url_string)


@lru_cache(16)
def _origin_of(base: str) -> str | None:
    found = _plain_origin(base)
    return found[1] if found else None


@lru_cache(_REMEMBERED)
def _stays_as_it_is(origin: str, encoding: str) -> bool:
    """Only w3lib knows: it rewrites hosts such as ``0x7f.1``, and any URL of a UTF-16 page."""
    return w3lib.safe_url_string(f"{origin}/", encoding) == f"{origin}/"


def urljoin(base: str, url: str) -> str:
    if type(url) is str and (origin := _origin_of(base)):
        if _plain_path(url):
            return origin + url
        if _plain_url(url):
            return url
        if len(url) <= _LONGEST and _FROM_ROOT.match(url):
            return _remembered_join(origin, url)
    return parse.urljoin(base, url)


def safe_url_string(url: str, encoding: str = "utf8") -> str:
    if type(url) is not str or len(url) > _LONGEST:
        return w3lib.safe_url_string(url, encoding)
    if (plain := _plain_url(url)) and _stays_as_it_is(plain[1], encoding):
        return url
    return _remembered_safe(url, encoding)
