"""The half of ``bbc_news`` that turns an article's page into a record."""

from collections.abc import AsyncIterator
from datetime import date
from typing import Any

from scrapy import Request
from scrapy.http import Response
from twisted.python.failure import Failure

from crawler import Skip
from crawler.stores import store_of
from spiders.base import BundledSpider, decoded, off_loop
from spiders.bbc import urls
from spiders.bbc.ledger import Ledger
from spiders.bbc.page import Story, read_story
from spiders.bbc.plan import Gap, Span
from spiders.bbc.scope import Scope
from spiders.failures import Ending, ending_of, request_of


class ArticleSpider(BundledSpider):
    """The part of ``bbc_news`` that reads and stores articles.

    It is a base class, since a job names its callback as a method of the spider.
    """

    reads_store = True
    fleet_local_state: tuple[str, ...] = ("_noted_sections",)

    def __init__(self, name: str | None = None, **arguments: Any) -> None:
        super().__init__(name, **arguments)
        self._noted_sections: set[tuple[str, str | None]] = set()

    async def parse(self, response: Response) -> AsyncIterator[dict[str, Any]]:
        """Store a pushed article, whatever its day and section.

        @url http://demo.invalid/news/articles/cdemo00000o
        @returns items 1 1
        @returns requests 0 0
        @scrapes id url title body authors published_at section
        """
        yield await self._item(await self._story(response))

    async def parse_candidate(
        self, response: Response, key: str, span: Span, window: Span, sections: tuple[str, ...]
    ) -> AsyncIterator[dict[str, Any]]:
        """Store a listed article if it is in scope. Otherwise remember why it was not.

        The job brings its own scope, since ``fleet reparse`` calls this outside any run.
        """
        ledger = await self._ledger()
        try:
            story = await self._story(response)
        except Skip as skip:
            # A page that is not this address's own, such as a consent form, may be gone tomorrow.
            if urls.article_id(response.url) == key or urls.skip_reason(response.url):
                await ledger.note_skipped(key, skip.reason)
            else:
                await ledger.note_missing(key)
            raise
        published_at, section = story.article.published_at, story.article.section or None
        day = date.fromisoformat(published_at[:10]) if published_at else None
        if reason := Scope(*window, sections).excludes(day, story.section_path, section):
            await ledger.note_excluded(key, day, story.section_path, section)
            raise Skip(reason, f"{day} {story.section_path}")
        if story.id != key:
            await ledger.note_moved(key, story.id)
        yield await self._item(story)

    async def candidate_failed(self, failure: Failure) -> None:
        request = request_of(failure)
        ending = ending_of(failure)
        if ending is Ending.MISSING:
            await (await self._ledger()).note_missing(request.cb_kwargs["key"])
        elif ending is Ending.FAILED:
            await self._note_dead_letter(request)

    async def _note_dead_letter(self, request: Request) -> None:
        gap = Gap(request.cb_kwargs["span"], dead_letter=True)
        await (await self._ledger()).note_gap(request.url, gap)

    async def _ledger(self) -> Ledger:
        return Ledger(await store_of(self.crawler), self.name, self._crawl_name(), self.run_id)

    async def _story(self, response: Response) -> Story:
        return await off_loop(lambda: read_story(decoded(response), response.url))

    async def _item(self, story: Story) -> dict[str, Any]:
        section = (story.section_path, story.article.section or None)
        if section not in self._noted_sections:
            await (await self._ledger()).note_section(*section)
            self._noted_sections.add(section)
        self.crawler.stats.inc_value(f"bbc_news/extractor/{story.extractor}")
        return story.article.item(story.id, story.url)
