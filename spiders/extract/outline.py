"""Cuts a page into the lines that a reader sees, each with its place in the markup."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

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
    classes: str = ""
    parent: "Box | None" = None
    #: Equal for boxes under the same chain of tags and classes, within one ``<article>``.
    chain: int = 0
    #: Its class or id calls it an advert, a caption, a teaser or the like.
    furniture: bool = False
    hidden: bool = False
    has_headline: bool = False
    has_image: bool = False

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
    cutter = _Cutter()
    walk = etree.iterwalk(root, events=("start", "end"))
    skipped = None
    for event, node in walk:
        if event == "end":
            if node is not skipped:
                cutter.leave(node.tag)
            cutter.add(node.tail)
        elif node.tag in _NEVER_BODY or (node.tag == "span" and _is_aside_in_line(node)):
            walk.skip_subtree()
            skipped = node
        else:
            cutter.enter(node)
            cutter.add(node.text)
    return cutter.lines


class _Cutter:
    """The state of a walk through a page: the open boxes, and the line being gathered."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._box = Box("")
        self._pieces: list[str] = []
        self._open_links = 0
        self._linked = 0
        self._articles = 0

    def add(self, text: str | None) -> None:
        if text and (self._pieces or not text.isspace()):
            self._pieces.append(text)
            if self._open_links:
                self._linked += len(" ".join(text.split()))

    def enter(self, node: HtmlElement) -> None:
        tag = node.tag
        if tag == "a":
            self._open_links += 1
        elif tag == "img":
            for box in self._box.ancestry():
                if box.has_image:
                    break
                box.has_image = True
        elif tag in ("td", "th"):
            self.add(" | " if self._pieces else None)
        elif not _is_inline(tag, self._box):
            self._end_line()
            if tag != "br":
                self._open_box(node, tag)

    def leave(self, tag: str) -> None:
        if tag == "a":
            self._open_links -= 1
        elif tag != "br" and not _is_inline(tag, self._box):
            self._end_line()
            self._box = self._box.parent or self._box

    def _open_box(self, node: HtmlElement, tag: str) -> None:
        classes = node.get("class", "").strip()
        furniture = tag not in ("html", "body", "main") and _is_furniture(classes, node.get("id"))
        self._articles += tag == "article"
        step = self._articles if tag == "article" else classes.partition(" ")[0]
        chain = hash((self._box.chain, tag, step))
        self._box = Box(tag, classes, self._box, chain, furniture, _is_hidden(node))
        if tag == "h1":
            for box in self._box.ancestry():
                box.has_headline = True

    def _end_line(self) -> None:
        if self._pieces:
            if text := tidy("".join(self._pieces)):
                self.lines.append(Line(text, self._box, self._linked / len(text)))
            self._pieces.clear()
            self._linked = 0


def _is_inline(tag: str, box: Box) -> bool:
    # A custom element inside a paragraph is part of its sentence.
    return tag in _INLINE or ("-" in tag and box.tag == "p")


def _is_aside_in_line(node: HtmlElement) -> bool:
    return _is_hidden(node) or bool(_ASIDE_IN_LINE.search(node.get("class", "")))


def _is_hidden(node: HtmlElement) -> bool:
    style = node.get("style")
    return node.get("hidden") is not None or bool(style and _HIDDEN.search(style))


@lru_cache(maxsize=4096)
def _is_furniture(classes: str, element_id: str | None) -> bool:
    names = _NOT_A_ROLE.sub("", f"{classes[:500]} {(element_id or '')[:100]}")
    return bool(_FURNITURE.search(_WORD_START.sub(" ", names).lower()))
