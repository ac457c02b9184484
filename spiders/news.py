"""Articles from any news site, found through its feeds, its sitemaps and its front page."""

import re
from collections.abc import AsyncIterator, Iterable
from datetime import date
from typing import Any
from urllib.parse import urljoin, urlsplit

from scrapy import Request
from scrapy.http import Response, TextResponse
from twisted.python.failure import Failure
from w3lib.url import safe_url_string

from crawler import Skip
from crawler.dates import parse_day, today
from crawler.policy.tracking import without_tracking
from crawler.stores import store_of
from spiders.arguments import parse_urls, refuse_misspelt
from spiders.base import (
    LISTING_META,
    BundledSpider,
    as_listing,
    content_type,
    decoded,
    off_loop,
    sitemaps_named,
)
from spiders.extract.article import DOUBTS, Article
from spiders.extract.general import read_article
from spiders.extract.html import links_of, parse_html
from spiders.extract.listing import Entry, Listing, may_have_changed_since
from spiders.extract.metadata import Metadata
from spiders.failures import Ending, ending_of, request_of
from spiders.sites import is_within, site_of

_USUAL_SITEMAPS = ("/sitemap.xml", "/sitemap_index.xml", "/news-sitemap.xml")
_USUAL_FEEDS = ("/feed", "/rss.xml", "/atom.xml")
_FEED_LINKS = (
    "//link[contains(@rel, 'alternate')][contains(@type, 'rss') or contains(@type, 'atom')]"
    "[not(contains(@href, 'comments'))]/@href | //link[@rel='sitemap']/@href"
)
_STORY_PATH = re.compile(r"/(19|20)\d\d/\d\d?/.*[^\W\d]|(\w+-){3}\w|\d{6}")
#: An index of indexes is already outside the protocol. This ends one that names ever new ones.
_MAX_LISTING_DEPTH = 4
_SHORTEST_UNDECLARED_BODY = 300


class News(BundledSpider):
    """The spider for the articles of any news site."""

    name = "news"
    reads_store = True
    argument_names = ("site", "start")
    example_arguments = {"site": "https://example.com/"}

    def run_arguments(self, given: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        refuse_misspelt(given, self.argument_names)
        parse_urls(given.get("site", ""), "site")
        first = _first_day(given)
        return given, given | ({"start": first.isoformat()} if first else {})

    async def start(self) -> AsyncIterator[Request]:
        for url in parse_urls(self.arguments.get("site", ""), "site"):
            yield Request(url, self.parse_site, errback=self.site_failed, meta={"revisit_after": 0})

    async def parse_site(self, response: Response) -> AsyncIterator[Request]:
        """Read what ``-a site=`` named: a front page, or else a feed or a sitemap.

        @url http://demo.invalid/news
        @returns items 0 0
        @returns requests 3
        """
        # A listing that the operator chose may point anywhere.
        url, site = response.url, None
        if (listing := await off_loop(as_listing, response)) is None:
            site = site_of(url)
            feeds, links = await off_loop(_front_page_links, response)
            yield self._robots_request(url)
            for feed in feeds or [urljoin(url, path) for path in _USUAL_FEEDS]:
                yield self._listing_request(feed, site, guessed=not feeds)
            listing = Listing([Entry(link) for link in links])
        async for request in self._follow(listing, site, depth=0):
            yield request

    def site_failed(self, failure: Failure) -> Iterable[Request]:
        url = request_of(failure).url
        if (ending := ending_of(failure)) is not Ending.REFUSED:
            self.logger.warning("Going on without the front page %s: %s.", url, ending.value)
            yield self._robots_request(url)
            for path in _USUAL_FEEDS:
                yield self._listing_request(urljoin(url, path), site_of(url), guessed=True)

    def parse_robots(self, response: Response, site: str) -> Iterable[Request]:
        """Ask for the sitemaps that robots.txt names, or else for the usual ones.

        @url http://demo.invalid/robots.txt
        @cb_kwargs {"site": "demo.invalid"}
        @returns requests 2 2
        """
        sitemaps = sitemaps_named(response) if response.status == 200 else []
        for url in sitemaps or [urljoin(response.url, path) for path in _USUAL_SITEMAPS]:
            yield self._listing_request(url, site, guessed=not sitemaps)

    def robots_failed(self, failure: Failure) -> Iterable[Request]:
        request = request_of(failure)
        return self.parse_robots(Response(request.url, status=404), **request.cb_kwargs)

    async def parse_listing(
        self, response: Response, site: str | None, depth: int = 0, guessed: bool = False
    ) -> AsyncIterator[Request]:
        """Read a sitemap or a feed.

        @url http://demo.invalid/news/rss.xml
        @cb_kwargs {"site": "demo.invalid"}
        @returns items 0 0
        @returns requests 1
        """
        listing = await self.listing_in(response, quiet=guessed)
        async for request in self._follow(listing, site, depth):
            yield request

    def listing_failed(self, failure: Failure) -> None:
        request = request_of(failure)
        if not request.cb_kwargs["guessed"]:
            why = ending_of(failure).value
            self.logger.warning("Going on without the listing %s: %s.", request.url, why)

    async def parse(
        self, response: Response, listed: bool = False
    ) -> AsyncIterator[dict[str, Any]]:
        """Store an article. A pushed one is taken on trust, whatever its date.

        @url http://demo.invalid/news/articles/cdemo00000o
        @returns items 1 1
        @returns requests 0 0
        @scrapes id url title body authors published_at
        """
        if not isinstance(response, TextResponse):
            raise Skip("not_text", content_type(response))
        article, url = await off_loop(_read, response, listed)
        first = _first_day(self.arguments)
        if listed and first and article.published_at and article.published_at < first.isoformat():
            raise Skip("outside_window", article.published_at)
        self._report_doubts(article, url)
        yield article.item(record_key(url), url)

    def _report_doubts(self, article: Article, url: str) -> None:
        stats = self.crawler.stats
        for doubt in article.doubts:
            stat = f"news/doubt/{doubt}"
            if not stats.get_value(stat):
                self.logger.warning(
                    "%s %s. The stat %s counts such pages.", url, DOUBTS[doubt], stat
                )
            stats.inc_value(stat)

    async def _follow(
        self, listing: Listing, site: str | None, depth: int
    ) -> AsyncIterator[Request]:
        children, pages = listing.children, listing.pages
        if first := _first_day(self.arguments):
            children = may_have_changed_since(children, first)
            pages = may_have_changed_since(pages, first)
        if depth < _MAX_LISTING_DEPTH:
            for child in children:
                yield self._listing_request(child.url, site, depth=depth + 1)
        elif children:
            self.logger.warning("Not following sitemaps nested over %d deep.", _MAX_LISTING_DEPTH)
        urls = await off_loop(_by_key, pages, site)
        known = await (await store_of(self.crawler)).known(self.name, urls)
        for key, url in urls.items():
            if key not in known:
                yield Request(
                    url, cb_kwargs={"listed": True}, meta={"fleet_task": {"id": key}}, priority=1
                )

    def _robots_request(self, url: str) -> Request:
        return Request(
            urljoin(url, "/robots.txt"),
            self.parse_robots,
            errback=self.robots_failed,
            cb_kwargs={"site": site_of(url)},
            meta=LISTING_META,
        )

    def _listing_request(
        self, url: str, site: str | None, depth: int = 0, guessed: bool = False
    ) -> Request:
        return Request(
            url,
            self.parse_listing,
            errback=self.listing_failed,
            cb_kwargs={"site": site, "depth": depth, "guessed": guessed},
            meta=LISTING_META,
        )


def record_key(url: str) -> str:
    """The address without what varies between links to one article."""
    parts = urlsplit(without_tracking(safe_url_string(url)))
    return site_of(url) + parts.path.rstrip("/") + (f"?{parts.query}" if parts.query else "")


def _first_day(arguments: dict[str, str]) -> date | None:
    return parse_day(arguments["start"], "start", today()) if arguments.get("start") else None


def _by_key(entries: list[Entry], site: str | None) -> dict[str, str]:
    urls = (entry.url for entry in entries if site is None or is_within(entry.url, site))
    return {record_key(url): without_tracking(url) for url in urls}


def _front_page_links(response: Response) -> tuple[list[str], list[str]]:
    """The listings that the page declares, and its links that are shaped like stories."""
    root = parse_html(decoded(response))
    links = links_of(root, response.url)
    stories = [link for link in links if _STORY_PATH.search(urlsplit(link).path)]
    return links_of(root, response.url, _FEED_LINKS), stories


def _read(response: Response, listed: bool) -> tuple[Article, str]:
    """The article and its own address. Raises ``Skip`` for a listed page that is no article."""
    root = parse_html(decoded(response))
    metadata = Metadata(root, response.url)
    article = read_article(root, metadata)
    if listed and not _is_article(article, metadata, response.url):
        raise Skip("not_an_article")
    canonical = metadata.canonical_url
    # Some sites call their front page or a section the canonical form of every story.
    trusted = (
        canonical
        and site_of(canonical) == site_of(response.url)
        and (_STORY_PATH.search(urlsplit(canonical).path) or urlsplit(canonical).query)
    )
    return article, without_tracking(canonical if canonical and trusted else response.url)


def _is_article(article: Article, metadata: Metadata, url: str) -> bool:
    """Sitemaps also list sections, tags and pages about the site."""
    # Any page may have some date in its text.
    dated = article.published_at and "date_from_text" not in article.doubts
    if metadata.declares_article:
        return bool(article.paragraphs or dated)
    if "CollectionPage" in metadata.types:
        return False
    shaped = dated or _STORY_PATH.search(urlsplit(url).path)
    return bool(shaped) and sum(map(len, article.paragraphs)) >= _SHORTEST_UNDECLARED_BODY
