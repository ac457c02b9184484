"""Joins a worker to its brokers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from scrapy import signals
from scrapy.crawler import Crawler

from crawler.brokers.address import BrokerAddress
from crawler.brokers.backlog import BacklogMonitor
from crawler.brokers.base import Broker, BrokerDown
from crawler.brokers.config import BrokerConfig
from crawler.brokers.consumers import SeedConsumer, SeedDecoder, SpillConsumer
from crawler.brokers.dead_copies import DeadLetterCopier
from crawler.brokers.factory import make_broker
from crawler.brokers.operations import purge_spill
from crawler.brokers.publisher import Publisher
from crawler.brokers.spill import Spiller
from crawler.brokers.tasks import StopLeasing, TaskPublisher
from crawler.compat.exits import fail
from crawler.components import FromCrawler
from crawler.download.extension import parts_built
from crawler.errors import ConfigError, FleetError
from crawler.frontier.jobs import NewJob
from crawler.outage import WaitOut
from crawler.proxies.logins import ProxyLogins
from crawler.scheduling.scheduler import worker_of
from crawler.scheduling.worker import Worker
from crawler.signals import crawl_flushed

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


class Brokers(FromCrawler):
    """The extension that builds a worker's consumers and publishers, and runs them."""

    _worker: Worker
    _backlog: BacklogMonitor

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._config = BrokerConfig.read(crawler.settings)
        self._shared: dict[Any, Any] = {}
        self._brokers: list[Broker] = []
        self._seeds: list[Broker] = []
        self._spiller: Spiller | None = None
        self._diversions: list[Callable[[list[NewJob]], Awaitable[list[NewJob]]]] = []
        self._roles: dict[str, Callable[[], Any]] = {}
        self._looking: asyncio.Task[_Emptiness | None] | None = None
        self._emptiness: _Emptiness | None = None
        crawler.signals.connect(self._take_logins, parts_built)
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._engine_started, signals.engine_started)
        crawler.signals.connect(self._close, signals.spider_closed)
        crawler.signals.connect(self._flushed, crawl_flushed)

    def _take_logins(self, logins: ProxyLogins) -> None:
        self._logins = logins

    async def _flushed(self, name: str) -> None:
        await purge_spill(self._crawler.settings, name)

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

    def _build(self, address: BrokerAddress) -> Broker:
        worker = self._worker
        named = address.named(worker.crawl.name)
        self._brokers.append(make_broker(named, worker.config.terms.lease_seconds, self._shared))
        return self._brokers[-1]

    async def _open(self) -> None:
        worker, config = self._worker, self._config
        if config.publish:
            await self._open_tasks(self._build(config.publish))
        if config.seeds or config.spill:
            await self._open_consumers()
        if config.publishes_dead:
            broker, names = self._seeds[0], (worker.name, worker.spider.name)
            policy = WaitOut(broker.address)
            copier = DeadLetterCopier(broker, policy, worker.crawl, worker.config.terms, *names)
            self._add_publisher("copying dead letters", copier)
        if self._diversions:
            worker.frontier.divert = self._divert

    async def _open_tasks(self, broker: Broker) -> None:
        worker = self._worker
        await broker.declare()
        tasks = TaskPublisher(
            broker,
            StopLeasing(str(broker.address), worker.jobs.stops),
            worker.crawl,
            worker.config.terms,
            worker.name,
            worker.spider.name,
            worker.enqueuer.codec,
            worker.membership,
            self._crawler.stats,
            waits=lambda: worker.config.role == "plan" and not worker.engine.is_closing,
        )
        self._diversions.append(tasks.divert)
        self._add_publisher("publishing links", tasks)
        logger.info("Links that are tasks are published to %s, not fetched.", broker.address)

    def _add_publisher(self, name: str, publisher: Publisher) -> None:
        self._roles[name] = publisher.run
        self._worker.crawl.elsewhere.append(publisher.is_behind)

    async def _open_consumers(self) -> None:
        worker, config, stats = self._worker, self._config, self._crawler.stats
        frontier, membership = worker.frontier, worker.membership
        self._backlog = backlog = BacklogMonitor(frontier, worker.name, config.high_water)
        decoder = SeedDecoder(worker.spider.name, worker.seeds, worker.enqueuer, self._logins)
        parts = decoder, frontier, membership, worker.engine, stats
        reads = worker.config.role != "plan"
        self._seeds = [self._build(address) for address in config.seeds]
        for broker in self._seeds:
            await broker.declare()
        if config.spill_queue:
            broker, lease = self._build(config.spill_queue), worker.config.terms.lease_seconds
            self._spiller = spiller = Spiller(broker, backlog, frontier, membership, stats, lease)
            if config.spill or await broker.exists():
                await broker.declare()
                await spiller.put_in_use()
            if config.spill:
                self._diversions.append(spiller.divert)
            if reads:
                returner = SpillConsumer(broker, backlog, spiller, *parts)
                self._roles["reading spilled jobs"] = returner.run
        for broker in self._seeds if reads else ():
            backlog.readers.append(broker)
            consumer = SeedConsumer(broker, backlog, self._spiller, *parts)
            self._roles[f"reading {broker.address}"] = consumer.run
            logger.info("Taking seeds from %s.", broker.address)
        await backlog.read()
        await backlog.reader_activity()
        concurrency = self._crawler.settings.getint("CONCURRENT_REQUESTS") or 1000
        self._roles["backlog"] = lambda: backlog.keep_reading(worker.jobs, concurrency)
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
        timeout = min(_LONGEST_WAIT, self._worker.config.terms.lease_seconds / 4)
        if (await asyncio.wait([self._looking], timeout=timeout))[0]:
            looked, self._looking = self._looking, None
            seen = looked.result()
            self._emptiness = seen and (self._emptiness or seen)
        activity, empty = await self._backlog.reader_activity(), self._emptiness
        if empty is None or empty.added != added or activity.busy_at >= empty.began:
            self._emptiness = None
            return True
        return activity.heard_at < empty.ended + _ON_ITS_WAY

    async def _look(self, added: int) -> _Emptiness | None:
        began = (await self._backlog.reader_activity()).now
        spill = [self._spiller.broker] if self._spiller and self._backlog.lanes else []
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
