"""The stores of one crawler, opened once and shared by its spider and its pipelines."""

import asyncio
import logging
from collections.abc import Sequence

from scrapy import signals
from scrapy.crawler import Crawler

from crawler.batching import GroupCommit
from crawler.config.table import FleetSettings
from crawler.outage import OutagePolicy
from crawler.stores.base import Sink, Store
from crawler.stores.merge import MergeRule
from crawler.stores.outage import StoreOutage
from crawler.stores.record import Quarantined, Record, Rejected, WriteResult
from crawler.stores.urls import build_stores, readable

logger = logging.getLogger(__name__)
_ATTRIBUTE = "_fleet_stores"


class CrawlerStores:
    """A crawler's stores. All are written to; the first database is read and has the quarantine."""

    def __init__(self, crawler: Crawler, stores: list[Sink], rule: MergeRule) -> None:
        self.stores = sorted(stores, key=lambda store: not isinstance(store, Store))
        self.description = ", ".join(store.description for store in stores)
        self.records = GroupCommit(self._write)
        self.quarantine = GroupCommit(self._quarantine)
        #: Whether the spider has asked for the store, as one does that skips what it has.
        self.is_read = False
        self._crawler = crawler
        self._rule = rule
        self._spider = crawler.spider.name if crawler.spider else crawler.spidercls.name
        self._opening: asyncio.Task[None] | None = None
        crawler.signals.connect(self._spider_closed, signals.spider_closed)
        crawler.signals.connect(self.close, signals.engine_stopped)
        setattr(crawler, _ATTRIBUTE, self)

    @classmethod
    def of(cls, crawler: Crawler) -> "CrawlerStores":
        existing: CrawlerStores | None = getattr(crawler, _ATTRIBUTE, None)
        if existing:
            return existing
        rule = MergeRule(FleetSettings(crawler.settings).FLEET_JOB_ID_TTL)
        return cls(crawler, build_stores(crawler.settings), rule)

    def reader(self) -> Store:
        return readable(self.stores)

    async def open(self) -> None:
        """Raises ``FleetError`` for a store that is unusable now. Later outages are waited out."""
        if self._opening is None:
            self._opening = asyncio.create_task(self._open())
        await asyncio.shield(self._opening)

    async def _open(self) -> None:
        self._crawler.stats.set_value("fleet/store", self.description)
        for store in self.stores:
            await store.open()
            store.outage_policy = self._outage_policy_for(store)

    def _outage_policy_for(self, store: Sink) -> OutagePolicy:
        return StoreOutage(self._crawler, store.description)

    async def close(self) -> None:
        for store in self.stores:
            await store.close()

    async def _spider_closed(self) -> None:
        # Normally the stores outlast this signal, whose other receivers may still use them.
        if self._crawler.engine.start_time is None:
            await self.close()

    async def _write(self, records: list[Record]) -> Sequence[WriteResult | Rejected]:
        if len(self.stores) == 1:
            return await self.stores[0].write(self._spider, records, self._rule)
        answers = await asyncio.gather(
            *(store.write(self._spider, records, self._rule) for store in self.stores),
            return_exceptions=True,
        )
        results: list[WriteResult | Rejected] = []
        for store, answer in zip(self.stores, answers, strict=True):
            if isinstance(answer, BaseException):
                raise answer
            results = results or list(answer)
            for index, result in enumerate(answer):
                if isinstance(result, Rejected):
                    results[index] = Rejected(f"{store.description}: {result.reason}")
        return results

    async def _quarantine(self, entries: list[Quarantined]) -> Sequence[None]:
        await self.stores[0].quarantine(self._spider, list({e.id: e for e in entries}.values()))
        for entry in entries:
            logger.warning("Quarantined an item from %s: %s", entry.source_url, entry.reason)
        return [None] * len(entries)


async def store_of(crawler: Crawler) -> Store:
    """The crawler's open store, whether or not the pipelines are on. Do not close it.

    Its methods wait out an outage, and raise ``StoreUnavailable`` once the worker is stopping.
    """
    stores = CrawlerStores.of(crawler)
    stores.is_read = True
    await stores.open()
    return stores.reader()
