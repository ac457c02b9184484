"""Any URL in; its status, title and text out."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any
from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.settings import BaseSettings
from twisted.python.failure import Failure

import crawler
from crawler.config.options import is_default
from crawler.errors import ConfigError
from crawler.outcomes import JobFailed
from spiders.arguments import parse_urls, refuse_misspelt
from spiders.base import (
    LISTING_META,
    BundledSpider,
    add_middleware,
    as_listing,
    content_type,
    decoded,
    off_loop,
    sitemaps_named,
)
from spiders.documents import is_pdf, read_pdf, require_pdf_extra
from spiders.extract.listing import Listing
from spiders.extract.markdown import markdown_of
from spiders.extract.page import Page, read_html, read_page
from spiders.extract.robots_tags import robots_rules
from spiders.extract.selectors import BadSelector
from spiders.failures import ending_of, request_of
from spiders.page_options import SEED_OPTIONS, PageOptions
from spiders.sites import STAY_ON, site_of

Meta = dict[str, Any]
# A smaller page is read in less time than handing it to a thread would add.
_LARGE_PAGE_BYTES = 1024 * 1024
#: Ends an index of sitemaps that names ever new ones.
_MAX_SITEMAP_DEPTH = 4
_ROUTING = ("market", "session_key")
#: What a seed says that also holds for the pages reached from it.
_INHERITED = (*SEED_OPTIONS, *_ROUTING, "fetch_mode")
_START_PAGE = "start_page"
#: Ends an endless chain of links, such as a calendar's "next month".
DEPTH_LIMIT = 100


class Pages(BundledSpider):
    """The spider for any site: it stores pages, and can follow their links and sitemaps."""

    name = "pages"
    argument_names = ("url", "documents", "format", "robots_tags", *SEED_OPTIONS)
    example_arguments = {"url": "https://example.com/"}
    fleet_local_state = ("_has_warned",)
    _has_warned = False

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        # Ahead of robots.txt, so that the other site is not even asked for that.
        add_middleware(settings, "spiders.sites.StayOnSite", 40)
        if is_default(settings, "DEPTH_LIMIT"):
            settings.set("DEPTH_LIMIT", DEPTH_LIMIT, "spider")

    def run_arguments(self, given: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        refuse_misspelt(given, self.argument_names)
        urls = parse_urls(given.get("url", ""), "url")
        options = PageOptions.read(given, {})
        if options.documents:
            require_pdf_extra()
        if urls and (options.allow or options.deny) and not (options.follow or options.sitemap):
            self.logger.warning("allow and deny choose among links. Add -a follow=1 or sitemap=1.")
        return given, given

    async def start(self) -> AsyncIterator[Request]:
        errback = self.start_failed if PageOptions.read(self.arguments, {}).sitemap else None
        # Filtered like any link, so that a link back to the start does not fetch it again.
        for url in parse_urls(self.arguments.get("url", ""), "url"):
            yield Request(url, errback=errback)

    def start_failed(self, failure: Failure) -> Iterator[Request]:
        """A site without a front page may still have sitemaps."""
        url = request_of(failure).url
        self.logger.warning("Going on without the page %s: %s.", url, ending_of(failure).value)
        yield self._robots_request(url, {STAY_ON: site_of(url), _START_PAGE: url})

    async def parse(self, response: Response) -> AsyncIterator[Any]:
        """Store the page and, when asked to, follow its links on the same site.

        @url http://demo.invalid/news
        @meta {"follow": true, "fields": {"heading": "h1"}}
        @returns items 1 1
        @returns requests 1
        @scrapes url status title text fields
        """
        meta = response.meta
        try:
            options = PageOptions.read(self.arguments, meta)
        except ConfigError as error:
            raise JobFailed("bad_seed", str(error)) from None
        is_start = _START_PAGE not in meta
        if not is_start and "redirect_times" in meta and options.denies(response.url):
            raise crawler.Skip("denied", response.url)
        inherited = {name: meta[name] for name in _INHERITED if name in meta}
        inherited[STAY_ON] = meta.get(STAY_ON) or site_of(response.url)
        # After a redirect, the start page has an address that the seen set may not know.
        inherited[_START_PAGE] = meta.get(_START_PAGE, response.url)
        if is_start and options.sitemap:
            if (listing := await off_loop(as_listing, response)) is not None:
                for request in await self._follow_sitemap(response, listing, inherited, 0):
                    yield request
                return
            yield self._robots_request(response.url, inherited)

        page, item = await self._read(response, options, inherited[STAY_ON])
        rules = self._robots_rules(response, page) if options.robots_tags else set()
        if "noindex" not in rules:
            yield item
        if page.links and "nofollow" not in rules:
            for request in self._follow_links(response, page.links, inherited):
                yield request
        if "noindex" in rules:
            raise crawler.Skip("noindex")

    def parse_robots(self, response: Response, inherited: Meta) -> Iterator[Request]:
        """Ask for the sitemaps that robots.txt names, or else for the usual one.

        @url http://demo.invalid/robots.txt
        @cb_kwargs {"inherited": {}}
        @returns requests 2 2
        """
        for url in sitemaps_named(response) or [urljoin(response.url, "/sitemap.xml")]:
            yield self._sitemap_request(url, inherited, 0)

    def robots_failed(self, failure: Failure) -> Iterator[Request]:
        request = request_of(failure)
        return self.parse_robots(Response(request.url), **request.cb_kwargs)

    async def parse_sitemap(
        self, response: Response, inherited: Meta, depth: int = 0
    ) -> AsyncIterator[Request]:
        """Ask for a sitemap's pages, or for the sitemaps of an index.

        @url http://demo.invalid/news/rss.xml
        @cb_kwargs {"inherited": {"stay_on": "demo.invalid", "start_page": ""}}
        @returns items 0 0
        @returns requests 1
        """
        listing = await self.listing_in(response)
        for request in await self._follow_sitemap(response, listing, inherited, depth):
            yield request

    def sitemap_failed(self, failure: Failure) -> None:
        url, why = request_of(failure).url, ending_of(failure).value
        self.logger.warning("Going on without the sitemap %s: %s.", url, why)

    async def _read(
        self, response: Response, options: PageOptions, site: str
    ) -> tuple[Page, dict[str, Any]]:
        try:
            if options.documents and is_pdf(response):
                title, text = await read_pdf(response.body, self.settings)
                page = replace(
                    read_page("", "", False, options.fields, False), title=title, text=text
                )
                return page, _item(response, page, options, text)
            if not isinstance(response, TextResponse):
                raise crawler.Skip("not_text", content_type(response))
            if len(response.body) < _LARGE_PAGE_BYTES and not options.markdown:
                return _read_text(response, options, site)
            return await off_loop(_read_text, response, options, site)
        except BadSelector as error:
            raise JobFailed("bad_seed", str(error)) from None

    def _robots_rules(self, response: Response, page: Page) -> set[str]:
        headers = [value.decode("latin-1") for value in response.headers.getlist("X-Robots-Tag")]
        agent = self.settings["ROBOTSTXT_USER_AGENT"] or self.settings["USER_AGENT"] or ""
        return robots_rules(headers, page.tags, agent)

    def _follow_links(
        self, response: Response, links: list[str], inherited: Meta
    ) -> Iterator[Request]:
        limit = self.settings.getint("DEPTH_LIMIT")
        if not 0 < limit <= response.meta.get("depth", 0):
            others = [link for link in links if link != inherited[_START_PAGE]]
            yield from crawler.follow_new(response, others, meta=inherited)
            return
        # Under Scrapy's name for them, by which the run counts them.
        self.crawler.stats.inc_value("depth/request_ignored_count", len(links))
        if not self._has_warned:
            self._has_warned = True
            self.logger.warning(
                "Not following the links of %s, or of other pages that are %d links from the "
                "start. If the site really goes on, raise DEPTH_LIMIT.",
                response.url,
                limit,
            )

    async def _follow_sitemap(
        self, response: Response, listing: Listing, inherited: Meta, depth: int
    ) -> Iterator[Request]:
        site, options = inherited[STAY_ON], PageOptions.read(self.arguments, inherited)
        listed = [entry.url for entry in listing.pages]
        urls = await off_loop(lambda: [url for url in listed if options.wants(url, site)])
        if listed and not urls and not any(site_of(url) == site for url in listed):
            self.logger.warning("The sitemap %s lists no page on %s.", response.url, site)
        children = listing.children if depth < _MAX_SITEMAP_DEPTH else []
        if listing.children and not children:
            self.logger.warning("Not following sitemaps nested over %d deep.", _MAX_SITEMAP_DEPTH)
        # A listed page is a start, however many sitemaps led to it.
        meta = inherited | {"depth_reset": True}
        return chain(
            (self._sitemap_request(child.url, inherited, depth + 1) for child in children),
            (Request(url, meta=meta) for url in urls if url != inherited[_START_PAGE]),
        )

    def _robots_request(self, url: str, inherited: Meta) -> Request:
        return Request(
            urljoin(url, "/robots.txt"),
            self.parse_robots,
            errback=self.robots_failed,
            cb_kwargs={"inherited": inherited},
            meta=_listing_meta(inherited),
        )

    def _sitemap_request(self, url: str, inherited: Meta, depth: int) -> Request:
        return Request(
            url,
            self.parse_sitemap,
            errback=self.sitemap_failed,
            cb_kwargs={"inherited": inherited, "depth": depth},
            meta=_listing_meta(inherited),
        )


def _listing_meta(inherited: Meta) -> Meta:
    routing = {name: inherited[name] for name in _ROUTING if name in inherited}
    return {**routing, **LISTING_META, "depth_reset": True}


def _read_text(response: Response, options: PageOptions, site: str) -> tuple[Page, dict[str, Any]]:
    """The page, with only the links to follow, and its item."""
    text = decoded(response)
    kind = content_type(response).lower()
    is_html = isinstance(response, HtmlResponse) or "html" in kind
    if is_html and not options.fields and "xhtml" not in kind:
        page = read_html(text, response.url, options.follow, b"\0" in response.body)
    else:
        page = read_page(text, response.url, is_html, options.fields, options.follow)
    page.links = [link for link in page.links if options.wants(link, site)]
    markdown = markdown_of(text, response.url) if options.markdown and is_html else page.text
    return page, _item(response, page, options, markdown)


def _item(response: Response, page: Page, options: PageOptions, markdown: str) -> dict[str, Any]:
    item = {"schema_version": "page-v1", "url": response.url, "status": response.status}
    item |= {"title": page.title, "text": page.text}
    if options.markdown:
        item["markdown"] = markdown
    if options.fields:
        item["fields"] = page.fields
    return item
