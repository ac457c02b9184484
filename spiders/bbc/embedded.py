"""Reads the JSON that both of today's templates embed, without parsing the HTML around it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from crawler.dates import iso
from spiders.bbc.promotions import Paragraph, story_text
from spiders.extract.article import Article, distinct
from spiders.extract.authors import names_in
from spiders.extract.html import tidy

_NEXT = re.compile(r"""__NEXT_DATA__["']?[^<>{]*>\s*(?=\{)""")
_WEBCORE = re.compile(r"""__INITIAL_DATA__\s*=\s*(?=["{])""")
_LANGUAGE = re.compile(r"""<html[^>]*?\slang=["']?([\w-]+)""")
_BODY_BLOCKS = {"text", "subheadline", "crosshead", "paragraph", "unorderedList", "orderedList"}


@dataclass
class Embedded:
    """What a page's embedded JSON says of it."""

    #: The page's own word for what it is, such as ``article`` or ``indexPage``.
    kind: str
    article: Article
    #: Such as ``/news/world/europe``.
    section_path: str


def read_embedded(html: str) -> Embedded | None:
    """None when the page has no such JSON, or its shape has changed."""
    try:
        if props := _at(_json_after(_NEXT, html), "props", "pageProps"):
            story = _at(props, "page", str(_at(props, "pageKey")))
            return _read(html, _at(props, "type"), story, _at(props, "metadata"))
        for name, part in (_at(_json_after(_WEBCORE, html), "data") or {}).items():
            if name.partition("?")[0] == "article":
                return _read(html, "article", _at(part, "data"), _at(part, "data", "metadata"))
    except (AttributeError, TypeError, ValueError, RecursionError):
        # Whatever broke, the markup may still serve.
        return None
    return None


def _json_after(marker: re.Pattern[str], html: str) -> Any:
    if not (found := marker.search(html)):
        return None
    data = json.JSONDecoder().raw_decode(html, found.end())[0]
    return json.loads(data) if isinstance(data, str) else data


def _read(html: str, kind: Any, story: Any, metadata: Any) -> Embedded:
    blocks = _at(story, "contents") or _children(_at(story, "content")) or _at(story, "blocks")
    blocks = [block for block in blocks or [] if isinstance(block, dict)]
    language = _LANGUAGE.search(html, 0, 4096)
    section = _at(story, "section", 0)
    image = _at(metadata, "indexImage")
    article = Article(
        title=tidy(_text(next(_find(blocks, "headline"), None))) or tidy(_at(story, "headline")),
        summary=tidy(_at(metadata, "description")),
        paragraphs=story_text(
            paragraph
            for block in blocks
            if block.get("type") in _BODY_BLOCKS
            for paragraph in _paragraphs(block)
        ),
        authors=_authors(blocks, story, metadata),
        published_at=iso(_at(metadata, "firstPublished")),
        updated_at=iso(_at(metadata, "lastPublished")),
        section=tidy(_at(metadata, "section", "name") or _at(section, "title")),
        topics=distinct(_at(t, "title") for t in _at(story, "topics") or _at(story, "tags") or []),
        language=language[1] if language else tidy(_at(metadata, "languageCode")),
        image_url=tidy(_at(image, "originalSrc") or _at(image, "src")) or None,
    )
    path = tidy(_at(metadata, "section", "uri") or _at(section, "url"))
    return Embedded(tidy(kind), article, path)


def _authors(blocks: list[Any], story: Any, metadata: Any) -> list[str]:
    names = [
        _at(person, "model", "name") or _text(next(_find(_children(person), "name"), None))
        for byline in _find(blocks, "byline")
        for person in _find(_children(byline), "contributor")
    ]
    credits = (
        names,
        [_at(byline, "model", "name") for byline in _find(blocks, "byline")],
        [_at(story, "contributor", "title") or _at(story, "contributor")],
        [_at(metadata, "contributors") or _at(metadata, "contributor")],
    )
    return next(filter(None, map(names_in, credits)), [])


def _paragraphs(block: Any) -> Iterator[Paragraph]:
    kind = _at(block, "type")
    if kind == "listItem":
        yield Paragraph(tidy(_text(block)), True, _text(block, links=False), tuple(_links(block)))
    elif kind == "paragraph" or any(_find(_children(block), "fragment")) or not _children(block):
        yield Paragraph(tidy(_text(block)))
    else:
        for child in _children(block):
            yield from _paragraphs(child)


def _links(block: Any) -> Iterator[str]:
    if _at(block, "type") == "urlLink":
        yield tidy(_at(block, "model", "locator"))
    for child in _children(block):
        yield from _links(child)


def _text(block: Any, links: bool = True) -> str:
    kind = _at(block, "type")
    if kind == "urlLink" and not links:
        return ""
    if children := _children(block):
        text = "".join(_text(child, links) for child in children)
    else:
        text = _at(block, "model", "text") or _at(block, "text") or ""
    return f"{text} " if kind in ("paragraph", "listItem") else text


def _find(blocks: list[Any], kind: str) -> Iterator[Any]:
    return (block for block in blocks if _at(block, "type") == kind)


def _children(block: Any) -> list[Any]:
    return _at(block, "model", "blocks") or []


def _at(data: Any, *path: str | int) -> Any:
    for step in path:
        try:
            data = data[step]
        except (LookupError, TypeError):
            return None
    return data
