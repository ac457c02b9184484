"""Reads a listing: a sitemap, a sitemap index, an RSS or Atom feed, or a plain list of URLs."""

import gzip
import io
import re
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from html import escape, unescape
from typing import NamedTuple

from lxml import etree

from crawler.dates import read_time
from spiders.extract.charset import decode
from spiders.extract.html import web_url

#: The sitemap protocol allows 50 MB and 50,000 entries, and some sites exceed it.
MAX_BYTES = 64 * 1024 * 1024
MAX_ENTRIES = 500_000
_MAX_ENTRY_CHARACTERS = 4_000_000
_ROOT_WITHIN = 64 * 1024
_FURTHEST_BEHIND_UTC = timedelta(hours=12)

_ENTRIES_BY_ROOT = {
    "urlset": "url|sitemap",
    "sitemapindex": "url|sitemap",
    "rss": "item",
    "rdf": "item",
    "feed": "entry",
}
# The most trusted first.
_LINK_TAGS = ("loc", "origlink", "link", "guid", "id")
_TIME_TAGS = {"lastmod", "publication_date", "pubdate", "published", "updated", "date", "modified"}
# What an entry carries along has addresses and dates of its own.
_ATTACHMENTS = {"video", "image", "enclosure", "source", "author", "group", "thumbnail", "player"}
_ATTACHMENT_PREFIXES = {"video", "image", "media", "itunes"}
_PREFIX = r"(?:[\w.-]{1,40}:)?"
_ROOT = re.compile(rf"<{_PREFIX}({'|'.join(_ENTRIES_BY_ROOT)}|html)[\s>/]", re.IGNORECASE)
_XML_BASE = re.compile(r"""<[^<>]*?\sxml:base=["']([^"'<>]*)""")
_BASE_ATTRIBUTE = "{http://www.w3.org/XML/1998/namespace}base"
_OPAQUE = re.compile(r"<!--|<!\[CDATA\[")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
# A noncharacter, which Unicode reserves for a program's own use.
_AMPERSAND = "\ufdd0"
# Some generators escape twice.
_REFERENCE = re.compile(r"&(?:amp;)?(amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")


class UnreadableListing(ValueError):
    """The error for a body that is no listing, or is past a limit. The message says which."""


class Entry(NamedTuple):
    """An address that a listing names."""

    url: str
    #: The latest time that the listing gives, so never before the first publication.
    changed_at: datetime | None = None

    @property
    def day(self) -> date | None:
        return self.changed_at.date() if self.changed_at else None


@dataclass
class Listing:
    """The entries of a sitemap or a feed."""

    pages: list[Entry] = field(default_factory=list)
    #: The listings that an index names.
    children: list[Entry] = field(default_factory=list)
    #: The body ended early. The entries before the cut are whole.
    truncated: bool = False


def read_listing(body: bytes, url: str, content_type: str = "") -> Listing:
    body, whole = _unpacked(body)
    text = decode(body, content_type)
    root = _ROOT.search(text, 0, _ROOT_WITHIN)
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


def may_have_changed_since(entries: Iterable[Entry], first: date) -> list[Entry]:
    """For a site in any zone: west of Greenwich, a date without a time lasts into UTC's next."""
    eve = datetime.combine(first - timedelta(days=1), time(), UTC)
    return [entry for entry in entries if entry.changed_at == eve or (entry.day or first) >= first]


def _unpacked(body: bytes) -> tuple[bytes, bool]:
    """The body without gzip, and whether all of it was there."""
    whole = True
    # Some servers compress a .gz file again.
    for _ in range(2):
        if body.startswith(b"\x1f\x8b"):
            body, complete = _gunzipped(body)
            whole &= complete
        if len(body) > MAX_BYTES:
            raise UnreadableListing(f"it is larger than {MAX_BYTES >> 20} MB")
    return body, whole


def _gunzipped(packed: bytes) -> tuple[bytes, bool]:
    """Every member of a gzip file, up to just past the limit, and whether the last one ended."""
    body = bytearray()
    with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
        try:
            while len(body) <= MAX_BYTES and (piece := file.read1(1 << 20)):
                body += piece
        except EOFError:
            if not body:
                raise UnreadableListing("its gzip data is damaged (it ends at once)") from None
            return bytes(body), False
        except (gzip.BadGzipFile, zlib.error) as error:
            # Caches append a comment to what they serve.
            if not (body and str(error).startswith("Not a gzipped file")):
                raise UnreadableListing(f"its gzip data is damaged ({error})") from None
    return bytes(body), True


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
    """Each entry is parsed by itself, so that a flaw in one cannot spoil those after it."""
    text = _plain_xml(text)
    closed = re.search(rf"</{_PREFIX}{kind}\s*>|\A<[^<>]*/>", text, re.IGNORECASE)
    listing = Listing(truncated=not closed)
    parser = etree.XMLParser(recover=True, resolve_entities=False, encoding="utf-8")
    if base := _XML_BASE.match(text):
        url = web_url(url, _text(base[1])) or url
    for source in _entry_sources(text, _ENTRIES_BY_ROOT[kind]):
        if len(source) > _MAX_ENTRY_CHARACTERS:
            raise UnreadableListing(f"an entry has over {_MAX_ENTRY_CHARACTERS:,} characters")
        try:
            element = etree.fromstring(source.encode("utf-8", "replace"), parser)
        except etree.XMLSyntaxError:
            continue
        if element is not None and (found := _entry(element, url)):
            is_child = kind == "sitemapindex" or _name(element) == "sitemap"
            (listing.children if is_child else listing.pages).append(found)
            _check_size(listing)
    return listing


def _entry_sources(text: str, names: str) -> Iterator[str]:
    opened = None
    for tag in re.finditer(
        rf"<(/?)({_PREFIX}(?:{names}))(?:\s[^<>]*)?(?<!/)>", text, re.IGNORECASE
    ):
        if opened and tag[2] != opened[2]:
            continue
        if opened:
            # The next entry's start also ends one that lacks its closing tag.
            yield text[opened.start() : tag.start()] + f"</{opened[2]}>"
        opened = None if tag[1] else tag


def _plain_xml(text: str) -> str:
    """Without CDATA, comments, control characters or anything that a parser takes for an entity.

    A recovering parser drops a bare ampersand from a URL, and after any flaw even ``&amp;``.
    """
    parts, position = [], 0
    while opening := _OPAQUE.search(text, position):
        parts.append(text[position : opening.start()])
        is_comment = opening[0] == "<!--"
        end = text.find("-->" if is_comment else "]]>", opening.end())
        end = len(text) if end < 0 else end
        if not is_comment:
            parts.append(escape(text[opening.end() : end], quote=False))
        position = end + 3
    return _CONTROL.sub("", "".join([*parts, text[position:]])).replace("&", _AMPERSAND)


def _entry(element: etree._Element, base: str) -> Entry | None:
    links: list[tuple[tuple[bool, int, bool], str]] = []
    times = []
    for node in _own_nodes(element):
        name = _name(node)
        if name in _TIME_TAGS:
            times.append(_latest_time(_text(node.text)))
        elif name in _LINK_TAGS and (link := _link(node, name)):
            is_a_file = "html" not in node.get("type", "html").lower()
            borrowed = _prefix(node) != _prefix(element)
            links.append(((is_a_file, _LINK_TAGS.index(name), borrowed), link))
    base = web_url(base, _text(element.get(_BASE_ATTRIBUTE))) or base
    url = web_url(base, min(links, key=lambda pair: pair[0])[1]) if links else None
    return Entry(url, max(filter(None, times), default=None)) if url else None


def _own_nodes(entry: etree._Element) -> Iterator[etree._Element]:
    """The entry's elements, less its attachments. An unclosed tag can push them deeper."""
    own, queue = _prefix(entry), deque(entry)
    while queue:
        node = queue.popleft()
        prefix = _prefix(node)
        attached = _name(node) in _ATTACHMENTS or (prefix != own and prefix in _ATTACHMENT_PREFIXES)
        if not attached:
            yield node
        # An attachment that begins with text has children only because it was left unclosed.
        if not attached or _text(node.text):
            queue.extend(node)


def _latest_time(text: str) -> datetime | None:
    written = read_time(text)
    if written and written.zone == "unknown":
        return written.moment + _FURTHEST_BEHIND_UTC
    return written.moment if written else None


def _link(element: etree._Element, name: str) -> str | None:
    text = _text(element.get("href") or element.text)
    if name in ("guid", "id"):
        return text if text.startswith("http") and element.get("isPermaLink") != "false" else None
    return text if element.get("rel", "alternate") == "alternate" else None


def _text(raw: str | None) -> str:
    # Only a reference with its semicolon: unescape alone would also turn "&copy=1" into a sign.
    text = (raw or "").replace(_AMPERSAND, "&").strip()
    return _REFERENCE.sub(lambda found: unescape(f"&{found[1]};"), text)


def _name(element: etree._Element) -> str:
    """The tag without its namespace, which sites get wrong in every way."""
    return str(element.tag).rpartition("}")[2].rpartition(":")[2].lower()


def _prefix(element: etree._Element) -> str:
    """As written. Each entry is parsed without the declarations of the listing's root."""
    return (element.prefix or str(element.tag).rpartition("}")[2].rpartition(":")[0]).lower()


def _check_size(listing: Listing) -> None:
    if len(listing.pages) + len(listing.children) > MAX_ENTRIES:
        raise UnreadableListing(f"it has more than {MAX_ENTRIES:,} entries")
