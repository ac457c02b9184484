"""Knows which crawls there are, and keeps a watch on each."""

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
from crawler.observe.server.history import SAMPLE_SECONDS, Sample
from crawler.observe.server.watch import Reading, Watch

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
    def __init__(self, redis: RedisConnection, settings: Settings, named: list[str]) -> None:
        self.redis = redis
        BrokerConfig.read(settings)  # A wrong URL is refused now.
        self._settings = settings
        self._spiders = _spiders(settings)
        # Seeds may wait for a crawl that has never run, and must be able to wake a worker.
        self._expected = {name: name for name in (*self._spiders, *named)}
        if chosen := crawl_name(settings, ""):
            self._expected[chosen] = named[0] if named else chosen
        self._named = {*named, chosen}
        self._watches: dict[str, Watch] = {}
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

    async def find(self, name: str) -> Watch | None:
        return await self._watch(name) if name in await self._names() else None

    async def _that_have_run(self) -> list[Watch]:
        return await self._each(self._watch, await crawl_names(self.redis))

    async def _each(self, read: Callable[[S], Awaitable[T]], subjects: Iterable[S]) -> list[T]:
        async def in_turn(subject: S) -> T:
            async with self._turns:
                return await read(subject)

        return await asyncio.gather(*map(in_turn, subjects))

    async def _watch(self, name: str) -> Watch:
        crawl = await find_crawl(self.redis, name, "")
        recorded = await self.redis.client.hmget(crawl.home["run"], "spider", "seed_key")
        spider = recorded[0].decode() if recorded[0] else self._expected.get(name, name)
        watch = self._watches.get(name)
        if watch is None or watch.spider != spider:
            spider_class = self._spiders.get(spider)
            watch = Watch(crawl, spider, spider_class, self._settings_of(spider_class))
            watch.is_named = name in self._named
        if not recorded[1]:
            own = getattr(self._spiders.get(spider), "redis_key", None)
            crawl.seed_key = (own or seed_key(watch.settings, name)).replace("%(name)s", spider)
        watch.crawl = crawl
        self._watches[name] = watch
        return watch

    def _settings_of(self, spider_class: Any) -> Settings:
        settings = self._settings.copy()
        if spider_class is not None:
            spider_class.update_settings(settings)
        return settings

    async def readings(self) -> list[tuple[Watch, Reading]]:
        watches = await self._each(self._watch, await self._names())
        return list(zip(watches, await self._each(Watch.read, watches), strict=True))

    async def targets(self) -> list[str]:
        """The addresses at which workers serve metrics."""
        now = monotonic()
        for watch in await self._that_have_run():
            for worker in await Inspector(watch.crawl).workers():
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
        for watch in await self._that_have_run():
            watch.history.add(Sample.of(await watch.crawl.figures(), self.redis.now()))
