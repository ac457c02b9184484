"""Knows which crawls there are, and keeps a reader for each."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader

from crawler.brokers.config import BrokerConfig
from crawler.config.fleet import crawl_name, seed_key
from crawler.errors import FleetError
from crawler.frontier.connection import RedisConnection
from crawler.frontier.inspector import Inspector, crawl_names, find_crawl
from crawler.observe.server.crawl_reader import CrawlReader, Snapshot
from crawler.observe.server.history import SAMPLE_SECONDS, Sample

logger = logging.getLogger(__name__)
S = TypeVar("S")
T = TypeVar("T")

#: Below the 10 s for which Prometheus waits.
_PATIENCE = 8
#: A worker stays a target this long after it left, for its last scrape.
_TARGET_GRACE = 60
#: Each crawl that is being read takes several connections, and a project may have hundreds.
_AT_ONCE = 4


def _spiders(settings: Settings) -> dict[str, type]:
    try:
        loader = get_spider_loader(settings)
        return {name: loader.load(name) for name in loader.list()}
    except Exception as error:
        logger.warning("Cannot load the spiders (%r). Showing only crawls that have run.", error)
        return {}


class Monitor:
    """The crawls that ``fleet serve`` shows, each with its reader."""

    def __init__(self, redis: RedisConnection, settings: Settings, named: list[str]) -> None:
        self.redis = redis
        BrokerConfig.read(settings)  # A wrong URL is refused now.
        self._settings = settings
        self.spiders = _spiders(settings)
        # Seeds may wait for a crawl that has never run, and must be able to wake a worker.
        self._expected = {name: name for name in (*self.spiders, *named)}
        if chosen := crawl_name(settings, ""):
            self._expected[chosen] = named[0] if named else chosen
        self._named = {*named, chosen}
        self._readers: dict[str, CrawlReader] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._targets: dict[str, float] = {}

    async def ask(self, question: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Any failure of Redis, silence included, becomes a ``FleetError``."""
        try:
            async with asyncio.timeout(_PATIENCE):
                return await self.redis.persist(question)
        except TimeoutError:
            raise FleetError(f"Redis at {self.redis.address} does not answer.") from None

    async def _names(self) -> list[str]:
        return sorted({*self._expected, *await crawl_names(self.redis)})

    async def find(self, name: str) -> CrawlReader | None:
        return await self._reader(name) if name in await self._names() else None

    async def _that_have_run(self) -> list[CrawlReader]:
        return await self._each(self._reader, await crawl_names(self.redis))

    async def _each(self, read: Callable[[S], Awaitable[T]], subjects: Iterable[S]) -> list[T]:
        async def in_turn(subject: S) -> T:
            async with self._turns:
                return await read(subject)

        return await asyncio.gather(*map(in_turn, subjects))

    async def _reader(self, name: str) -> CrawlReader:
        crawl = await find_crawl(self.redis, name, "")
        recorded = await self.redis.client.hmget(crawl.home["run"], "spider", "seed_key")
        spider = recorded[0].decode() if recorded[0] else self._expected.get(name, name)
        reader = self._readers.get(name)
        if reader is None or reader.spider != spider:
            spider_class = self.spiders.get(spider)
            reader = CrawlReader(crawl, spider, spider_class, self._settings_of(spider_class))
            reader.is_named = name in self._named
        if not recorded[1]:
            own = getattr(self.spiders.get(spider), "redis_key", None)
            crawl.seed_key = (own or seed_key(reader.settings, name)).replace("%(name)s", spider)
        reader.crawl = crawl
        self._readers[name] = reader
        return reader

    def _settings_of(self, spider_class: Any) -> Settings:
        settings = self._settings.copy()
        if spider_class is not None:
            spider_class.update_settings(settings)
        return settings

    async def snapshots(self) -> list[tuple[CrawlReader, Snapshot]]:
        readers = await self._each(self._reader, await self._names())
        return list(zip(readers, await self._each(CrawlReader.read, readers), strict=True))

    async def targets(self) -> list[str]:
        """The addresses at which workers serve metrics."""
        now = monotonic()
        for reader in await self._that_have_run():
            for worker in await Inspector(reader.crawl).workers():
                if address := worker.get("metrics"):
                    self._targets[address] = now + _TARGET_GRACE
        self._targets = {address: end for address, end in self._targets.items() if end > now}
        return sorted(self._targets)

    async def keep_history(self) -> None:
        """Runs until cancelled. It also says when Redis goes and comes back."""
        is_away = False
        while True:
            try:
                await self.ask(self._sample)
            except FleetError as error:
                if not is_away:
                    logger.warning("%s", error)
                is_away = True
                with suppress(FleetError):
                    await self.redis.revive()
            else:
                if is_away:
                    logger.info("Redis is back.")
                is_away = False
            await asyncio.sleep(SAMPLE_SECONDS)

    async def _sample(self) -> None:
        for reader in await self._that_have_run():
            reader.history.add(Sample.of(await reader.crawl.figures(), self.redis.now()))
