"""Any URL in; its status, title and text out."""

from collections.abc import AsyncIterator
from posixpath import splitext
from typing import Any
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.linkextractors import IGNORED_EXTENSIONS
from scrapy.settings import BaseSettings

import crawler
from crawler.config.options import Flag, is_default
from crawler.errors import ConfigError
from crawler.outcomes import JobFailed
from spiders.arguments import parse_urls, refuse_misspelt
from spiders.base import BundledSpider, add_middleware, content_type, decoded, off_loop
from spiders.extract.html import lines_of, links_of, parse_html, tidy
from spiders.extract.selectors import BadSelector, Field, pick, read_fields
from spiders.sites import STAY_ON, site_of

# A smaller page is read in less time than handing it to a thread would add.
_LARGE_PAGE_BYTES = 256 * 1024
_NOT_PAGES = frozenset(f".{extension}" for extension in IGNORED_EXTENSIONS)
#: What a seed says that also holds for the pages reached from it.
_INHERITED = ("fields", "follow", "fetch_mode", "market", "session_key")
_START_PAGE = "start_page"
#: Ends an endless chain of links, such as a calendar's "next month".
DEPTH_LIMIT = 100


class Pages(BundledSpider):
    name = "pages"
    argument_names = ("url", "follow", "fields")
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
        parse_urls(given.get("url", ""), "url")
        _follows(given)
        try:
            read_fields(given.get("fields") or {})
        except BadSelector as error:
            raise ConfigError(str(error)) from None
        return given, given

    async def start(self) -> AsyncIterator[Request]:
        # Filtered like any link, so that a link back to the start does not fetch it again.
        for url in parse_urls(self.arguments.get("url", ""), "url"):
            yield Request(url)

    async def parse(self, response: Response) -> AsyncIterator[Any]:
        """Store the page and, when asked to, follow its links on the same site.

        @url http://demo.invalid/news
        @meta {"follow": true, "fields": {"heading": "h1"}}
        @returns items 1 1
        @returns requests 1
        @scrapes url status title text fields
        """
        if not isinstance(response, TextResponse):
            raise crawler.Skip("not_text", content_type(response))
        meta = response.meta
        options = {**self.arguments, **meta}
        try:
            fields = read_fields(options.get("fields") or {})
            site = (meta.get(STAY_ON) or site_of(response.url)) if _follows(options) else None
            if len(response.body) < _LARGE_PAGE_BYTES:
                item, links = _read(response, fields, site)
            else:
                item, links = await off_loop(_read, response, fields, site)
        except (BadSelector, ConfigError) as error:
            raise JobFailed("bad_seed", str(error)) from None
        yield item
        if links and 0 < self.settings.getint("DEPTH_LIMIT") <= meta.get("depth", 0):
            self._warn_of_depth(response.url)
        elif links:
            # After a redirect, the start page has an address that the seen set may not know.
            start_page = meta.get(_START_PAGE, response.url)
            inherited = {name: meta[name] for name in _INHERITED if name in meta}
            inherited |= {STAY_ON: site, _START_PAGE: start_page}
            others = [link for link in links if link != start_page]
            for request in crawler.follow_new(response, others, meta=inherited):
                yield request

    def _warn_of_depth(self, url: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self.logger.warning(
                "Not following the links of %s, or of other pages that are %d links from the "
                "start. If the site really goes on, raise DEPTH_LIMIT.",
                url,
                self.settings.getint("DEPTH_LIMIT"),
            )


def _follows(options: dict[str, Any]) -> bool:
    return Flag(False).read(options.get("follow"), "follow")


def _read(
    response: TextResponse, fields: list[Field], site: str | None
) -> tuple[dict[str, Any], list[str]]:
    """The page's item, and its links to pages on ``site``."""
    text = decoded(response)
    item = {"schema_version": "page-v1", "url": response.url, "status": response.status}
    kind = content_type(response).lower()
    is_html = isinstance(response, HtmlResponse) or "html" in kind
    root = parse_html(text if is_html or fields else "")
    item["title"] = tidy(root.xpath("string(//title[not(ancestor::svg)])")) or None
    item["text"] = "\n".join(lines_of(root)) if is_html else text
    if fields:
        item["fields"] = pick(root, fields)
    links = links_of(root, response.url) if site else []
    return item, [link for link in links if _is_page_on(link, site)]


def _is_page_on(url: str, site: str | None) -> bool:
    return splitext(urlsplit(url).path)[1].lower() not in _NOT_PAGES and site_of(url) == site
