"""Parses HTML and reads its text and links."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urldefrag, urljoin, urlsplit

from lxml import etree
from lxml.html import HtmlElement, HTMLParser
from w3lib.url import safe_url_string

from crawler.policy.urls import plain_url

UNSEEN = frozenset({"head", "iframe", "noscript", "script", "style", "svg", "template", "title"})
_OF_THE_HEAD = frozenset(
    {"base", "link", "meta", "noscript", "script", "style", "template", "title"}
)
BLOCKS = frozenset(
    {
        "address", "article", "aside", "blockquote", "br", "caption", "dd", "details", "div", "dt",
        "figcaption", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "li",
        "main", "nav", "option", "p", "pre", "section", "summary", "tr",
    }
)  # fmt: skip
# Databases refuse NUL and lone surrogates, and a reader sees none of these.
INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\ud800-\udfff\ufeff]")


def parse_html(text: str) -> HtmlElement:
    # A parser of its own, since a shared one is not safe across threads.
    parser = HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # lxml.html would run Python code for each element, to give forms classes of their own.
    parser.set_element_class_lookup(etree.ElementDefaultClassLookup(element=HtmlElement))
    root = etree.fromstring(text.replace("\0", "").encode("utf-8", "replace") or b" ", parser)
    return parser.makeelement("html") if root is None else _with_whole_body(root)


def _with_whole_body(root: HtmlElement) -> HtmlElement:
    """Move into the body what a browser shows there and libxml2 puts elsewhere.

    That is what follows ``</html>``, and HTML5's elements in a page with no ``<body>`` tag.
    """
    early = [e for e in root.iterfind("head/*") if e.tag not in _OF_THE_HEAD]
    late = list(root.itersiblings("html"))
    if early or late:
        body = root.find("body")
        if body is None:
            body = etree.SubElement(root, "body")
        if early:
            early[-1].tail, body.text = (early[-1].tail or "") + (body.text or ""), None
        body[:0] = early
        body.extend(late)
        for stray in list(body.iterdescendants("html", "body")):
            stray.tag = "div"
    return root


def tidy(text: object) -> str:
    """One line with single spaces. What is not text gives an empty line."""
    if not isinstance(text, str):
        return ""
    line = " ".join(text.split())
    return line if line.isprintable() else INVISIBLE.sub("", line)


def lines_of(element: HtmlElement) -> list[str]:
    """The text that a reader sees, one block a line."""
    pieces: list[str] = []
    walk = etree.iterwalk(element, events=("start", "end"))
    for event, node in walk:
        tag = node.tag
        if tag in BLOCKS:
            pieces.append("\0")
        if event == "end":
            if tag in ("td", "th"):
                pieces.append(" ")
            if node is not element:
                pieces.append(node.tail or "")
        elif tag in UNSEEN and node is not element:
            walk.skip_subtree()
        else:
            pieces.append(node.text or "")
    return [line for block in "".join(pieces).split("\0") if (line := tidy(block))]


def text_of(element: HtmlElement) -> str:
    return " ".join(lines_of(element))


def web_url(base: str, href: object) -> str | None:
    """``href`` made absolute and without its fragment, if it is an http or https address."""
    if not isinstance(href, str) or not href.strip():
        return None
    try:
        url = urldefrag(urljoin(base, href.strip())).url
        parts = urlsplit(url)
    except ValueError:
        return None
    return url if parts.scheme in ("http", "https") and _is_host(parts.netloc) else None


@lru_cache(maxsize=1024)
def _is_host(netloc: str) -> bool:
    """Whether a Request would accept it. One that raised would cost the page's other links."""
    try:
        parts = urlsplit(f"//{netloc}")
        return bool(parts.hostname and parts.port != 0 and safe_url_string(f"http://{netloc}/"))
    except ValueError:
        return False


def links_of(root: HtmlElement, url: str, xpath: str = "//a/@href | //area/@href") -> list[str]:
    """Each address that the page links to, once, in the page's order."""
    return web_urls(url, root.xpath("string(//base/@href)"), root.xpath(xpath, smart_strings=False))


def web_urls(url: str, base_href: str | None, hrefs: Iterable[str]) -> list[str]:
    """``web_url`` of each of a page's links, without repeats."""
    base = web_url(url, base_href) or url
    found: dict[str | None, None] = {}
    for href in dict.fromkeys(hrefs):
        # Joining is most of a link's cost, and leaves most links as they are.
        plain = plain_url(base, href.partition("#")[0])
        found[plain if plain and _is_host(plain.split("/", 3)[2]) else web_url(base, href)] = None
    return [link for link in found if link]
