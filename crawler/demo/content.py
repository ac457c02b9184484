"""What the demo site serves at each address. There is no server in here."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from email.utils import format_datetime
from html import escape
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from crawler.demo.newsroom import Story
from crawler.demo.templates import TEMPLATES, document, next_data

RECENT_INDEX = "/sitemaps/https-index-com-news.xml"
ARCHIVE_INDEX = "/sitemaps/https-index-com-archive.xml"
FEED = "/news/rss.xml"
#: Listed like the stories, but not articles. Only its page shows that the last is an index.
OTHER_PAGES = ("/news/videos/cdemovideo0o", "/news/live/cdemolive00t", "/news/world-69999999")
_SITEMAP_SIZE, _INDEX_PAGE_SIZE, _FEED_SIZE = 50, 20, 25


class Page(NamedTuple):
    """A response's body and its type."""

    text: str
    content_type: str = "text/html; charset=utf-8"


class Content:
    """The demo site's pages, sitemaps and feeds, by path."""

    def __init__(self, stories: Iterable[Story], today: date) -> None:
        self.stories = {story.path: story for story in stories}
        self.today = today
        #: A key of ``TEMPLATES``. With ``redesigned``, extraction loses the title.
        self.template = "mixed"

    def page(self, url: str) -> Page | None:
        """The page at ``url``, with links on that URL's own host."""
        parts = urlsplit(url)
        site, path = f"{parts.scheme}://{parts.netloc}", parts.path
        if story := self.stories.get(path):
            return Page(TEMPLATES[self.template](story))
        if path == "/robots.txt":
            sitemaps = f"Sitemap: {site}{RECENT_INDEX}\nSitemap: {site}{ARCHIVE_INDEX}\n"
            return Page(f"User-agent: *\nDisallow: /search\n{sitemaps}", "text/plain")
        if path in ("/", "/news", *OTHER_PAGES):
            return self._front()
        if path == FEED:
            return self._feed(site)
        if day := re.fullmatch(r"/pages/content-index/(\d{4}/\d\d/\d\d)", path):
            number = parse_qs(parts.query).get("page", ["1"])[0]
            return self._day(day[1], int(number)) if number.isdecimal() else None
        if found := re.fullmatch(r"/sitemaps/https-\w+-com-(news|archive)(?:-(\d+))?\.xml", path):
            return self._sitemap(site, found[1], found[2])
        return None

    def _latest(self) -> list[Story]:
        return sorted(self.stories.values(), key=lambda story: story.updated_at)[::-1][:_FEED_SIZE]

    def _front(self) -> Page:
        feed = f'<link rel="alternate" type="application/rss+xml" href="{FEED}">'
        body = f"<h1>Demo News</h1><article>{_cards(self._latest())}</article>"
        return Page(document("Demo News", body + next_data({"type": "indexPage"}), feed))

    def _feed(self, site: str) -> Page:
        items = "".join(
            f"<item><title>{escape(story.title)}</title>"
            f"<link>{site}{story.path}?at_medium=RSS&amp;at_campaign=rss</link>"
            f"<pubDate>{format_datetime(story.updated_at, usegmt=True)}</pubDate></item>"
            for story in self._latest()
        )
        others = "".join(f"<item><link>{site}{path}</link></item>" for path in OTHER_PAGES)
        return Page(f'<rss version="2.0"><channel>{items}{others}</channel></rss>', "text/xml")

    def _day(self, day: str, number: int) -> Page:
        stories = [s for s in self.stories.values() if f"{s.published_at:%Y/%m/%d}" == day]
        shown = stories[(number - 1) * _INDEX_PAGE_SIZE : number * _INDEX_PAGE_SIZE]
        pager = f'<div data-testid="pagination">{number}</div>'
        return Page(document(f"Stories of {day}", _cards(shown) + pager))

    def _sitemap(self, site: str, kind: str, number: str | None) -> Page | None:
        first = self.today - timedelta(days=1) if kind == "news" else date.min
        stories = [story for story in self.stories.values() if story.updated_at.date() >= first]
        children = {
            str(start // _SITEMAP_SIZE + 1): stories[start : start + _SITEMAP_SIZE]
            for start in range(0, len(stories), _SITEMAP_SIZE)
        }
        if number is None:
            entries = (
                (f"{site}/sitemaps/https-sitemap-com-{kind}-{n}.xml", max(s.updated_at for s in c))
                for n, c in children.items()
            )
            return _xml("sitemapindex", "sitemap", entries)
        if number not in children:
            return None
        return _xml("urlset", "url", ((site + s.path, s.updated_at) for s in children[number]))


def _cards(stories: Iterable[Story]) -> str:
    return "".join(
        f'<div data-testid="liverpool-card"><a href="{story.path}">{escape(story.title)}</a></div>'
        for story in stories
    )


def _xml(root: str, tag: str, entries: Iterable[tuple[str, datetime]]) -> Page:
    rows = "".join(
        f"<{tag}><loc>{url}</loc><lastmod>{changed:%Y-%m-%dT%H:%M:%SZ}</lastmod></{tag}>"
        for url, changed in entries
    )
    return Page(
        '<?xml version="1.0" encoding="UTF-8"?>'
        f'<{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{rows}</{root}>',
        "application/xml",
    )
