"""Reads an article's body: cheaply where the page is plain, and with trafilatura where not."""

import re
from copy import deepcopy

from lxml import etree
from lxml.html import HtmlElement

from spiders.extract.html import tidy
from spiders.extract.outline import Line, outline, size_of
from spiders.extract.prose import SUBHEADINGS, Prose, read_prose

# A label that sends the reader elsewhere, alone on its line or followed by a headline.
_POINTER = re.compile(
    r"(?i)(related( (articles?|stor(y|ies)|content|coverage|posts?))?|(read|see) (more|also|next)"
    r"|also read|don.t miss|recommended|filed under|tags|advertisement|share this( \w+)?"
    r"|lesen sie (auch|mehr)|mehr zum thema|auch interessant|anzeige|werbung|([aà] )?lire aussi"
    r"|publicité|(lee|lea|leer) (también|más)|te puede interesar|publicidad|leggi anche"
    r"|leia (também|mais)|publicidade|lees ook|l[æe]s også|läs (också|mer)"
    r"|czytaj (także|też|więcej)|reklama|baca juga|читайте также)\s*(:|$)"
)
# In any language, a short label and then a linked headline.
_LABEL = re.compile(r"[^:|>\u00bb]{2,30}[:|>\u00bb](?=.{20})")
_CLOSING_NOTICE = re.compile(
    r"(?i)(copyright\b|©).*\b(19|20)\d\d\b|.*all rights reserved"
    r"|(follow (us|\w+( \w+)? on)|sign up (for|to)|subscribe to|click here|got a (story|tip))\b"
)
_LONGEST_NOTICE = 200
_FEWEST_PROSE_WORDS = 5
# The cheap reading is trusted when it is this long and has this share of the page's prose.
_SURE_SIZE = 800
_SURE_SHARE = 0.75
_SHORTEST_SURE_SIZE = 300


def read_body(root: HtmlElement, titles: list[str]) -> list[str]:
    """The paragraphs, subheadings and list items. It leaves ``root`` as it is."""
    lines = outline(root)
    prose = read_prose(lines)
    links = {line.text for line in lines if _is_link(line)}
    kept = (line for line in prose.lines if line.text not in links or line.box.tag in SUBHEADINGS)
    cheap = _without_furniture(list(map(_written, kept)), titles, links)
    if _is_sure(prose, body_size(cheap), lines):
        return cheap
    slow = _without_furniture(_read_slowly(root), titles, links)
    # trafilatura sometimes stops at the first part of a story, or takes a box for it.
    is_a_part = body_size(slow) < 0.6 * body_size(cheap) and prose.share >= 0.5
    return cheap if is_a_part else slow


def body_size(paragraphs: list[str]) -> int:
    return sum(map(size_of, paragraphs))


def _is_sure(prose: Prose, size: int, lines: list[Line]) -> bool:
    if prose.rivalled or prose.share < _SURE_SHARE:
        return False
    if size >= _SURE_SIZE:
        return True
    # A short text may only introduce a table or a list, which is no prose.
    rest = {line for line in lines if line.linked < 0.5} - set(prose.lines)
    listed = body_size([line.text for line in rest if line.box.tag in ("li", "tr", "p")])
    return size >= _SHORTEST_SURE_SIZE and prose.share >= 0.9 and listed < size


def _is_link(line: Line) -> bool:
    """Whether the line does nothing but point to another page."""
    if line.box.tag == "tr" or not line.linked or len(line.text) > _LONGEST_NOTICE:
        return False
    if line.text.endswith(":"):
        return False
    label = _LABEL.match(line.text)
    return line.linked * len(line.text) >= 0.9 * (len(line.text) - (label.end() if label else 0))


def _written(line: Line) -> str:
    return f"- {line.text}" if line.box.tag == "li" else line.text


def _read_slowly(root: HtmlElement) -> list[str]:
    # Importing it takes a second, which no other spider or command should pay.
    import trafilatura

    text = trafilatura.extract(_prose_unlinked(root), include_comments=False, favor_precision=True)
    return [line for raw in (text or "").splitlines() if (line := tidy(raw))]


def _prose_unlinked(root: HtmlElement) -> HtmlElement:
    """A copy in which links inside sentences are plain text, lest they be taken for a menu."""
    copy = deepcopy(root)
    for paragraph in copy.xpath("//p[.//a]"):
        prose = "".join(paragraph.xpath(".//text()[not(ancestor::a)]"))
        if len(prose.split()) >= _FEWEST_PROSE_WORDS:
            etree.strip_tags(paragraph, "a")
    return copy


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
        if kept[-1] not in links and not _CLOSING_NOTICE.match(kept[-1]):
            break
        kept.pop()
    return kept
