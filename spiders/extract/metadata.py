"""Reads what a page declares about itself in JSON-LD and meta tags."""

import json
import re
from html import unescape
from typing import Any

from lxml.html import HtmlElement

from crawler.dates import iso
from spiders.extract.article import Article, distinct, names_in
from spiders.extract.html import tidy, web_url

_ARTICLE_TYPE = re.compile(r"(Article|BlogPosting|Report|Review)$")
_PUBLISHED = (
    "article:published_time", "og:article:published_time", "datepublished",
    "cxenseparse:publishtime", "parsely-pub-date", "pubdate", "publishdate", "publish-date",
    "dc.date.issued", "dcterms.created", "dc.date", "sailthru.date", "date",
)  # fmt: skip


class Metadata:
    def __init__(self, root: HtmlElement, url: str) -> None:
        self._root = root
        self._url = url
        self._tags: dict[str, list[str]] = {}
        for tag in root.iter("meta", "time"):
            content = tidy(tag.get("content") or tag.get("datetime"))
            for name in {tag.get(key, "").lower() for key in ("property", "name", "itemprop")}:
                if name and content:
                    self._tags.setdefault(name, []).append(content)
        self._nodes = [
            node
            for script in root.xpath("//script[contains(@type, 'ld+json')]")
            for node in _nodes(script.text or "")
        ]
        self._story = next(
            (node for node in self._nodes if any(map(_ARTICLE_TYPE.search, _types(node)))), {}
        )

    @property
    def types(self) -> set[str]:
        """The page's schema.org types."""
        return {name for node in self._nodes for name in _types(node)}

    @property
    def declares_article(self) -> bool:
        return bool(self._story) or self.tag("og:type").lower() == "article"

    @property
    def canonical_url(self) -> str | None:
        href = self._root.xpath("string(//link[@rel='canonical']/@href)")
        return web_url(self._url, href or self.tag("og:url"))

    @property
    def headlines(self) -> list[str]:
        return distinct([*self._texts("headline"), self.tag("og:title", "twitter:title")])

    def tag(self, *names: str) -> str:
        """The first of these meta tags that the page has."""
        return next((self._tags[name][0] for name in names if name in self._tags), "")

    def article(self) -> Article:
        image = self.tag("og:image", "twitter:image") or _first(self._texts("image", "url"))
        keywords = self._texts("keywords") or [self.tag("news_keywords", "keywords")]
        return Article(
            title=_first(self.headlines),
            summary=self.tag("og:description", "description") or _first(self._texts("description")),
            authors=self._authors(),
            published_at=self._time("datePublished", *_PUBLISHED),
            updated_at=self._time(
                "dateModified", "article:modified_time", "og:updated_time", "datemodified"
            ),
            section=self.tag("article:section") or _first(self._texts("articleSection")),
            topics=distinct(self._tags.get("article:tag") or ",".join(keywords).split(",")),
            language=tidy(self._root.get("lang"))
            or _first(self._texts("inLanguage"))
            or self.tag("og:locale"),
            image_url=web_url(self._url, image),
        )

    def _texts(self, name: str, inner: str = "name") -> list[str]:
        values = (v.get(inner) if isinstance(v, dict) else v for v in self._values(name))
        return distinct(unescape(value) for value in values if isinstance(value, str))

    def _values(self, name: str) -> list[Any]:
        """A property of the story as a list, with references to other nodes followed."""
        by_id = {str(node["@id"]): node for node in self._nodes if "@id" in node}
        return [
            {**by_id.get(str(value.get("@id")), {}), **value} if isinstance(value, dict) else value
            for value in _listed(self._story.get(name))
        ]

    def _authors(self) -> list[str]:
        credited = self._values("author")
        if not credited:
            return names_in([self.tag("author", "cxenseparse:author", "article:author", "byl")])
        names = [
            name
            for author in credited
            if not (isinstance(author, dict) and "Organization" in "".join(_types(author)))
            for name in _listed(author.get("name") if isinstance(author, dict) else author)
        ]
        return names_in(unescape(name) for name in names if isinstance(name, str))

    def _time(self, name: str, *tags: str) -> str | None:
        values = [*self._values(name), *(self.tag(tag) for tag in tags)]
        return next(filter(None, map(iso, filter(None, values))), None)


def _nodes(script: str) -> list[dict[str, Any]]:
    # Pages wrap the JSON in comments or CDATA, and leave raw line breaks in its strings.
    start = re.search(r"\{|(?<!CDATA)\[\s*\{", script)
    try:
        data = json.JSONDecoder(strict=False).raw_decode(script, start.start() if start else 0)[0]
    except (ValueError, RecursionError):
        return []
    tops = [top for top in _listed(data) if isinstance(top, dict)]
    inner = [n for top in tops for key in ("@graph", "mainEntity") for n in _listed(top.get(key))]
    return [*tops, *(node for node in inner if isinstance(node, dict))]


def _types(node: dict[str, Any]) -> list[str]:
    return [str(name).rpartition("/")[2] for name in _listed(node.get("@type"))]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _first(texts: list[str]) -> str:
    return texts[0] if texts else ""
