"""Puts quicker functions with the same results in place of some that Scrapy calls for each page."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from urllib import parse

from isal import isal_zlib
from lxml.html import HtmlElement
from scrapy.downloadermiddlewares import httpcompression, stats
from scrapy.http import request, response
from scrapy.http.response import text
from scrapy.linkextractors import lxmlhtml
from scrapy.spidermiddlewares import referer
from scrapy.utils import gz, httpobj, misc
from scrapy.utils import url as scrapy_url
from w3lib import url as w3lib

_GZIP = 16 + isal_zlib.MAX_WBITS
_Damaged: Any = isal_zlib.error  # Its stub calls the class an instance.
_every_link = lxmlhtml.LxmlParserLinkExtractor._iter_links
_returns_a_value = misc.is_generator_with_return_value
_status_size = stats.get_status_size
# Each link of a page has the same referrer.
strip_url = lru_cache(16)(scrapy_url.strip_url)


def install(
    urljoin: Callable[..., str],
    safe_url_string: Callable[..., str],
    urlparse: Callable[[str], parse.ParseResult],
) -> None:
    """For the whole process. What another tool has replaced is left as it is."""
    replacements: tuple[tuple[Any, ...], ...] = (
        (parse.urljoin, urljoin, response, text, lxmlhtml),
        (w3lib.safe_url_string, safe_url_string, request, lxmlhtml),
        (parse.urlparse, urlparse, httpobj, referer),
        (scrapy_url.strip_url, strip_url, referer),
        (scrapy_url.url_has_any_extension, has_any_extension, lxmlhtml),
        (_every_link, links_in_wanted_tags, lxmlhtml.LxmlParserLinkExtractor),
        (gz.gunzip, gunzip, httpcompression),
        (_returns_a_value, is_generator_with_return_value, misc),
        (_status_size, lru_cache(64)(_status_size), stats),
    )
    for stock, ours, *users in replacements:
        name = stock.__name__
        for user in users:
            if vars(user).get(name) is stock:
                setattr(user, name, ours)


def gunzip(data: bytes, *, max_size: int = 0) -> bytes:
    """Leaves to Scrapy whatever is not one whole, sound member within the limit."""
    reader = isal_zlib.decompressobj(_GZIP)
    with suppress(_Damaged):
        body = reader.decompress(data, max_size)
        if reader.eof and not reader.unused_data:
            return body
    return gz.gunzip(data, max_size=max_size)


def is_generator_with_return_value(callback: Callable[..., Any]) -> bool:
    """Scrapy forgets the answer with each bound method, and then parses the source again."""
    return _returns_a_value(getattr(callback, "__func__", callback))


def has_any_extension(url: parse.ParseResult, extensions: Iterable[str]) -> bool:
    return w3lib.parse_url(url).path.lower().endswith(tuple(extensions))


def links_in_wanted_tags(
    extractor: lxmlhtml.LxmlParserLinkExtractor, document: HtmlElement
) -> Iterator[tuple[HtmlElement, str, str]]:
    """Lets lxml pass over the other elements, where Scrapy makes a Python object of each."""
    wanted = extractor.scan_tag
    tags = ()
    if isinstance(wanted, partial) and wanted.func is lxmlhtml._name_matches:
        tags = wanted.args[0]
    if not tags or not all(isinstance(tag, str) and tag.isalnum() for tag in tags):
        yield from _every_link(extractor, document)
        return
    for element in document.iter(*(f"{{*}}{tag}" for tag in tags)):
        if wanted(lxmlhtml._nons(element.tag)):
            for name, value in element.items():
                if extractor.scan_attr(name):
                    yield element, name, value
