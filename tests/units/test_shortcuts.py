"""With the quick functions in place, a page gives the very requests that it gives in Scrapy."""

import gzip
import html
import random
import subprocess
import sys
import zlib
from functools import partial, wraps

import pytest
from scrapy import Request
from scrapy.core.downloader import Downloader
from scrapy.core.engine import ExecutionEngine
from scrapy.downloadermiddlewares import redirect
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.linkextractors import LinkExtractor, lxmlhtml
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.spidermiddlewares.referer import DefaultReferrerPolicy
from scrapy.utils import gz, httpobj, trackref
from twisted.internet.defer import inlineCallbacks
from w3lib.url import safe_url_string

from crawler.compat import shortcuts
from crawler.compat.stock import is_stock
from crawler.policy import urls
from crawler.scheduling.tuning import install_shortcuts
from tests.support.servers import CHECKOUT

ORIGINS = [
    "http://a.test", "https://a.test", "https://b-c.d.test:8443", "http://127.0.0.1:19001",
    "HTTP://A.test", "http://a.test:80", "http://a.test:0080", "http://a.test:", "http://a.test.",
    "http://a.test:99999", "http://me:pw@a.test", "http://[::1]:8000", "http://bücher.test",
    "http://xn--bcher-kva.test", f"http://{'a' * 70}.test", "http://1.2.3", "http://0x7f.1",
    "ftp://a.test", "//c.test", "http:", "http://", "http://[bad",
]  # fmt: skip
TIDY = ["/a", "/news", "/B_2", "/x-y.html", "/", "/f.PDF", "/1,2", "/k=v", "/~u", "/a.", "/a..b"]
TIDY += ["/@u:1+2", "/%c3%A9%2F", "/%41", "?a=1&b=/..%2e+@:", "?%"]
UNTIDY = [
    "/.", "/..", "/.a", "//", ";p", "?", "?q=1", "?q=é&r", "#", "#top", "%2e", "%zz", " ", "\n",
    "\t", "\\", "é", "[", "|", "@", ":", "a", "..", "+", "'", "mailto:x", "x" * 300,
]  # fmt: skip
EXTRACTORS = [
    {},
    {"unique": False, "strip": False, "deny_extensions": ["html"]},
    {"tags": ["a", "img", "link"], "attrs": ["href", "src"], "canonicalize": True},
    {"tags": "*", "attrs": "*", "deny_tags": ["area"]},
    {"deny_tags": ["area"], "restrict_css": "a, nav", "deny": "news", "allow_domains": "a.test"},
]
FOLLOWS = [{"meta": {"a": 1}, "priority": 2}, {"encoding": "cp1252"}, {"callback": "parse"}]
EDGES = [b""] * 12 + [b" \n", b"\xef\xbb\xbf", b"\xff\xfe", b"\xc2\xa0", b"\x1c", b"\0", b"\xe2"]
ODD = [b""] * 6 + [b"\0", b"\xff", b"\xed\xa0\x80", b"\xe2\x82", b"<meta charset=gbk>", b"\r\n"]
ODD += [b"</x>" * 120, b"</x>" * 120 + b"\xff", b"\xe2\0\x82\xac", b"<!--\xc0\x80--><b \xf4\x90=1>"]
ODD += [b'<meta HTTP-EQUIV="&#114;efresh" content="1; url=next">'] * 3
TAGS = ["<a href=%s>t</a>", "<area href=%s>", "<img src=%s>", "<nav><A HREF=%s rel=nofollow></nav>"]


def some_link(chance):
    parts = chance.choices(TIDY * chance.choice([1, 4, 50]) + UNTIDY, k=chance.randint(0, 4))
    return chance.choice(["", chance.choice(ORIGINS[:4]), chance.choice(ORIGINS)]) + "".join(parts)


def outcome(function, *arguments):
    try:
        result = function(*arguments)
        return repr((result, result.to_dict()) if isinstance(result, Request) else result)
    except (EOFError, OSError, TypeError, ValueError, zlib.error) as error:
        return repr(error)


def outcomes():
    """What Scrapy's API makes of seeded pages with untidy links."""
    chance = random.Random(1)
    extractors = [LinkExtractor(**options) for options in EXTRACTORS]
    for _ in range(60):
        url = chance.choice(ORIGINS[:4] * 5 + ORIGINS[:17]) + chance.choice(
            ["", "/d/p;x?q#f", "?a/b"]
        )
        links = [some_link(chance) for _ in range(40)]
        body = "".join(chance.choice(TAGS) % f'"{html.escape(link)}"' for link in links)
        if chance.random() < 0.2:
            body = f'<base href="{chance.choice(ORIGINS[:4])}/sub/"><!-- c -->{body}'
        page = HtmlResponse(url, body=body, encoding=chance.choice(["utf-8", "cp1252", "utf-16"]))
        for link in (*links, b"/bytes"):
            for make in (page.follow, page.urljoin, Response(url).follow, Request):
                yield f"{url} {link!r} {outcome(make, link)}"
        yield outcome(lambda page: list(page.follow_all(css="a")), page)
        for extractor in extractors:
            yield outcome(extractor.extract_links, page)
        for link in links[:10]:
            yield outcome(lambda url: httpobj.urlparse_cached(Response(url)), url + link)
            yield outcome(DefaultReferrerPolicy().referrer, url, link)
            for options in FOLLOWS:
                yield outcome(partial(page.follow, **options), link)
    yield from readings(chance)


def readings(chance):
    """What selectors make of pages with every kind of start, end and damage."""
    for _ in range(300):
        filler = chance.choice("aé€😀").encode() * chance.choice([0, 4070, 4080, 9000])
        odd = b"".join(chance.choices(ODD, k=2))
        middle = b'<p>%s<base href="/b/">%s<a href=x>t</a>' % (filler, odd)
        body = chance.choice(EDGES) + middle + chance.choice(EDGES)
        charset = chance.choice(["; charset=utf-8"] * 5 + ["", "; charset=cp1252"])
        page = HtmlResponse(
            "http://a.test/", body=body, headers={"Content-Type": f"text/html{charset}"}
        )
        yield repr(redirect.get_meta_refresh(page, ignore_tags=["noscript"]))
        yield repr(page.follow("x"))
        yield repr((page.selector.get(), page.selector.root.base_url, page.selector.response))
        for found in (*page.css("a::attr(href)"), *page.xpath("count(//a)"), *page.css("a")):
            yield repr((found, found.get(), found.namespaces, found.response, found.xpath(".")))


@pytest.mark.timeout(120)
def test_requests_and_links_equal_scrapys_over_untidy_urls():
    # In a new process, because another test may have put the quick functions into this one.
    program = f"from {__name__} import *; print(*map(ascii, outcomes()), sep='\\n')"
    scrapys = subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT, text=True)
    install_shortcuts()
    assert lxmlhtml.urljoin is urls.urljoin
    assert not any(is_stock(HtmlResponse, name) for name in ("follow", "selector"))
    assert [ascii(line) for line in outcomes()] == scrapys.splitlines()


def test_a_followed_link_is_a_request_of_its_own():
    install_shortcuts()
    page = HtmlResponse("http://a.test/", body=b"")
    first = page.follow("/a?b=1")
    first.meta["changed"] = first.dont_filter = True
    second = page.follow("/a?b=1")
    assert (type(second), second.meta, second.dont_filter) == (Request, {}, False)
    assert all(hasattr(second, slot) for slot in Request.__slots__)
    assert second in set(trackref.iter_all("Request"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "cp037", "shift_jis_2004", "utf-7", "cp1252"])
def test_a_plain_query_is_in_its_pages_encoding(encoding):
    install_shortcuts()
    url = "http://a.test/a?b=~c+d"
    page = HtmlResponse("http://a.test/", body=b"", encoding=encoding)
    made = page.follow(url), Request(url, encoding=encoding)
    assert {request.url for request in made} == {safe_url_string(url, encoding)}


def test_a_base_class_after_html_response_keeps_its_methods():
    class Own(TextResponse):
        selector = "own selector"

        def follow(self, url, callback=None):
            return "own request"

    class Page(HtmlResponse, Own):
        pass

    install_shortcuts()
    page = Page("http://a.test/", body=b"<p>")
    assert (page.follow("/a"), page.selector) == ("own request", "own selector")


def test_a_method_is_not_stock_for_having_a_stock_decorator_or_a_stock_face():
    class Proxy:
        """As the wrappers of tracing tools, which pass on every attribute."""

        def __getattr__(self, name):
            return getattr(Downloader.fetch, name)

    class Own(Downloader):
        @inlineCallbacks
        def fetch(self, request):
            yield

        wrapped = wraps(Downloader.fetch)(lambda: None)
        traced = Proxy()

    assert is_stock(Downloader, "fetch", "_enqueue_request", "_process_queue")
    assert is_stock(ExecutionEngine, "_download", "_start_scheduled_request")
    assert is_stock(DepthMiddleware(0, None), "process_spider_output_async", "_get_processed")
    assert not any(is_stock(Own, name) for name in ("fetch", "wrapped", "traced", "absent"))


def test_a_gzipped_body_is_read_as_in_scrapy_however_it_is_damaged():
    chance = random.Random(1)
    body = bytes(chance.choices(b"abcdefgh <>", k=3000))
    whole = gzip.compress(body)
    forms = [b"", whole, whole * 2, whole + b"\0\0", whole + b"junk", body, gzip.compress(b"")]
    for at in (*range(12), *range(12, len(whole), 97), *range(len(whole) - 9, len(whole))):
        forms += [whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]]
    for data in forms:
        for limit in (0, 100, 2999, 3000, 3001):
            ours, scrapys = (partial(f, max_size=limit) for f in (shortcuts.gunzip, gz.gunzip))
            assert outcome(ours, data) == outcome(scrapys, data)
