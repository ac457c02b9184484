"""An article's fields, gathered from several readings of one page."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from html import unescape
from typing import Any

from spiders.extract.html import parse_html, text_of, tidy

# Only with its semicolon: unescape alone would also turn "&copy=1" into a sign.
_ENTITY = re.compile(r"&(\w{2,31}|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});")
# Not every "<": a summary may say that x<y, or be about the <video> element.
_TAG = re.compile(r"(?i)</[a-z]\w*>|<(p|br|hr|b|i|em|strong)\s*/?>|<[a-z]\w*\s+[\w-]+=|<!--")

DOUBTS = {
    "no_date": "gives no date, so start cannot leave it out",
    "date_from_text": "declares no date, so its day comes from its text or its address",
    "no_zone": "gives a time without a zone, which is stored as if it were UTC",
    "unknown_zone": "gives a time in a zone that is unknown or has several meanings, "
    "so only its day is stored",
    "partial_body": "shows only a part of the story that it declares, so its record has partial",
}


@dataclass
class Article:
    """The fields of a news story, as far as one reading of its page gives them."""

    title: str = ""
    summary: str = ""
    paragraphs: list[str] = field(default_factory=list)
    authors: list[str] = field(default_factory=list)
    published_at: str | None = None
    updated_at: str | None = None
    section: str = ""
    topics: list[str] = field(default_factory=list)
    language: str = ""
    image_url: str | None = None
    #: What is unsure about the fields, as keys of ``DOUBTS``.
    doubts: list[str] = field(default_factory=list)

    def fill_from(self, other: "Article") -> "Article":
        """Take from a less trusted reading only what this one lacks."""
        for name in (each.name for each in fields(self)):
            if not getattr(self, name):
                setattr(self, name, getattr(other, name))
        return self

    def item(self, key: str, url: str) -> dict[str, Any]:
        return {
            "schema_version": "article-v1",
            "id": key,
            "url": url,
            "title": self.title,
            "summary": without_markup(self.summary) or None,
            "body": "\n\n".join(self.paragraphs),
            "authors": self.authors,
            "published_at": self.published_at,
            "updated_at": self.updated_at,
            "section": self.section or None,
            "topics": self.topics,
            "language": language_tag(self.language),
            "image_url": self.image_url,
        } | ({"partial": True} if "partial_body" in self.doubts else {})


def distinct(values: Iterable[object]) -> list[str]:
    return list(dict.fromkeys(text for value in values if (text := tidy(value))))


def unescaped(text: str) -> str:
    """Without entities, however often a template has escaped them."""
    for _ in range(3):
        text = _ENTITY.sub(lambda found: unescape(found[0]), text)
    return tidy(text)


def without_markup(text: str) -> str:
    """The text of a field into which a template has put HTML."""
    text = unescaped(text)
    return text_of(parse_html(f"<body>{text}")) if _TAG.search(text) else text


def language_tag(text: str) -> str | None:
    """``en_gb`` and ``EN-GB`` both give ``en-GB``, so that templates agree."""
    if not re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8})*", text):
        return None
    language, *rest = re.split("[-_]", text)
    return "-".join([language.lower(), *(p.title() if len(p) == 4 else p.upper() for p in rest)])
