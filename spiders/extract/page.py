"""Reads any page: its title, its text, its links, and the fields that a user picks."""

import re
from dataclasses import dataclass, field
from typing import Any

from turbohtml import Document, Text, parse

from spiders.extract.html import BLOCKS, UNSEEN, lines_of, links_of, parse_html, tidy, web_urls
from spiders.extract.selectors import Field, pick

_UNSEEN = ", ".join(UNSEEN)
_ANCHOR = re.compile(r"<a", re.IGNORECASE)


@dataclass
class Page:
    """What a response says, whether it is HTML, other text or a document."""

    title: str | None
    text: str
    fields: dict[str, Any]
    links: list[str] = field(default_factory=list)
    #: The name and content of each meta tag.
    tags: list[tuple[str, str]] = field(default_factory=list)


def read_html(html: str, url: str, links: bool, may_have_nul: bool = True) -> Page:
    """What ``read_page`` gives without fields, at half the cost.

    Looking for NUL takes twenty times as long in text as in the bytes that it was made of.
    """
    # As in a browser, what <noscript> holds is then text, and cannot end the head.
    page = parse(
        html.replace("\0", "") if may_have_nul else html,
        positions=False,
        scripting=True,
        allow_declarative_shadow_roots=False,
    )
    title, base = page.select_one("title:not(svg *)"), page.select_one("base[href]")
    tags = [
        (tag.attr("name") or "", tag.attr("content") or "") for tag in page.select("meta[name]")
    ]
    found = web_urls(url, base.attr("href") if base else None, _hrefs(page)) if links else []
    return Page(tidy(title and title.text) or None, _text(page), {}, found, tags)


def _hrefs(page: Document) -> list[str]:
    hrefs = []
    for element in page.iter_elements(("a", "area", "noscript")):
        if element.tag != "noscript":
            hrefs.append(element.attr("href") or "")
        elif _ANCHOR.search(element.text):
            hrefs += [link.attr("href") or "" for link in parse(element.text).select("a, area")]
    return hrefs


def _text(page: Document) -> str:
    """The lines of ``lines_of``. It changes the tree."""
    page.remove(_UNSEEN)
    for block in list(page.iter_elements(BLOCKS)):
        block.insert_before(Text("\0"))
        block.insert_after(Text("\0"))
    for cell in page.select("td, th"):
        cell.insert_after(Text(" "))
    blocks = filter(None, map(str.strip, page.text.split("\0")))
    lines = [line if line.isprintable() and "  " not in line else tidy(line) for line in blocks]
    return "\n".join(filter(None, lines))


def read_page(text: str, url: str, is_html: bool, fields: list[Field], links: bool) -> Page:
    """With lxml, which runs a user's selectors as Scrapy does, and closes XHTML's empty tags."""
    root = parse_html(text if is_html or fields else "")
    return Page(
        title=tidy(root.xpath("string(//title[not(ancestor::svg)])")) or None,
        text="\n".join(lines_of(root)) if is_html else text,
        fields=pick(root, fields),
        links=links_of(root, url) if links else [],
        tags=[(tag.get("name", ""), tag.get("content", "")) for tag in root.iter("meta")],
    )
