"""Reads people's names from bylines."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from urllib.parse import urlsplit

from lxml.html import HtmlElement

from spiders.extract.article import distinct, without_markup
from spiders.extract.html import lines_of, text_of

_AND = "and|AND|und|og|och|&|и|και|và|és"
_SEPARATOR = re.compile(
    rf"\s*[,;]\s*(?:(?:{_AND})\s+)?(?![JS]r\b|\s)|\s+(?:{_AND}|[|/•·+])\s+|[、\uff0c\uff1b]"
)
# These also occur inside a name, as in José Ortega y Gasset, so each side must have two words.
_WEAK_AND = re.compile(r"\s+(?:y|e|i|a|et|en|ve|ja|ir|dan|și|şi|та|\u0456|و|with|mit)\s+|/")
_LEAD_IN = re.compile(
    r"(?i:(?:(?:written|posted|words|story|text|reported) )?by:?\s+"
    r"|(?:authors?|aut(?:or|eur)\w{0,3}|te(?:xt|kst)o?|von|por|par|oleh|penulis|автор)\s*:\s*"
    r"|(?:作者|记者|記者|文)\s*[:\uff1a/\uff0f ]\s*)"
    # These also begin a surname, so a whole name must follow.
    r"|(?:[Vv]on|[Pp][ao]r|[Aa][fv]|[Dd]oor|[Oo]leh|di|de)\s+(?=[^\Wa-z]\S*\s+\S)"
)
_ADDRESS = re.compile(r"\(?<?(?:(?<![\w.+-])[\w.+-]*@[\w.-]+|(?:https?://|www\.)[^\s,;]+)>?\)?")
_NO_NAME = re.compile(
    r"(?i:admin(istrator)?|unknown|undefined|null|none|n/a|author|by)"
    # Ids, logins, paths, host names and a template's unfilled variables.
    r"|[\W\d_]*|\S*\d\S*\d\S*|[a-z0-9]+([-_.][a-z0-9]+)+|\S+\.[a-z]{2,}|[/#]\S*|.*[{}].*"
)
_SITE_WORDS = re.compile(r"^(the|www)\b|\.\w{2,3}(\.\w\w)?$|\b(online|digital)$|\W")
_LONGEST_BYLINE = 1000
_BYLINES = (
    "(//h1)[1]/following::*[position() < 400]"
    "[@rel='author' or @itemprop='author' or contains(@class, 'uthor')"
    " or contains(@class, 'yline') or contains(@class, 'autor') or contains(@class, 'auteur')]"
)
_ELSEWHERE = re.compile(r"(?i)comment(?!ary)|related|sidebar|teaser|quote|caption|credit|card")
_ELSEWHERE_TAGS = {"aside", "blockquote", "figure", "nav"}
_MOST_BYLINES = 6
_LONGEST_NAME_LINE = 100
_LABEL = re.compile(
    r"(?i)\b(the|of|key|news|notes?|release|summary|story|update|highlights|read)\b"
)


class Publisher:
    """The names that a site goes by, which pages often give in place of an author's."""

    def __init__(self, url: str, names: Iterable[str], owners: Iterable[str] = ()) -> None:
        """``owners`` are people who publish under their own name."""
        labels = (urlsplit(url).hostname or "").split(".")[-3:-1]
        self._keys = {_key(name) for name in (*names, *labels)} - {"", *map(_key, owners)}

    def others_in(self, bylines: Iterable[str]) -> list[str]:
        """The names in these bylines, less the publisher's."""
        # Before splitting too, since its name may have an "and".
        names = names_in(byline for byline in bylines if _key(byline) not in self._keys)
        return [name for name in names if _key(name) not in self._keys]

    def begins(self, name: str) -> bool:
        """Whether this is the name of one of its desks or editions."""
        return _key(name.partition(" ")[0]) in self._keys


def names_in(bylines: Iterable[object]) -> list[str]:
    """The people in bylines such as "By A, B & C". An id or an address is not a name."""
    names: dict[str, str] = {}
    for byline in distinct(bylines):
        text = without_markup(_ADDRESS.sub("", byline[:_LONGEST_BYLINE]))
        if text.startswith("(") and text.endswith(")"):
            text = text[1:-1]
        if lead_in := _LEAD_IN.match(text):
            text = text[lead_in.end() :]
        for part in _SEPARATOR.split(text):
            for name in _split_at_weak_and(part.strip(" -\u2013|/:")):
                if len(name) <= _LONGEST_NAME_LINE and not _NO_NAME.fullmatch(name):
                    names.setdefault(name.casefold(), name)
    return list(names.values())


def shown_authors(root: HtmlElement, publisher: Publisher, body: list[str]) -> list[str]:
    """The people in the byline that opens the body, or else in the first under the headline."""
    for bylines in chain(_opening_bylines(root, body), _marked_bylines(root)):
        names = [name for name in publisher.others_in(bylines) if _looks_like_a_person(name)]
        if names := [name for name in names if not publisher.begins(name)]:
            return names
    return []


def _opening_bylines(root: HtmlElement, body: list[str]) -> Iterator[list[str]]:
    """Small sites post every story from one account, and type its writer's name above the text."""
    for line in body[:3]:
        if len(line) > _LONGEST_NAME_LINE or _LABEL.search(line):
            continue
        if _LEAD_IN.match(line) or (
            all(map(_looks_like_a_person, names_in([line])))
            and line in map(text_of, root.xpath("//p[strong or b] | //p/strong | //p/b")[:20])
        ):
            yield [line]


def _marked_bylines(root: HtmlElement) -> Iterator[list[str]]:
    for element in islice(filter(_is_the_storys, root.xpath(_BYLINES)), _MOST_BYLINES):
        lines = lines_of(element)
        if (
            lines
            and len(lines[0]) <= _LONGEST_NAME_LINE
            and sum(map(len, lines)) < 3 * _LONGEST_NAME_LINE
        ):
            yield list(map(text_of, element.iter("a")))
            yield lines[:1]


def _split_at_weak_and(text: str) -> Iterator[str]:
    start = 0
    for word in _WEAK_AND.finditer(text):
        left, right = text[start : word.start()], _WEAK_AND.split(text[word.end() :])[0]
        if _looks_like_a_person(left) and _looks_like_a_person(right):
            yield left
            start = word.end()
    yield text[start:]


def _looks_like_a_person(name: str) -> bool:
    words = name.split()
    if re.search(r'[\d:()!?"„“]|[^\W\d]{3}\.$', name):
        return False
    if re.fullmatch("[\u3400-\u9fff\uac00-\ud7af]{2,4}", name):
        return True
    lower = [word for word in words if word.islower()]
    # Only a particle, such as "van der", is in lower case.
    particles = all(len(word) <= 5 for word in lower) and words[-1] not in lower
    return 2 <= len(words) <= 4 + bool(lower) and particles and not words[0][0].islower()


def _is_the_storys(byline: HtmlElement) -> bool:
    """Not a commenter's, a photographer's or another story's."""
    if byline.xpath("ancestor::a[.//h2 or .//h3]"):
        return False
    for element in (byline, *byline.iterancestors()):
        if element.find(".//h1") is not None:
            break
        if element.tag in _ELSEWHERE_TAGS or _ELSEWHERE.search(element.get("class", "")):
            return False
        if element.tag in ("article", "li") and element.xpath("(.//h2|.//h3)[.//a or ancestor::a]"):
            return False
    return True


def _key(name: str) -> str:
    return _SITE_WORDS.sub("", name.casefold())
