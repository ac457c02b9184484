"""Knows which crawls there are, and keeps a watch on each."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader

from crawler.config import crawl_name, seed_key
from crawler.errors import FleetError
from crawler.frontier.inspector import Inspector, crawl_names, find_crawl
from crawler.frontier.link import Link
from crawler.observe.server.history import SAMPLE_SECONDS, Sample
from crawler.observe.server.watch import Reading, Watch

logger = logging.getLogger(__name__)
T = TypeVar("T")

#: Below the 10 s for which Prometheus waits.
_PATIENCE = 8
#: A worker stays a target this long after it left, for its last scrape.
_TARGET_GRACE = 60


def _spiders(settings: Settings) -> dict[str, type]:
    try:
        loader = get_spider_loader(settings)
        return {name: loader.load(name) for name in loader.list()}
    except Exception as error:
        logger.warning("Cannot load the spiders (%r). Showing only crawls that have run.", error)
        return {}


class Monitor:
    def __init__(self, link: Link, settings: Settings, named: list[str]) -> None:
        self.link = link
        self._settings = settings
        self._spiders = _spiders(settings)
        # Seeds may wait for a crawl that has never run, and must be able to wake a worker.
        self._expected = {name: name for name in (*self._spiders, *named)}
        if chosen := crawl_name(settings, ""):
            self._expected[chosen] = named[0] if named else chosen
        self._watches: dict[str, Watch] = {}
        self._targets: dict[str, float] = {}

    async def ask(self, question: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Any failure of Redis, silence included, becomes a ``FleetError``."""
        try:
            async with asyncio.timeout(_PATIENCE):
                return await self.link.persist(question)
        except TimeoutError:
            raise FleetError(f"Redis at {self.link.address} does not answer.") from None

    async def watches(self) -> dict[str, Watch]:
        names = sorted({*self._expected, *await crawl_names(self.link)})
        self._watches = dict(
            zip(names, await asyncio.gather(*map(self._watch, names)), strict=True)
        )
        return self._watches

    async def _watch(self, name: str) -> Watch:
        crawl = await find_crawl(self.link, name, "")
        recorded = await self.link.redis.hmget(crawl.home["run"], "spider", "seed_key")
        spider = recorded[0].decode() if recorded[0] else self._expected.get(name, name)
        watch = self._watches.get(name)
        if watch is None or watch.spider != spider:
            spider_class = self._spiders.get(spider)
            watch = Watch(crawl, spider, spider_class, self._settings_of(spider_class))
        if not recorded[1]:
            own = getattr(self._spiders.get(spider), "redis_key", None)
            crawl.seed_key = (own or seed_key(watch.settings, name)).replace("%(name)s", spider)
        watch.crawl = crawl
        return watch

    def _settings_of(self, spider_class: Any) -> Settings:
        settings = self._settings.copy()
        if spider_class is not None:
            spider_class.update_settings(settings)
        return settings

    async def readings(self) -> list[tuple[Watch, Reading]]:
        watches = list((await self.watches()).values())
        return list(zip(watches, await asyncio.gather(*(w.read() for w in watches)), strict=True))

    async def targets(self) -> list[str]:
        """The addresses at which workers serve metrics."""
        now = monotonic()
        for watch in (await self.watches()).values():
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
                    await self.link._revive()
            else:
                if is_away:
                    logger.info("Redis is back.")
                is_away = False
            await asyncio.sleep(SAMPLE_SECONDS)

    async def _sample(self) -> None:
        for watch in (await self.watches()).values():
            watch.history.add(Sample.of(await watch.crawl.figures(), self.link.now()))
