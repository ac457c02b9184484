"""Cuts a page into the lines that a reader sees, each with its place in the markup."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from lxml import etree
from lxml.html import HtmlElement

from spiders.extract.html import tidy

_NEVER_BODY = frozenset(
    {
        "aside", "audio", "button", "dialog", "figcaption", "footer", "head", "iframe", "label",
        "nav", "noscript", "object", "rt", "script", "select", "style", "svg", "template",
        "textarea", "video",
    }
)  # fmt: skip
_INLINE = frozenset(
    {
        "a", "abbr", "acronym", "b", "bdi", "bdo", "big", "cite", "code", "data", "del", "dfn",
        "em", "font", "i", "img", "ins", "kbd", "mark", "nobr", "picture", "q", "ruby", "s", "samp",
        "small", "source", "span", "strike", "strong", "sub", "sup", "td", "th", "time", "tt", "u",
        "var", "wbr",
    }
)  # fmt: skip
_FURNITURE = re.compile(
    r"\b(ads?|advert\w*|author\w*|banner|bio|breadcrumbs?|byline|caption|carousel|comments?"
    r"|comment ?list|consent|cookies?|copyright|credits?|cta|disclaimer|disqus|(fact|info) ?box"
    r"|footer|gallery|menu|meta|modal|nav|navigation|newsletters?|outbrain|player|popular|popup"
    r"|promo\w*|read ?(more|also|next)|recirc\w*|recommend\w*|related\w*|share|sharing|sidebar"
    r"|sign ?up|slider|social|sponsor\w*|sr only|subscri(be|ption)|taboola|tags|teasers?|trending"
    r"|video|visually ?hidden)\b"
)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|[-_]+")
# Such a class tells of the story's subject or of the page's layout, not of the element.
_NOT_A_ROLE = re.compile(r"(?<!\S)((tag|category|format|has|with|no)-|[^\s:\[]*[:\[])\S*")
_ASIDE_IN_LINE = re.compile(r"(?i)caption|credit|sr-only|screen-?reader|visually-?hidden")
_HIDDEN = re.compile(r"display:\s*none")
_WIDE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


@dataclass(slots=True, eq=False)
class Box:
    """An element that starts a line of its own."""

    tag: str
    element: HtmlElement
    classes: str = ""
    parent: "Box | None" = None
    #: Equal for boxes under the same chain of tags and classes, within one ``<article>``.
    chain: int = 0
    has_headline: bool = False
    has_image: bool = False

    @property
    def furniture(self) -> bool:
        """Whether its class or id calls it an advert, a caption, a teaser or the like."""
        whole_page = self.tag in ("", "html", "body", "main")
        return not whole_page and _is_furniture(self.classes, self.element.get("id"))

    @property
    def hidden(self) -> bool:
        return _is_hidden(self.element)

    def ancestry(self) -> Iterator["Box"]:
        """This box and those around it, from the inside out."""
        box: Box | None = self
        while box:
            yield box
            box = box.parent


@dataclass(slots=True, eq=False)
class Line:
    """One line of a page's text."""

    text: str
    box: Box
    #: The share of the text that is inside links.
    linked: float


def size_of(text: str) -> int:
    """The length in Latin letters. A Chinese, Japanese or Korean character says as much as 3."""
    return len(text) * (3 if _WIDE.search(text, 0, 20) else 1)


def outline(root: HtmlElement) -> list[Line]:
    """The lines in the page's order, less those of menus, controls and captions."""
    lines: list[Line] = []
    box = Box("", root)
    pieces: list[str] = []
    open_links = linked = articles = 0
    skipped = None
    # One loop with few calls, since this runs for every element and is most of a page's cost.
    walk = etree.iterwalk(root, events=("start", "end"))
    for event, node in walk:
        tag, starts = node.tag, event == "start"
        if starts and (tag in _NEVER_BODY or (tag == "span" and _is_aside_in_line(node))):
            walk.skip_subtree()
            skipped = node
            continue
        if node is skipped:
            pass
        # A custom element inside a paragraph is part of its sentence.
        elif tag in _INLINE or (box.tag == "p" and "-" in tag):
            if tag == "a":
                open_links += 1 if starts else -1
            elif starts and tag == "img":
                _note_image(box)
            elif starts and pieces and tag in ("td", "th"):
                pieces.append(" | ")
        else:
            if pieces:
                if line := tidy("".join(pieces)):
                    lines.append(Line(line, box, linked / len(line)))
                pieces, linked = [], 0
            if starts:
                articles += tag == "article"
                box = box if tag == "br" else _inner_box(box, node, tag, articles)
            elif tag != "br":
                box = box.parent or box
        text = node.text if starts else node.tail
        if text and (pieces or not text.isspace()):
            pieces.append(text)
            if open_links:
                linked += len(" ".join(text.split()))
    return lines


def _inner_box(outer: Box, node: HtmlElement, tag: str, articles: int) -> Box:
    classes = node.get("class", "").strip()
    step = articles if tag == "article" else classes.partition(" ")[0]
    box = Box(tag, node, classes, outer, hash((outer.chain, tag, step)))
    if tag == "h1":
        for each in box.ancestry():
            each.has_headline = True
    return box


def _note_image(box: Box) -> None:
    for each in takewhile(lambda each: not each.has_image, box.ancestry()):
        each.has_image = True


def _is_aside_in_line(node: HtmlElement) -> bool:
    return _is_hidden(node) or bool(_ASIDE_IN_LINE.search(node.get("class", "")))


def _is_hidden(node: HtmlElement) -> bool:
    style = node.get("style")
    return node.get("hidden") is not None or bool(style and _HIDDEN.search(style))


@lru_cache(maxsize=4096)
def _is_furniture(classes: str, element_id: str | None) -> bool:
    names = _NOT_A_ROLE.sub("", f"{classes[:500]} {(element_id or '')[:100]}")
    return bool(_FURNITURE.search(_WORD_START.sub(" ", names).lower()))
