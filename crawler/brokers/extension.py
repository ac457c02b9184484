"""Joins a worker to its brokers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Self

from scrapy import signals
from scrapy.crawler import Crawler

from crawler.brokers.address import Address
from crawler.brokers.base import Broker, BrokerDown, build
from crawler.brokers.config import BrokerConfig
from crawler.brokers.dead_copies import DeadCopies
from crawler.brokers.feed import Feed, SpillFeed
from crawler.brokers.gauge import Gauge
from crawler.brokers.overflow import Overflow
from crawler.brokers.publisher import Publisher
from crawler.brokers.tasks import Tasks
from crawler.compat.exits import fail
from crawler.errors import ConfigError, FleetError
from crawler.frontier.jobs import NewJob
from crawler.scheduling.scheduler import worker_of
from crawler.scheduling.worker import Worker

logger = logging.getLogger(__name__)

#: The time that a message may take from the broker to a worker.
_ON_ITS_WAY = 0.25
_LONGEST_WAIT = 1


class _Emptiness(NamedTuple):
    """A look that found every queue empty, by Redis's clock."""

    began: float
    ended: float
    #: How many jobs the crawl had had by then.
    added: int


class Brokers:
    _worker: Worker
    _gauge: Gauge

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._config = BrokerConfig.read(crawler.settings)
        self._shared: dict[Any, Any] = {}
        self._brokers: list[Broker] = []
        self._seeds: list[Broker] = []
        self._overflow: Overflow | None = None
        self._diversions: list[Callable[[list[NewJob]], Awaitable[list[NewJob]]]] = []
        self._roles: dict[str, Callable[[], Any]] = {}
        self._looking: asyncio.Task[_Emptiness | None] | None = None
        self._emptiness: _Emptiness | None = None
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._engine_started, signals.engine_started)
        crawler.signals.connect(self._close, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def _spider_opened(self) -> None:
        self._worker = worker_of(self._crawler)
        try:
            if self._worker.is_open:
                self._check()
                await self._open()
        except FleetError as error:
            self._roles.clear()
            # The brokers may have work that this worker could not see.
            self._worker.crawl.elsewhere.append(_surely)
            raise fail(self._crawler, error) from None

    def _check(self) -> None:
        config, spider = self._config, self._worker.spider
        config.addresses(self._worker.crawl.name)
        if config.is_first_store and getattr(spider, "reads_store", False):
            raise ConfigError(
                f"{spider.name} reads its first store, and a broker cannot be read. Put a database "
                f"before {config.records[0].server} in FLEET_STORE, such as sqlite:///."
            )

    def _build(self, address: Address) -> Broker:
        worker = self._worker
        named = address.named(worker.crawl.name)
        self._brokers.append(build(named, worker.config.terms.lease_seconds, self._shared))
        return self._brokers[-1]

    async def _open(self) -> None:
        worker, config = self._worker, self._config
        self._gauge = Gauge(worker, config.high_water)
        if config.publish:
            await (broker := self._build(config.publish)).declare()
            tasks = Tasks(worker, broker)
            self._diversions.append(tasks.divert)
            self._add_publisher("publishing links", tasks)
            logger.info("Links that are tasks are published to %s, not fetched.", broker.address)
        if config.seeds or config.spill:
            await self._open_feeds()
        if config.publishes_dead:
            self._add_publisher("copying dead letters", DeadCopies(worker, self._seeds[0]))
        if self._diversions:
            worker.frontier.divert = self._divert

    def _add_publisher(self, name: str, publisher: Publisher) -> None:
        self._roles[name] = publisher.run
        self._worker.crawl.elsewhere.append(publisher.is_behind)

    async def _open_feeds(self) -> None:
        worker, config, gauge = self._worker, self._config, self._gauge
        reads = worker.config.role != "plan"
        self._seeds = [self._build(address) for address in config.seeds]
        for broker in self._seeds:
            await broker.declare()
        if config.overflow:
            self._overflow = overflow = Overflow(worker, gauge, self._build(config.overflow))
            if config.spill or await overflow.broker.exists():
                await overflow.broker.declare()
                await overflow.put_in_use()
            if config.spill:
                self._diversions.append(overflow.divert)
            if reads:
                self._roles["reading spilled jobs"] = SpillFeed(worker, gauge, overflow).run
        for broker in self._seeds if reads else ():
            gauge.readers.append(broker)
            self._roles[f"reading {broker.address}"] = Feed(
                worker, gauge, broker, self._overflow
            ).run
            logger.info("Taking seeds from %s.", broker.address)
        await gauge.read()
        await gauge.survey()
        self._roles["gauge"] = gauge.keep_reading
        worker.crawl.elsewhere.append(self._has_work)

    def _engine_started(self) -> None:
        for name, role in self._roles.items():
            self._worker.spawn(name, role())

    async def _divert(self, jobs: list[NewJob]) -> list[NewJob]:
        for divert in self._diversions:
            jobs = await divert(jobs)
        return jobs

    async def _has_work(self) -> bool:
        """False once there was an instant when no queue, and no reader of one, had a message."""
        added = (await self._worker.crawl.figures()).level["added"]
        if self._looking is None:
            self._looking = asyncio.create_task(self._look(added))
        # The worker's heartbeat waits for this, so a slow look is left to go on by itself.
        patience = min(_LONGEST_WAIT, self._worker.config.terms.lease_seconds / 4)
        if (await asyncio.wait([self._looking], timeout=patience))[0]:
            looked, self._looking = self._looking, None
            seen = looked.result()
            self._emptiness = seen and (self._emptiness or seen)
        survey, empty = await self._gauge.survey(), self._emptiness
        if empty is None or empty.added != added or survey.busy_at >= empty.began:
            self._emptiness = None
            return True
        return survey.heard_at < empty.ended + _ON_ITS_WAY

    async def _look(self, added: int) -> _Emptiness | None:
        began = (await self._gauge.survey()).now
        spill = [self._overflow.broker] if self._overflow and self._gauge.lanes else []
        try:
            for broker in (*self._seeds, *spill):
                if not await broker.is_empty():
                    return None
        except BrokerDown:
            return None
        return _Emptiness(began, self._worker.crawl.redis.now(), added)

    async def _close(self) -> None:
        if self._looking:
            self._looking.cancel()
        await asyncio.gather(*(broker.close() for broker in self._brokers))


async def _surely() -> bool:
    return True
