"""A story as each of the site's templates shows it, with the same traps as the real ones."""

import json
from collections.abc import Callable
from html import escape
from typing import Any

from crawler.demo.newsroom import SECTIONS, Story

_RELATED = "More from the coast"
_RELATED_LIST = f'<ul><li><a href="/news">{_RELATED}</a></li></ul>'


def document(title: str, body: str, head: str = "") -> str:
    return (
        f'<!DOCTYPE html><html lang="en-GB"><head><meta charset="utf-8">'
        f"<title>{escape(title)}</title>{head}</head><body>"
        f'<nav><a href="/news">Demo News</a></nav><main>{body}</main>'
        "<footer>Every story on this site is invented.</footer></body></html>"
    )


def next_data(props: dict[str, Any]) -> str:
    data = _script_json({"props": {"pageProps": props}})
    return f'<script id="__NEXT_DATA__" type="application/json">{data}</script>'


def next_page(story: Story) -> str:
    """As on bbc.com."""
    people = [_block("contributor", _block("name", _text(name))) for name in story.authors]
    article = {"contents": _blocks(story, people), "topics": _topics(story)}
    props = {"type": "article", "pageKey": "k", "page": {"k": article}, "metadata": _facts(story)}
    body = _markup(story, 'data-component="text-block"') + next_data(props)
    return document(story.title, body, _head(story))


def webcore_page(story: Story) -> str:
    """As on bbc.co.uk."""
    people = [{"type": "contributor", "model": {"name": name}} for name in story.authors]
    article = {
        "content": {"model": {"blocks": _blocks(story, people)}},
        "metadata": _facts(story),
        "topics": _topics(story),
    }
    data = _script_json(json.dumps({"data": {"article?env=demo": {"data": article}}}))
    script = f"<script>window.__INITIAL_DATA__={data};</script>"
    return document(story.title, _markup(story, 'data-block="text"') + script, _head(story))


def layout_page(story: Story) -> str:
    """Without embedded JSON, and with figures, adverts and links inside the body's block."""
    first, *rest = (f"<p>{escape(text)}</p>" for text in story.paragraphs)
    body = (
        f'<article><h1>{escape(story.title)}</h1><div data-component="layout-block">{first}'
        "<figure><figcaption><p>The harbour at dawn</p></figcaption></figure>"
        '<div data-component="ad-slot"><p>Advertisement</p></div>'
        f'<div data-testid="links-grid"><h2>{_RELATED}</h2><p>A teaser.</p></div>'
        f"{''.join(rest)}{_RELATED_LIST}</div></article>"
    )
    return document(story.title, body, _head(story))


def redesigned_page(story: Story) -> str:
    """A redesign that no extractor knows: the headline is only in ``.story-title``."""
    paragraphs = "".join(f"<p>{escape(text)}</p>" for text in story.paragraphs)
    body = (
        f'<div class="story-title">{escape(story.title)}</div>'
        f'<article><div data-component="layout-block">{paragraphs}</div></article>'
    )
    return document("", body, _head(story, headline=False))


def mixed_page(story: Story) -> str:
    return (next_page, webcore_page, layout_page)[story.published_at.minute % 3](story)


TEMPLATES: dict[str, Callable[[Story], str]] = {
    "mixed": mixed_page,
    "next": next_page,
    "webcore": webcore_page,
    "layout": layout_page,
    "redesigned": redesigned_page,
}


def _head(story: Story, headline: bool = True) -> str:
    linked = {
        "@type": "ReportageNewsArticle",
        "datePublished": story.published_at.isoformat(),
        "dateModified": story.updated_at.isoformat(),
        "author": [{"@type": "Person", "name": name} for name in story.authors],
        "keywords": list(story.topics),
    } | ({"headline": f"{story.title} - latest"} if headline else {})
    return (
        f'<meta property="article:section" content="{story.section}">'
        '<meta property="article:author" content="https://social.invalid/demo-news">'
        f'<link rel="canonical" href="{story.path}">'
        f'<script type="application/ld+json">{_script_json(linked)}</script>'
    )


def _markup(story: Story, attribute: str) -> str:
    blocks = "".join(f"<div {attribute}><p>{escape(text)}</p></div>" for text in story.paragraphs)
    return (
        f"<article><h1>{escape(story.title)}</h1>"
        f'<time datetime="{story.updated_at.isoformat()}"></time>'
        f"{blocks}<div {attribute}>{_RELATED_LIST}</div></article>"
    )


def _facts(story: Story) -> dict[str, Any]:
    return {
        "firstPublished": int(story.published_at.timestamp() * 1000),
        "lastPublished": int(story.updated_at.timestamp() * 1000),
        "description": story.paragraphs[0],
        "section": {"name": story.section, "uri": SECTIONS[story.section]},
    }


def _topics(story: Story) -> list[dict[str, str]]:
    return [{"title": topic} for topic in story.topics]


def _blocks(story: Story, people: list[Any]) -> list[Any]:
    link = _block("paragraph", _block("urlLink", _fragment(_RELATED)))
    return [
        _block("headline", _text(story.title)),
        _block("byline", *people),
        _block("image", _block("caption", _text("The harbour at dawn"))),
        *map(_text, story.paragraphs),
        _block("text", _block("unorderedList", _block("listItem", link))),
    ]


def _block(kind: str, *children: Any) -> dict[str, Any]:
    return {"type": kind, "model": {"blocks": children}}


def _fragment(text: str) -> dict[str, Any]:
    return {"type": "fragment", "model": {"text": text}}


def _text(text: str) -> dict[str, Any]:
    return _block("text", _block("paragraph", _fragment(text)))


def _script_json(data: Any) -> str:
    return json.dumps(data).replace("<", "\\u003c")
