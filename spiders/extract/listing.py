"""Reads a listing: a sitemap, a sitemap index, an RSS or Atom feed, or a plain list of URLs."""

import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime
from html import unescape
from typing import NamedTuple

from lxml import etree

from spiders.extract.charset import decode
from spiders.extract.html import web_url
from spiders.extract.times import parse_time

#: The sitemap protocol allows 50 MB and 50,000 entries, and some sites exceed it.
MAX_BYTES = 64 * 1024 * 1024
MAX_ENTRIES = 500_000
_MAX_ENTRY_ELEMENTS = 10_000
_CHUNK = 64 * 1024

_ENTRIES_BY_ROOT = {
    "urlset": {"url", "sitemap"},
    "sitemapindex": {"url", "sitemap"},
    "rss": {"item"},
    "rdf": {"item"},
    "feed": {"entry"},
}
# The most trusted first.
_LINK_TAGS = ("loc", "origlink", "link", "guid", "id")
_TIME_TAGS = {"lastmod", "publication_date", "pubdate", "published", "updated", "date", "modified"}
_ROOT = re.compile(r"<(?:[\w.-]+:)?(urlset|sitemapindex|rss|rdf|feed|html)[\s>/]", re.IGNORECASE)
# Numeric references are left to ``_text``: the parser would let through ones that are no character.
_ENTITY = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)")
_REFERENCE = re.compile(r"&(amp|#\d{1,7}|#x[0-9a-fA-F]{1,6});")


class UnreadableListing(ValueError):
    """The body is no listing, or is past a limit. The message says which."""


class Entry(NamedTuple):
    url: str
    #: The latest time that the listing gives, so never before the first publication.
    changed_at: datetime | None = None

    @property
    def day(self) -> date | None:
        return self.changed_at.date() if self.changed_at else None


@dataclass
class Listing:
    pages: list[Entry] = field(default_factory=list)
    #: The listings that an index names.
    children: list[Entry] = field(default_factory=list)
    #: The body ended early. The entries before the cut are whole.
    truncated: bool = False


def read_listing(body: bytes, url: str, content_type: str = "") -> Listing:
    body, whole = _unpacked(body)
    text = decode(body, content_type)
    root = _ROOT.search(text, 0, _CHUNK)
    if root and (kind := root[1].lower()) in _ENTRIES_BY_ROOT:
        # Starting at the root skips stray output, and any entity that a DOCTYPE defines.
        listing = _read_xml(text[root.start() :], kind, url)
    else:
        listing = _read_lines(text if whole else text.rpartition("\n")[0], url)
    listing.truncated |= not whole
    return listing


def changed_since(entries: Iterable[Entry], first: date) -> list[Entry]:
    """Nothing that last changed before a day can have been published on it."""
    return [entry for entry in entries if (entry.day or first) >= first]


def _unpacked(body: bytes) -> tuple[bytes, bool]:
    """The body without gzip, and whether all of it was there."""
    whole = True
    # Some servers compress a .gz file again.
    for _ in range(2):
        if body.startswith(b"\x1f\x8b"):
            stream = zlib.decompressobj(wbits=31)
            try:
                body = stream.decompress(body, MAX_BYTES + 1)
            except zlib.error as error:
                raise UnreadableListing(f"its gzip data is damaged ({error})") from None
            whole &= stream.eof
        if len(body) > MAX_BYTES:
            raise UnreadableListing(f"it is larger than {MAX_BYTES >> 20} MB")
    return body, whole


def _read_lines(text: str, url: str) -> Listing:
    lines = re.finditer(r"(?i)(?<![^\r\n])[ \t]*(https?://[^\s<>]+)[ \t]*(?![^\r\n])", text)
    listing = Listing()
    if not text.lstrip().startswith("<"):
        for line in lines:
            if link := web_url(url, line[1]):
                listing.pages.append(Entry(link))
                _check_size(listing)
    if not listing.pages:
        raise UnreadableListing("it is not a sitemap, a feed or a list of URLs")
    return listing


def _read_xml(text: str, kind: str, url: str) -> Listing:
    listing = Listing(truncated=True)
    entry_names = _ENTRIES_BY_ROOT[kind]
    entry = None
    size = 0
    for event, element in _events(text):
        if event == "start":
            size += 1
            if entry is None and _name(element) in entry_names:
                entry, size = element, 0
            elif entry is not None and size > _MAX_ENTRY_ELEMENTS:
                raise UnreadableListing(f"an entry has over {_MAX_ENTRY_ELEMENTS:,} elements")
            continue
        if element is entry:
            entry = None
            if found := _entry(element, url):
                is_child = kind == "sitemapindex" or _name(element) == "sitemap"
                (listing.children if is_child else listing.pages).append(found)
                _check_size(listing)
        if (parent := element.getparent()) is None:
            listing.truncated = False
        elif entry is None:
            element.clear()
            while element.getprevious() is not None:
                del parent[0]
    return listing


def _events(text: str) -> Iterator[tuple[str, etree._Element]]:
    """The parser is never closed: that would end a cut element as if it were whole."""
    parser = etree.XMLPullParser(
        ("start", "end"), recover=True, resolve_entities=False, remove_comments=True,
        remove_pis=True, encoding="utf-8",
    )  # fmt: skip
    data = _with_ampersands_escaped(text).encode("utf-8", "replace")
    data = data.translate(None, bytes(set(range(32)) - set(b"\t\n\r")))
    for start in range(0, len(data), _CHUNK):
        try:
            parser.feed(data[start : start + _CHUNK])
        except etree.XMLSyntaxError:
            return
        yield from parser.read_events()


def _with_ampersands_escaped(text: str) -> str:
    """A bare ampersand is the commonest flaw, and the parser would drop it from the URL."""
    outside, *rest = text.split("<![CDATA[")
    parts = [_ENTITY.sub("&amp;", outside)]
    for part in rest:
        inside, end, outside = part.partition("]]>")
        parts.append(inside + end + _ENTITY.sub("&amp;", outside))
    return "<![CDATA[".join(parts)


def _entry(element: etree._Element, base: str) -> Entry | None:
    links: dict[str, str] = {}
    for child in element:
        name = _name(child)
        if name in _LINK_TAGS and (link := _link(child, name)):
            links.setdefault(name, link)
    url = web_url(base, next(filter(None, map(links.get, _LINK_TAGS)), None))
    times = [parse_time(_text(node.text)) for node in element.iter() if _name(node) in _TIME_TAGS]
    return Entry(url, max(filter(None, times), default=None)) if url else None


def _link(element: etree._Element, name: str) -> str | None:
    text = _text(element.get("href") or element.text)
    if name in ("guid", "id"):
        return text if text.startswith("http") and element.get("isPermaLink") != "false" else None
    return text if element.get("rel", "alternate") == "alternate" else None


def _text(raw: str | None) -> str:
    # Only a reference with its semicolon: unescape alone would also turn "&copy=1" into a sign.
    return _REFERENCE.sub(lambda found: unescape(found[0]), raw or "").strip()


def _name(element: etree._Element) -> str:
    """The tag without its namespace, which sites get wrong in every way."""
    return str(element.tag).rpartition("}")[2].rpartition(":")[2].lower()


def _check_size(listing: Listing) -> None:
    if len(listing.pages) + len(listing.children) > MAX_ENTRIES:
        raise UnreadableListing(f"it has more than {MAX_ENTRIES:,} entries")
