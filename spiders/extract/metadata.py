"""Reads what a page declares about itself in JSON-LD and meta tags."""

import json
import re
from functools import cached_property
from typing import Any

from lxml.html import HtmlElement

from spiders.extract.article import Article, distinct, language_tag, unescaped
from spiders.extract.authors import Publisher, names_in
from spiders.extract.html import tidy, web_url
from spiders.extract.times import doubts_about, first_time, stored

_ARTICLE_TYPE = re.compile(r"(Article|BlogPosting|Report|Review)$")
_PUBLISHED = (
    "article:published_time", "og:article:published_time", "datepublished",
    "cxenseparse:publishtime", "parsely-pub-date", "pubdate", "publishdate", "publish-date",
    "dc.date.issued", "dcterms.created", "dc.date", "sailthru.date", "date",
)  # fmt: skip
_UPDATED = ("article:modified_time", "og:updated_time", "datemodified")
# Each tag, and whether a page repeats it for several authors.
_AUTHORS = (
    ("article:author", True), ("author", False), ("cxenseparse:author", True), ("byl", False),
    ("parsely-author", True), ("sailthru.author", False), ("dc.creator", True),
    ("dcterms.creator", True), ("citation_author", True), ("og:article:author", True),
    ("og:author", False), ("authors", False), ("articleauthor", False),
)  # fmt: skip
_NAMING_ATTRIBUTES = ("property", "name", "itemprop", "http-equiv")
_SITE_NAMES = ("og:site_name", "application-name", "publisher", "dc.publisher")


class Metadata:
    """What a page declares about itself in JSON-LD and meta tags."""

    def __init__(self, root: HtmlElement, url: str) -> None:
        self._root = root
        self.url = url
        self._tags: dict[str, list[str]] = {}
        for tag in root.iter("meta", "time"):
            content = tidy(tag.get("content") or tag.get("datetime"))
            for name in {tag.get(key, "").lower() for key in _NAMING_ATTRIBUTES}:
                if name and content:
                    self._tags.setdefault(name, []).append(content)
        self._nodes = [
            node
            for script in root.iter("script")
            if "ld+json" in script.get("type", "")
            for node in _nodes(script.text or "")
        ]
        self._by_id = {str(node["@id"]): node for node in self._nodes if "@id" in node}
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
        return web_url(self.url, href or self.tag("og:url"))

    @property
    def headlines(self) -> list[str]:
        return distinct([*self.texts("headline"), unescaped(self.tag("og:title", "twitter:title"))])

    def tag(self, *names: str) -> str:
        """The first of these meta tags that the page has."""
        return next((self._tags[name][0] for name in names if name in self._tags), "")

    def tags(self, name: str) -> list[str]:
        """Every meta tag of this name."""
        return self._tags.get(name, [])

    def article(self) -> Article:
        """The fields that the page declares."""
        image = self.tag("og:image", "twitter:image") or _first(self.texts("image", "url"))
        keywords = self.texts("keywords") or [unescaped(self.tag("news_keywords", "keywords"))]
        published = first_time(self._published(), self._root)
        updated = first_time([*self.values("dateModified"), *map(self.tag, _UPDATED)], self._root)
        languages = (
            *(tidy(self._root.get(name)) for name in ("lang", "xml:lang")),
            *self.texts("inLanguage", "alternateName"),
            *map(self.tag, ("og:locale", "content-language", "dc.language", "language")),
        )
        return Article(
            title=_first(self.headlines),
            summary=self.tag("og:description", "description") or _first(self.texts("description")),
            authors=self._authors(),
            published_at=stored(published),
            updated_at=stored(updated),
            section=unescaped(self.tag("article:section")) or _first(self.texts("articleSection")),
            topics=distinct(
                map(unescaped, self.tags("article:tag") or ",".join(keywords).split(","))
            ),
            language=next(filter(language_tag, languages), ""),
            image_url=web_url(self.url, image),
            doubts=doubts_about(published),
        )

    def texts(self, name: str, inner: str = "name") -> list[str]:
        """A property of the story as text. Of a node, that is its property ``inner``."""
        values = (v.get(inner) if isinstance(v, dict) else v for v in self.values(name))
        return distinct(unescaped(value) for value in values if isinstance(value, str))

    def values(self, name: str) -> list[Any]:
        """A property of the story as a list, with references to other nodes followed."""
        values = [inner for outer in _listed(self._story.get(name)) for inner in _listed(outer)]
        return [
            {**self._by_id.get(str(v.get("@id")), {}), **v} if isinstance(v, dict) else v
            for v in values
        ]

    @cached_property
    def publisher(self) -> Publisher:
        sites = [n for n in self._nodes if "WebSite" in _types(n)]
        nodes = [p for p in (*self.values("publisher"), *sites) if isinstance(p, dict)]
        names = [*map(self.tag, _SITE_NAMES), *self.texts("publisher")]
        names += [name for node in nodes for name in _names(node)]
        owners = [name for node in nodes if "Person" in _types(node) for name in _names(node)]
        return Publisher(self.url, names, owners)

    def _authors(self) -> list[str]:
        people = [
            name
            for author in self.values("author") or self.values("creator")
            if not (isinstance(author, dict) and "Organization" in "".join(_types(author)))
            for name in _names(author)
        ]
        # Later tags of one name credit the pictures.
        credits = (people, *(self.tags(name)[: None if many else 1] for name, many in _AUTHORS))
        return next(filter(None, map(self.publisher.others_in, credits)), [])

    def _published(self) -> list[Any]:
        pages = (node for node in self._nodes if any(t.endswith("Page") for t in _types(node)))
        return [
            *self.values("datePublished"),
            *map(self.tag, _PUBLISHED),
            *(page.get("datePublished") for page in pages),
            *self.values("dateCreated"),
        ]


def _names(node: Any) -> list[str]:
    if not isinstance(node, dict):
        return [node] if isinstance(node, str) else []
    whole = distinct(_listed(node.get("name")))
    parts = distinct(node.get(key) for key in ("givenName", "additionalName", "familyName"))
    # Some sites put half of the name, or an id, in "name".
    if parts and (not names_in(whole) or whole[0] in parts):
        return [" ".join(parts)]
    return whole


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
