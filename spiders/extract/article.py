"""An article's fields, gathered from several readings of one page."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from spiders.extract.html import tidy

_NAME_SEPARATOR = re.compile(r"\s*[,;]\s*(?:and\s+)?(?![JS]r\b|\s)|\s+(?:and|&)\s+")


@dataclass
class Article:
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
            "summary": self.summary or None,
            "body": "\n\n".join(self.paragraphs),
            "authors": self.authors,
            "published_at": self.published_at,
            "updated_at": self.updated_at,
            "section": self.section or None,
            "topics": self.topics,
            "language": language_tag(self.language),
            "image_url": self.image_url,
        }


def distinct(values: Iterable[object]) -> list[str]:
    return list(dict.fromkeys(text for value in values if (text := tidy(value))))


def names_in(bylines: Iterable[object]) -> list[str]:
    """The people in bylines such as "By A, B & C". A profile's address is not a name."""
    return distinct(
        name
        for byline in distinct(bylines)
        if "://" not in byline
        for name in _NAME_SEPARATOR.split(re.sub(r"(?i)^by:?\s+", "", byline))
    )


def language_tag(text: str) -> str | None:
    """``en_gb`` and ``EN-GB`` both give ``en-GB``, so that templates agree."""
    if not re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8})*", text):
        return None
    language, *rest = re.split("[-_]", text)
    return "-".join([language.lower(), *(p.title() if len(p) == 4 else p.upper() for p in rest)])
