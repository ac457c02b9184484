"""Quicker ways to what ``urljoin``, ``safe_url_string`` and ``urlparse`` return for a link.

Most links are plain, and the first two leave a plain URL as it is. Of the others, a site's menus
repeat the same few on every page, so those are remembered.
"""

import re
from functools import lru_cache
from urllib import parse

from w3lib import url as w3lib

_ORIGIN = r"(https?://[a-z0-9.-]++(?::[0-9]++)?)"
_PATH = r"(?:/(?![./])(?:[A-Za-z0-9_.~,=+@:-]++|%(?!2[Ee])[0-9A-Fa-f]{2})*+)++"
_QUERY = r"\?[A-Za-z0-9_.~,=+@:&/%-]++"
#: From a site's root or with an origin, which is then the first group.
_plain_link = re.compile(f"{_ORIGIN}?+{_PATH}(?:{_QUERY})?+").fullmatch
_plain_parts = re.compile(
    f"(https?)://([a-z0-9.:-]++)(/[A-Za-z0-9_.~,=/%+@:-]*+)({_QUERY})?+"
).fullmatch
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
    """Only w3lib knows: it rewrites hosts such as ``0x7f.1``, and queries in some encodings."""
    sample = f"{origin}/?Az09_.~,=+@:&/%-"
    try:
        return w3lib.safe_url_string(sample, encoding) == sample
    except ValueError:
        return False


def plain_url(base: str, link: str, encoding: str = "utf-8") -> str | None:
    """``safe_url_string`` of ``urljoin``, if the link is plain."""
    if (plain := _plain_link(link)) and (origin := _origin_of(base)):
        if plain[1]:
            return link if _stays_as_it_is(plain[1], encoding) else None
        return origin + link if _stays_as_it_is(origin, encoding) else None
    return None


def urljoin(base: str, url: str) -> str:
    if type(url) is str and (origin := _origin_of(base)):
        if plain := _plain_link(url):
            return url if plain[1] else origin + url
        if len(url) <= _LONGEST and _FROM_ROOT.match(url):
            return _remembered_join(origin, url)
    return parse.urljoin(base, url)


def safe_url_string(url: str, encoding: str = "utf8") -> str:
    if type(url) is not str or len(url) > _LONGEST:
        return w3lib.safe_url_string(url, encoding)
    if (plain := _plain_link(url)) and plain[1] and _stays_as_it_is(plain[1], encoding):
        return url
    return _remembered_safe(url, encoding)


def urlparse(url: str) -> parse.ParseResult:
    if not (plain := _plain_parts(url)):
        return parse.urlparse(url)
    scheme, netloc, path, query = plain.groups("")
    return parse.ParseResult(scheme, netloc, path, "", query[1:], "")
