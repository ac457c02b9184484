"""The BBC's articles for a window of days: plans the run, and finds them in the listings."""

import logging
from collections.abc import AsyncIterator, Iterable
from datetime import date, timedelta
from typing import Any, Self
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.python.failure import Failure

from crawler import Skip
from crawler.config.table import FleetSettings
from crawler.dates import today
from crawler.signals import run_finished
from crawler.stores import Store
from spiders.arguments import refuse_misspelt
from spiders.base import LISTING_META, decoded, off_loop
from spiders.bbc import plan, urls
from spiders.bbc.articles import ArticleSpider
from spiders.bbc.ledger import Ledger
from spiders.bbc.plan import Coverage, Gap, Slot, Span
from spiders.bbc.scope import Scope, read_scope, with_settings
from spiders.bbc.sections import feed_paths, may_hold
from spiders.extract.html import links_of, parse_html
from spiders.extract.listing import Entry, Listing, changed_since
from spiders.failures import Ending, ending_of, request_of

_MAX_INDEX_PAGES = 200
# Articles go before listings, so that the queue stays short and records arrive early.
_LISTING, _ARTICLE, _ROOT = 0, 1, 2


class BbcNews(ArticleSpider):
    """The spider for the BBC's articles of a window of days."""

    name = "bbc_news"
    fleet_local_state = ("_scope",)
    argument_names = ("start", "end", "sections", "threshold", "site")
    custom_settings = {"REQUEST_FINGERPRINTER_CLASS": "spiders.bbc.urls.Fingerprinter"}

    def __init__(self, name: str | None = None, **arguments: Any) -> None:
        super().__init__(name, **arguments)
        self._scope: Scope | None = None

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(spider.close_run, run_finished)
        return spider

    def run_arguments(self, given: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        refuse_misspelt(given, self.argument_names)
        given = with_settings(given, self.settings)
        return given, given | read_scope(given, today()).as_arguments()

    @property
    def scope(self) -> Scope:
        if self._scope is None:
            self._scope = read_scope(with_settings(self.arguments, self.settings), today())
        return self._scope

    async def coverage(self, store: Store) -> list[Coverage]:
        """What the store has for each day and section, and whether a run would crawl it."""
        return await Ledger(store, self.name).coverage(self.scope, today())

    async def day_totals(self, store: Store) -> dict[date, int]:
        """Each day's records over all its sections, which may overlap."""
        return await Ledger(store, self.name).day_totals(self.scope)

    async def start(self) -> AsyncIterator[Request]:
        planned_on = today()
        ledger = await self._ledger()
        work = [row for row in await ledger.coverage(self.scope, planned_on) if row.reason]
        slots = [(row.day, row.section) for row in work]
        await ledger.begin(slots)
        self._announce(work, planned_on)
        if not work:
            return
        days = sorted({row.day for row in work})
        # Other hosts come later, as children: a site that refuses us must see no more than this.
        yield Request(
            self.scope.site + urls.RECENT_INDEX,
            self.parse_recent_index,
            errback=self.recent_index_failed,
            cb_kwargs={"span": (days[0], days[-1]), "slots": slots, "planned_on": planned_on},
            meta=LISTING_META,
            priority=_ROOT,
        )
        for day in days:
            yield self._day_request(day, 1, [])

    async def parse_recent_index(
        self, response: Response, span: Span, slots: list[Slot], planned_on: date
    ) -> AsyncIterator[Request]:
        await (await self._ledger()).open_run(slots, planned_on)
        children: list[Entry] = []
        try:
            listing = await self._listing(response, span)
        except Skip:
            pass  # It is logged. The other listings hang on this job, so it goes on.
        else:
            children = listing.children
            async for request in self._recent_articles(listing.pages, span):
                yield request
        # An index in which nothing is recent has dates that cannot be trusted.
        for child in changed_since(children, span[0]) or children:
            if self._is_ours(child.url):
                yield self._listing_request(child.url, self.parse_recent, span)
        newest = max((child.day or planned_on for child in children), default=None)
        for request in self._other_listings(span, newest):
            yield request

    async def recent_index_failed(self, failure: Failure) -> AsyncIterator[Request]:
        arguments = request_of(failure).cb_kwargs
        if ending_of(failure) is Ending.REFUSED:
            return
        await (await self._ledger()).open_run(arguments["slots"], arguments["planned_on"])
        await self.listing_failed(failure)
        for request in self._other_listings(arguments["span"], None):
            yield request

    async def parse_recent(self, response: Response, span: Span) -> AsyncIterator[Request]:
        """Read a recent sitemap or a feed."""
        listing = await self._listing(response, span)
        for child in listing.children:
            if self._is_ours(child.url):
                yield self._listing_request(child.url, self.parse_recent, span)
        async for request in self._recent_articles(listing.pages, span):
            yield request

    async def parse_archive(self, response: Response, span: Span) -> AsyncIterator[Request]:
        """Read the archive's index or one of its sitemaps."""
        listing = await self._listing(response, span)
        for child in changed_since(listing.children, span[0]):
            if self._is_ours(child.url):
                yield self._listing_request(child.url, self.parse_archive, span)
        likely, late = plan.split_by_date(await off_loop(self._candidates, listing.pages), span)
        chosen = likely + plan.numbered_among(late, likely)
        async for request in self._articles(chosen, span):
            yield request

    async def parse_day(
        self, response: Response, span: Span, page: int, earlier: list[str]
    ) -> AsyncIterator[Request]:
        """Read a page of a day's content index. ``earlier`` holds the ids on the pages before."""
        links = await off_loop(lambda: links_of(parse_html(decoded(response)), response.url))
        found = {key: link for link in links if (key := urls.article_id(link))}
        new = [key for key in found if key not in earlier]
        if not found and page == 1:
            self.logger.warning("The listing %s links to no article.", response.url)
        if new and page < _MAX_INDEX_PAGES:
            yield self._day_request(span[0], page + 1, earlier + new)
        async for request in self._articles(self._candidates(Entry(found[k]) for k in new), span):
            yield request

    async def listing_failed(self, failure: Failure) -> None:
        request = request_of(failure)
        ending = ending_of(failure)
        if ending is Ending.FAILED:
            await self._note_dead_letter(request)
        # A missing later page is how a day's index ends.
        ordinary = ending is Ending.MISSING and request.cb_kwargs.get("page", 1) > 1
        level = logging.DEBUG if ordinary or ending is Ending.REFUSED else logging.WARNING
        self.logger.log(level, "Going on without the listing %s: %s.", request.url, ending.value)

    async def close_run(self, dead: int, run: dict[str, Any]) -> None:
        # A run that was cut short has finished no day, and the ledger has only this run's plan.
        if run["complete"] and run["run"] == self.run_id:
            await (await self._ledger()).close_run(dead)

    def _announce(self, work: list[Coverage], planned_on: date) -> None:
        scope = self.scope
        what = f"{scope.start} to {scope.end} in {', '.join(scope.sections)}"
        if not work:
            self.logger.info("Nothing to crawl: the store has every day of %s.", what)
            return
        if FleetSettings(self.settings).SCHEDULER_PERSIST:
            self.logger.warning(
                "SCHEDULER_PERSIST keeps later runs from reading a listing again. Turn it off."
            )
        requests = plan.estimate_requests(work, planned_on)
        seconds = requests * FleetSettings(self.settings).DOWNLOAD_DELAY
        self.logger.info(
            "Crawling %d of the %d days of %s. Estimate: about %s requests%s.",
            len({row.day for row in work}),
            len(scope.days(planned_on)),
            what,
            f"{requests:,}",
            f", which take {timedelta(seconds=round(seconds))} at this delay" if seconds else "",
        )

    async def _listing(self, response: Response, span: Span) -> Listing:
        listing = await self.listing_in(response)
        if listing.truncated:
            await (await self._ledger()).note_gap(response.url, Gap(span, dead_letter=False))
        return listing

    def _other_listings(self, span: Span, newest: date | None) -> Iterable[Request]:
        site = self.scope.site
        for path in feed_paths(self.scope.sections):
            url = (urls.FEEDS if urls.is_bbc(site) else site) + path
            yield self._listing_request(url, self.parse_recent, span)
        if uncovered := plan.archive_span(span, newest):
            yield self._listing_request(site + urls.ARCHIVE_INDEX, self.parse_archive, uncovered)

    def _day_request(self, day: date, page: int, earlier: list[str]) -> Request:
        url = f"{self.scope.site}/pages/content-index/{day:%Y/%m/%d}?page={page}"
        return self._listing_request(url, self.parse_day, (day, day), page=page, earlier=earlier)

    def _listing_request(self, url: str, callback: Any, span: Span, **more: Any) -> Request:
        return Request(
            url,
            callback,
            errback=self.listing_failed,
            cb_kwargs={"span": span, **more},
            meta=LISTING_META,
            priority=_LISTING,
        )

    def _is_ours(self, url: str) -> bool:
        site = self.scope.site
        return urls.is_bbc(url) if urls.is_bbc(site) else urlsplit(url)[1] == urlsplit(site)[1]

    def _candidates(self, entries: Iterable[Entry]) -> list[Entry]:
        return [
            entry
            for entry in entries
            if may_hold(self.scope.sections, urls.service(entry.url))
            and urls.article_id(entry.url)
            and self._is_ours(entry.url)
        ]

    def _recent_articles(self, entries: list[Entry], span: Span) -> AsyncIterator[Request]:
        likely, late = plan.split_by_date(self._candidates(entries), span)
        return self._articles(likely + plan.odd_ones_out(late), span, if_due=late)

    async def _articles(
        self, chosen: list[Entry], span: Span, if_due: Iterable[Entry] = ()
    ) -> AsyncIterator[Request]:
        """Ask for what the store lacks: of ``if_due``, only what is known to be in scope."""
        by_id = {str(urls.article_id(entry.url)): entry for entry in (*chosen, *if_due)}
        unseen, due = await (await self._ledger()).lacking(by_id, self.scope)
        wanted = due | unseen.intersection(urls.article_id(entry.url) for entry in chosen)
        limits = {"window": (self.scope.start, self.scope.end), "sections": self.scope.sections}
        for key, entry in by_id.items():
            if key in wanted:
                yield Request(
                    urls.without_query(entry.url),
                    self.parse_candidate,
                    errback=self.candidate_failed,
                    cb_kwargs={"key": key, "span": plan.likely_days(entry, span), **limits},
                    # What FLEET_PUBLISH sends along with the link.
                    meta={"fleet_task": {"date": entry.day, "id": key}},
                    priority=_ARTICLE,
                )
