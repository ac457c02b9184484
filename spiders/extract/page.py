"""Reads any page: its title, its text, its links, and the fields that a user picks."""

from dataclasses import dataclass, field
from typing import Any

from spiders.extract.html import lines_of, links_of, parse_html, tidy
from spiders.extract.selectors import Field, pick


@dataclass
class Page:
    """What a response says, whether it is HTML, other text or a document."""

    title: str | None
    text: str
    fields: dict[str, Any]
    links: list[str] = field(default_factory=list)
    #: The name and content of each meta tag.
    tags: list[tuple[str, str]] = field(default_factory=list)


def read_page(text: str, url: str, is_html: bool, fields: list[Field], links: bool) -> Page:
    root = parse_html(text if is_html or fields else "")
    return Page(
        title=tidy(root.xpath("string(//title[not(ancestor::svg)])")) or None,
        text="\n".join(lines_of(root)) if is_html else text,
        fields=pick(root, fields),
        links=links_of(root, url) if links else [],
        tags=[(tag.get("name", ""), tag.get("content", "")) for tag in root.iter("meta")],
    )
