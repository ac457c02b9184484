"""Runs a spider's callbacks and the pipelines over its evidence, oldest first."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from typing import Any

from scrapy import Request, Spider
from scrapy.exceptions import DropItem, IgnoreRequest
from scrapy.http import Response

from crawler.compat.engine import Scraper
from crawler.errors import ConfigError, FleetError
from crawler.evidence.redact import MARK
from crawler.evidence.repairs import Event, ReparseStores
from crawler.evidence.responses import to_response
from crawler.evidence.storage import warc_storage
from crawler.evidence.warc import ArchivedResponse, DamagedWarc, read_warc
from crawler.outcomes import DuplicateItem, InvalidItem
from crawler.pipelines.persist import Persist
from crawler.runs.arguments import AppliedArguments
from crawler.scheduling.origin import item_response

logger = logging.getLogger(__name__)
_AT_ONCE = 32
COUNTS = (
    *("responses", "new", "changed", "unchanged", "outdated", "invalid", "empty", "failed"),
    *("damaged", "recovered", "quarantined"),
)


class Reparse:
    """One pass over a spider's evidence. ``arguments`` win over those that it recorded."""

    def __init__(
        self,
        spider: Spider,
        arguments: dict[str, str],
        dry_run: bool,
        report: Callable[[Event], None],
    ) -> None:
        self._crawler = crawler = spider.crawler
        self._spider = spider
        self._arguments = arguments
        self._applied = AppliedArguments(spider, arguments)
        self._dry_run = dry_run
        self._report = report
        self._stores = ReparseStores(crawler, dry_run, report)
        self._counts = self._stores.counts
        self.storage = warc_storage(crawler.settings, self._spider.name)
        # The quarantine's URLs and ids, by the time of the response that each came from.
        self._quarantine: dict[str, list[tuple[str | None, str]]] = defaultdict(list)
        self._recovered: list[str] = []

    async def run(self) -> dict[str, int]:
        pipelines = Scraper(self._crawler).pipelines
        if not any(isinstance(pipeline, Persist) for pipeline in pipelines):
            raise ConfigError(
                'reparse writes through the fleet\'s pipelines. Set ADDONS = {"crawler.Fleet": 0} '
                "and FLEET_STORE, as for the crawl."
            )
        async for entries in self._stores.reader().quarantined(self._spider.name):
            self._counts["quarantined"] += len(entries)
            for entry in entries:
                self._quarantine[entry.captured_at].append((entry.source_url, entry.id))
        batch: list[ArchivedResponse] = []
        async for archived in self._responses():
            if len(batch) == _AT_ONCE or (batch and _arguments(batch[0]) != _arguments(archived)):
                await self._parse_all(batch)
                batch = []
            batch.append(archived)
        if batch:
            await self._parse_all(batch)
        counts = self._counts - Counter(quarantined=self._counts["recovered"])
        return {name: counts[name] for name in COUNTS}

    async def _responses(self) -> AsyncIterator[ArchivedResponse]:
        try:
            for name in await asyncio.to_thread(self.storage.names):
                file = f"{self.storage.location}/{name}"
                try:
                    for archived in read_warc(
                        await asyncio.to_thread(self.storage.read, name), file
                    ):
                        # An error or a challenge was kept from the callback then, and is now.
                        if archived.context["reached_callback"]:
                            yield archived
                except (DamagedWarc, FileNotFoundError) as error:
                    self._note("damaged", file, str(error))
        except OSError as error:
            raise FleetError(
                f"Cannot read the evidence in {self.storage.location} ({error}). "
                "Check FLEET_EVIDENCE_STORE."
            ) from None

    async def _parse_all(self, batch: list[ArchivedResponse]) -> None:
        self._applied.apply(_arguments(batch[0]) | self._arguments)
        await asyncio.gather(*map(self._parse, batch))
        if self._recovered and not self._dry_run:
            await self._stores.reader().release(self._spider.name, self._recovered)
        self._counts["recovered"] += len(self._recovered)
        self._recovered = []

    async def _parse(self, archived: ArchivedResponse) -> None:
        self._counts["responses"] += 1
        entries = [
            (url, id_)
            for url, id_ in self._quarantine.get(archived.captured_at, ())
            if url == archived.url or MARK in archived.url
        ]
        # The quarantine has the URL with its secrets, as the record should.
        url = (entries and entries[0][0]) or archived.url
        try:
            response = to_response(archived, self._spider, url)
            item_response.set(response)
            ends = await asyncio.gather(*map(self._store, await self._items(response)))
        except FleetError:
            raise
        except Exception as error:
            logger.debug("Cannot reparse %s", archived.url, exc_info=True)
            self._note("failed", archived.url, f"{type(error).__name__}: {error}")
            return
        refusals = [end for end in ends if isinstance(end, InvalidItem)]
        for refusal in refusals:
            self._note("invalid", archived.url, str(refusal))
        if not refusals and None in ends:
            self._recovered += [id_ for _, id_ in entries]
        elif not refusals:
            self._counts["empty"] += 1

    async def _items(self, response: Response) -> list[Any]:
        try:
            output = await Scraper(self._crawler).output(response)
        except IgnoreRequest:
            return []
        return [each for each in output if each is not None and not isinstance(each, Request)]

    async def _store(self, item: Any) -> DropItem | None:
        """None once the store has the item."""
        try:
            await Scraper(self._crawler).process_item(item)
        except DropItem as drop:
            return None if isinstance(drop, DuplicateItem) else drop
        return None

    def _note(self, outcome: str, url: str, detail: str) -> None:
        self._counts[outcome] += 1
        self._report({"outcome": outcome, "url": url, "detail": detail})


def _arguments(archived: ArchivedResponse) -> dict[str, Any]:
    return dict(archived.context["arguments"])
