"""Notices crawler traps: hosts whose new pages repeat their content, or whose paths keep growing.

It only names them. A sample of pages is read, so that a crawl without traps pays next to nothing.
"""

import re
from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, urlsplit

from cachetools import LRUCache

#: A host's pages are sampled once it has had this many.
_LARGE_HOST = 30
#: One byte in this many is read, after the first. A small page counts as a larger one.
_ONE_IN, _FIRST_BYTES, _LEAST_BYTES, _LARGEST_PAGE = 256, 8 * 2**20, 16 * 2**10, 2**20
#: A section is a trap once this many of its last samples had no word that is new to it.
_REPEATS, _OF_LAST = 24, 30
#: Any site runs out of new words in the end, so a section is forgotten after this many samples.
_LONGEST_MEMORY, _MOST_WORDS, _HOSTS = 100, 200_000, 10_000
#: A path grows if it repeats a segment this often or is this deep, and deeper ones keep coming.
_TWINS, _DEEP, _GROWTHS = 3, 16, 4

_TAG = re.compile(rb"<(?!img\b)[^<>]*+>")
#: Turns all but letters and digits into spaces, which is far quicker than a pattern for words.
_SPACES = bytes(n if n > 127 or chr(n).isalnum() else ord(" ") for n in range(256))


class Trap(NamedTuple):
    """A pattern of URLs that seems to have no end."""

    host: str
    symptom: str
    example: str
    #: A regular expression for its URLs.
    deny: str

    def __str__(self) -> str:
        deny = self.deny.replace("'", r"\x27")
        return (
            f"{self.host} looks like a trap: {self.symptom}, as at {self.example[:200]} . "
            f"This would end it: deny='{deny}'"
        )


@dataclass
class _Section:
    """The sampled pages of a host that share a first segment, and have a query or none."""

    words: set[int] = field(default_factory=set)
    sampled: set[SplitResult] = field(default_factory=set)
    #: Of the last samples, the URL of each that repeated, and None for the others.
    latest: deque[SplitResult | None] = field(default_factory=lambda: deque(maxlen=_OF_LAST))


class TrapFinder:
    """Is shown each page that a worker has done, and names each trap once."""

    def __init__(self) -> None:
        self._pages: Counter[str] = Counter()
        self._credit = _FIRST_BYTES
        #: Hosts whose last sample repeated. Their next page is read whatever the credit.
        self._suspects: set[str] = set()
        self._sections: LRUCache[tuple[str, str, bool], _Section] = LRUCache(
            _MOST_WORDS, lambda section: len(section.words) + 10 * len(section.sampled) + 100
        )
        self._depths: LRUCache[tuple[str, str, bool], list[int]] = LRUCache(1000)
        self._named: set[tuple[str, str, bool]] = set()

    def see(self, host: str, url: str, body: bytes) -> Trap | None:
        if url.count("/") > _TWINS + 2 and (trap := self._grows(url)):
            return trap
        size = max(len(body), _LEAST_BYTES)
        self._credit += size // _ONE_IN
        self._pages[host] += 1
        if self._pages[host] < _LARGE_HOST:
            if len(self._pages) > _HOSTS:
                self._pages = Counter(dict(self._pages.most_common(_HOSTS // 10)))
            return None
        if size > _LARGEST_PAGE or not (self._credit > 0 or host in self._suspects):
            return None
        if host not in self._suspects:
            self._credit -= size
        self._suspects.discard(host)
        return self._repeats(host, urlsplit(url), body)

    def _grows(self, url: str) -> Trap | None:
        segments = url.partition("?")[0].split("/")[3:]
        if len(segments) < _DEEP and len(segments) - len(set(segments)) < _TWINS - 1:
            return None
        has_twins = max(Counter(filter(None, segments)).values(), default=0) >= _TWINS
        parts = urlsplit(url)
        if (name := _section_of(parts)) in self._named or not (has_twins or len(segments) >= _DEEP):
            return None
        depths = self._depths.setdefault(name, [])
        if not depths or len(segments) > depths[-1]:
            depths.append(len(segments))
        if len(depths) < _GROWTHS:
            return None
        self._named.add(name)
        twins = r"/([^?]*/)?([^/?]+)" + r"/([^?]*/)?\2" * (_TWINS - 1) + r"(/|\?|$)"
        rest = twins if has_twins else f"(/[^/?]*){{{_DEEP}}}"
        return Trap(parts.netloc, "its paths keep growing", url, _origin(parts) + rest)

    def _repeats(self, host: str, url: SplitResult, body: bytes) -> Trap | None:
        if (name := _section_of(url)) in self._named:
            return None
        # A page that is polled, or runs again after its lease was lost, only repeats itself.
        if name in self._sections and url in self._sections[name].sampled:
            return None
        section, words = self._sections.pop(name, None) or _Section(), _words(url, body)
        repeats = bool(section.sampled) and words <= section.words
        section.words |= words
        section.sampled.add(url)
        section.latest.append(url if repeats else None)
        found = {one for one in section.latest if one}
        if len(found) >= _REPEATS:
            self._named.add(name)
            symptom = "its new pages keep repeating the same content"
            return Trap(url.netloc, symptom, url.geturl(), _deny(list(found)))
        if len(section.sampled) < _LONGEST_MEMORY and len(section.words) < _MOST_WORDS // 4:
            self._sections[name] = section
            if repeats:
                self._suspects.add(host)
        return None


def _section_of(url: SplitResult) -> tuple[str, str, bool]:
    first, slash, _ = url.path[1:].partition("/")
    return url.netloc, re.sub(r"\d+", "0", first) if slash else "", bool(url.query)


def _words(url: SplitResult, body: bytes) -> set[int]:
    """Those of its text, scripts and images, less what only echoes its query."""
    text, query = b" ".join(set(_TAG.split(body))), url.query.encode()
    if query:
        text = text.replace(query, b" ").replace(query.replace(b"&", b"&amp;"), b" ")
    # A number may be all that tells one product from the next.
    echoes = {word for word in query.translate(_SPACES).split() if not word.isdigit()}
    words = set(map(hash, text.translate(_SPACES).split()))
    words.difference_update(map(hash, echoes))
    return words


def _origin(url: SplitResult) -> str:
    return f"^https?://{re.escape(url.netloc)}"


def _deny(urls: list[SplitResult]) -> str:
    """The narrowest simple pattern for the URLs of one section, and for the next of their kind."""
    paths = [re.sub(r"\d+", r"\\d+", re.escape(url.path)).split("/") for url in urls]
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*paths, strict=False))
    shared = [column[0] for column in columns]
    is_whole = all(len(path) == len(shared) for path in paths)
    start = _origin(urls[0]) + "/".join(shared)
    if not urls[0].query:
        return start + ("$" if is_whole else "/.")
    queries = [dict(parse_qsl(url.query, keep_blank_values=True)) for url in urls]
    names = {name for query in queries for name in query}
    # A session's id is enough to deny. Of facets, any one that is left would go on.
    for name in sorted(names):
        values = {query.get(name) for query in queries}
        if None not in values and len(values) > len(urls) * 3 // 4:
            names = {name}
            break
    path = "" if is_whole else "[^?]*"
    if len(names) > 10 or not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in names):
        return rf"{start}{path}\?"
    return rf"{start}{path}\?(.*&)?({'|'.join(sorted(map(re.escape, names)))})\b"
