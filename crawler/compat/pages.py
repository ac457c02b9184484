"""Quicker ways from a response to its selector, its links' text and their requests.

Each handles the usual case, with Scrapy's result, and leaves every other to Scrapy.
"""

import codecs
import weakref
from collections.abc import Callable, Iterable
from functools import wraps
from time import monotonic_ns
from typing import Any

import parsel
from lxml.etree import LIBXML_VERSION, XPathError
from lxml.html import HtmlElement
from scrapy import Request
from scrapy.downloadermiddlewares import redirect
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.http.response import text
from scrapy.selector import Selector, unified
from scrapy.utils import response as scrapy_response
from scrapy.utils.trackref import live_refs
from w3lib import html

from crawler.compat.stock import is_stock

#: The releases of parsel whose ``Selector`` is known. Another's is left as it is.
PARSEL = "1.12."
#: Scrapy looks for ``<base>`` and a meta refresh in this many characters.
_HEAD = 4096
#: How byte order marks begin.
_MARKS = {b"\xef\xbb", b"\xff\xfe", b"\xfe\xff", b"\0\0"}
#: All that a request has. ``follow`` fills them in itself.
_REQUEST_SLOTS = {
    *("__weakref__", "_url", "_encoding", "_body", "_meta", "_cookies", "_headers", "_cb_kwargs"),
    *("_flags", "callback", "errback", "method", "priority", "dont_filter"),
}
_stock_base_url = scrapy_response.get_base_url
_base_urls = scrapy_response._baseurl_cache


def install(plain_url: Callable[[str, str, str], str | None]) -> None:
    """``plain_url`` gives the URL of a link's request, by its base and encoding, or else None."""
    for user in (text, unified):
        if vars(user)["get_base_url"] is _stock_base_url:
            vars(user)["get_base_url"] = get_base_url
    if vars(redirect)["get_meta_refresh"] is scrapy_response.get_meta_refresh:
        vars(redirect)["get_meta_refresh"] = get_meta_refresh
    if (
        is_stock(HtmlResponse, "follow", "urljoin", "encoding")
        and is_stock(Response, "follow")
        and is_stock(Request, "__new__", "__init__", "_set_url")
        and set(Request.__slots__) == _REQUEST_SLOTS
    ):
        HtmlResponse.follow = _quick_follow(plain_url)  # type: ignore[method-assign]
    if (
        parsel.__version__.startswith(PARSEL)
        and is_stock(HtmlResponse, "selector", "text")
        and is_stock(Selector, "__new__", "__init__", "xpath", "get")
        and is_stock(parsel.Selector, "__init__")
    ):
        HtmlResponse.selector = property(_selector)  # type: ignore[assignment, method-assign]
        if hasattr(parsel.selector, "_get_xpath_evaluator"):  # Since 1.12.1.
            _quicken_results()


def head_of(response: TextResponse) -> str:
    """``response.text[:4096]``, without decoding the rest of a page in UTF-8."""
    if type(response) is HtmlResponse and _is_declared_utf8(response):
        for size in (_HEAD + 512, 4 * _HEAD):
            try:
                head = codecs.utf_8_decode(response.body[:size])[0]
            except UnicodeDecodeError:
                break
            if len(head) >= _HEAD:
                return head[:_HEAD]
    return response.text[:_HEAD]


def _is_declared_utf8(response: TextResponse) -> bool:
    """And without a byte order mark of any kind."""
    return response.encoding == "utf-8" and response.body[:2] not in _MARKS


def get_base_url(response: TextResponse) -> str:
    if (base := _base_urls.get(response)) is None:
        base = html.get_base_url(head_of(response), response.url, response.encoding)
        _base_urls[response] = base
    return base


def get_meta_refresh(response: TextResponse, ignore_tags: Iterable[str]) -> tuple[Any, Any]:
    if "http-equiv" not in (head := head_of(response)).lower():
        return None, None
    return html.get_meta_refresh(head, get_base_url(response), response.encoding, ignore_tags)


def _selector(response: HtmlResponse) -> Selector:
    """lxml reads UTF-8, so a body in it need not be decoded and encoded again."""
    if response._cached_selector is not None:
        return response._cached_selector
    if type(response) is HtmlResponse and _is_declared_utf8(response):
        body = response.body.strip()
        # Text has more kinds of white space to strip than bytes have.
        if body[:1] == b"<" and body[-1:] == b">" and b"\0" not in body:
            selector = Selector(type="html", body=body, base_url=get_base_url(response))
            if _was_checked(selector.root) or body.decode(errors="replace").encode() == body:
                selector.response, response._cached_selector = response, selector
                return selector
    return super(HtmlResponse, response).selector


def _was_checked(root: HtmlElement) -> bool:
    """parsel mends the invalid UTF-8 that libxml2 reports, but that stops after 100 errors."""
    return LIBXML_VERSION >= (2, 14) and len(root.getroottree().parser.error_log) < 100


def _quicken_results() -> None:
    """A query makes a Selector of each result, and ``get`` learns of a text by an exception."""
    stock_xpath, stock_get = Selector.xpath, Selector.get
    evaluator_of = parsel.selector._get_xpath_evaluator
    live_selectors = live_refs.setdefault(Selector, weakref.WeakKeyDictionary())

    @wraps(stock_xpath)
    def xpath(self: Selector, query: str, *more: Any, **named: Any) -> Any:
        is_usual = type(self) is Selector and self.type == "html" and not (more or named)
        if not (is_usual and isinstance(self.root, HtmlElement)):
            return stock_xpath(self, query, *more, **named)
        try:
            found = evaluator_of(query, self.namespaces, self._lxml_smart_strings)(self.root)
        except XPathError:
            return stock_xpath(self, query)
        results = self.selectorlist_cls()
        for root in found if isinstance(found, list) else [found]:
            one = object.__new__(Selector)
            one.root, one.type, one._expr, one._huge_tree = root, "html", query, True
            one.namespaces, one.response, one._text = self.namespaces.copy(), None, None
            # Scrapy tracks selectors to find leaks, and a text keeps no page alive.
            if type(root) is not str:
                live_selectors[one] = monotonic_ns()
            results.append(one)
        return results

    @wraps(stock_get)
    def get(self: Selector) -> Any:
        return self.root if type(self.root) is str else stock_get(self)

    Selector.xpath, Selector.get = xpath, get  # type: ignore[assignment, method-assign]


def _quick_follow(plain_url: Callable[[str, str, str], str | None]) -> Any:
    live_requests = live_refs.setdefault(Request, weakref.WeakKeyDictionary())
    #: The response that was last asked, with its base and encoding.
    latest: tuple[Callable[[], object], str, str] = (lambda: None, "", "")

    @wraps(HtmlResponse.follow)
    def follow(self: HtmlResponse, url: Any, callback: Any = None, *more: Any, **named: Any) -> Any:
        nonlocal latest
        if more or type(url) is not str or type(self) is not HtmlResponse:
            return super(HtmlResponse, self).follow(url, callback, *more, **named)
        page, base, encoding = latest
        if page() is not self:
            _, base, encoding = latest = weakref.ref(self), get_base_url(self), self.encoding
        if named.get("encoding") is not None or not (whole := plain_url(base, url, encoding)):
            return super(HtmlResponse, self).follow(url, callback, **named)
        if named or not (callback is None or callable(callback)):
            named["encoding"] = encoding
            return Request(whole, callback, **named)
        request = object.__new__(Request)
        live_requests[request] = monotonic_ns()
        request._url, request._encoding, request._body = whole, encoding, b""
        request.callback, request.method, request.priority = callback, "GET", 0
        request.dont_filter = False
        request.errback = request._meta = request._cookies = request._headers = None
        request._cb_kwargs = request._flags = None
        return request

    return follow
