"""Reads an article from any site: trafilatura for the body, declared metadata for the rest."""

import re
from copy import deepcopy
from difflib import SequenceMatcher

from lxml import etree
from lxml.html import HtmlElement

from crawler.dates import iso
from spiders.extract.article import Article, distinct
from spiders.extract.html import text_of, tidy
from spiders.extract.metadata import Metadata

# A label that sends the reader elsewhere, alone on its line or followed by a headline.
_POINTER = re.compile(
    r"(?i)(related( (articles?|stor(y|ies)|content|coverage|posts?))?|(read|see) (more|also|next)"
    r"|also read|don.t miss|recommended|filed under|tags|advertisement|share this( \w+)?)\s*(:|$)"
)
_COPYRIGHT = re.compile(r"(?i)(copyright\b|©).*\b(19|20)\d\d\b|.*all rights reserved")
_LONGEST_NOTICE = 200
_FEWEST_PROSE_WORDS = 5


def read_article(root: HtmlElement, metadata: Metadata) -> Article:
    """Takes tens of milliseconds: call it through ``off_loop``."""
    headings = distinct(text_of(h1) for h1 in root.iter("h1"))
    page_title = tidy(root.findtext(".//title"))
    article = Article(
        title=_visible_title(headings, [*metadata.headlines, page_title]),
        paragraphs=read_body(root, [*headings, *metadata.headlines]),
    ).fill_from(metadata.article())
    return article.fill_from(
        Article(title=headings[0] if headings else page_title, published_at=_dated(root))
    )


def read_body(root: HtmlElement, titles: list[str]) -> list[str]:
    # Importing it takes a second, which no other spider or command should pay.
    import trafilatura

    text = trafilatura.extract(_prose_unlinked(root), include_comments=False, favor_precision=True)
    lines = [line for raw in (text or "").splitlines() if (line := tidy(raw))]
    return _without_furniture(lines, titles, _link_lines(root))


def _prose_unlinked(root: HtmlElement) -> HtmlElement:
    """A copy in which links inside sentences are plain text, lest they be taken for a menu."""
    copy = deepcopy(root)
    for paragraph in copy.xpath("//p[.//a]"):
        prose = "".join(paragraph.xpath(".//text()[not(ancestor::a)]"))
        if len(prose.split()) >= _FEWEST_PROSE_WORDS:
            etree.strip_tags(paragraph, "a")
    return copy


def _visible_title(headings: list[str], declared: list[str]) -> str:
    """The heading most like a declared title. Other headings are the site's name or a teaser."""

    def likeness(heading: str) -> float:
        return max(SequenceMatcher(None, heading[:200], t[:200]).ratio() for t in declared)

    best = max(headings[:20], key=likeness, default="")
    return best if best and likeness(best) > 0.55 else ""


def _dated(root: HtmlElement) -> str | None:
    """The page's one visible time. Several would be a list of other stories."""
    times = root.xpath("//time[@pubdate]/@datetime") or root.xpath("//article//time/@datetime")
    return iso(times[0]) if len(set(times)) == 1 else None


def _link_lines(root: HtmlElement) -> set[str]:
    """The text of each list item and heading that is nothing but a link to another page."""
    blocks = root.xpath("//*[self::li or self::h2 or self::h3 or self::h4][.//a or ancestor::a]")
    return {
        text
        for block in blocks
        if not block.xpath(".//text()[normalize-space()][not(ancestor::a[@href])]")
        and not block.xpath(".//a[starts-with(@href, '#')]")
        and (text := tidy(block.text_content()))
    }


def _without_furniture(lines: list[str], titles: list[str], links: set[str]) -> list[str]:
    """Drop the headline, pointers to other stories, and the teasers and notices at the end."""
    kept = [
        line
        for number, line in enumerate(lines)
        if not (number < 3 and line in titles)
        and not (len(line) < _LONGEST_NOTICE and _POINTER.match(line))
        and not (line.startswith("- ") and line[2:] in links)
    ]
    while kept and len(kept[-1]) < _LONGEST_NOTICE:
        if kept[-1] not in links and not _COPYRIGHT.match(kept[-1]):
            break
        kept.pop()
    return kept
