"""The two extensions: one for a worker with ``FLEET_FEEDS=run``, and one for any other."""

import asyncio
import logging
import shlex
import socket
from urllib.parse import urlparse

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.extensions.feedexport import FeedExporter

from crawler.compat.exits import fail
from crawler.components import FromCrawler
from crawler.errors import ConfigError, FleetError, StoreUnavailable
from crawler.frontier.runs import Run
from crawler.pipelines.feeds.claim import Claim, claim, claim_of
from crawler.pipelines.feeds.items import items_of
from crawler.pipelines.feeds.recorder import Recorder
from crawler.pipelines.feeds.spool import WRITTEN, Spool, spool_store
from crawler.pipelines.feeds.writer import Feed, feeds_of, shown, write_feeds
from crawler.policy.verdict import Reason, Verdict
from crawler.runs.closer import Ending
from crawler.runs.report import START_ITEMS, read_runs
from crawler.scheduling.scheduler import worker_opened
from crawler.scheduling.worker import Worker
from crawler.stores.base import Store
from crawler.stores.outage import StoreOutage

logger = logging.getLogger(__name__)

_STEP = "feed"


def _command(spider: str, run: int, arguments: dict[str, object] | None) -> str:
    given = [f"-a {shlex.quote(f'{name}={value}')}" for name, value in (arguments or {}).items()]
    return " ".join([f"fleet feed {spider} {run}", *given, "-O FILE"])


def _note_elsewhere(ending: Ending, spider: str, found: Claim) -> None:
    text = (
        "Its feed was not written: the worker that ended it had another feed or store, or none. "
        f"The items are in {found.where}: {_command(spider, ending.run.id, ending.run.given)}"
    )
    ending.note(_STEP, Verdict.FAILED, text)


class FeedGuard(FromCrawler):
    """The extension that keeps a worker from taking jobs whose items a run's feed would lack."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._worker: Worker | None = None
        crawler.signals.connect(self._worker_opened, worker_opened)
        crawler.signals.connect(self._spider_opened, signals.spider_opened)

    def _worker_opened(self, worker: Worker) -> None:
        self._worker = worker
        worker.closer.steps[_STEP] = self._end_run

    async def _spider_opened(self) -> None:
        if not (worker := self._worker) or worker.membership.run.state != "running":
            return
        if await claim_of(worker.crawl, run := worker.membership.run.id):
            error = ConfigError(
                f"Run {run} of {worker.crawl.name} gathers one feed, which would lack this "
                "worker's items. Give it -s FLEET_FEEDS=run and the run's -o, -O or FEEDS, or "
                "begin another run with --fresh."
            )
            raise fail(self._crawler, error)

    async def _end_run(self, ending: Ending) -> None:
        assert self._worker is not None
        if not ending.run.given_up and (found := await claim_of(self._worker.crawl, ending.run.id)):
            _note_elsewhere(ending, self._worker.spider.name, found)


class RunFeed(FromCrawler, FeedExporter):
    """The extension that spools a worker's items, and writes the feeds when it ends a run.

    Of its base class it uses only the reading of ``FEEDS``.
    """

    _worker: Worker
    _feeds: list[Feed]

    def __init__(self, crawler: Crawler) -> None:
        self._store: Store | None = None
        self._error: FleetError | None = None
        #: The latest run that this worker has taken part in, and its spool.
        self._joined: tuple[int, Spool] | None = None
        try:
            super().__init__(crawler)
        except NotConfigured:
            self._error = ConfigError("FEEDS, -o or -O is wrong, as the log says above. Mend it.")
        crawler.signals.connect(self._worker_opened, worker_opened)

    def _worker_opened(self, worker: Worker) -> None:
        self._worker, self._feeds = worker, feeds_of(self)
        self._recorder = Recorder(self.crawler, worker, self._join)
        worker.closer.steps[_STEP] = self._end_run
        self.crawler.signals.connect(self._spider_opened, signals.spider_opened)
        self.crawler.signals.connect(self._spider_closed, signals.spider_closed)

    @property
    def _ids(self) -> list[str]:
        return sorted(feed.id for feed in self._feeds)

    async def _spider_opened(self) -> None:
        try:
            await self._open(self._worker.membership.run)
        except FleetError as error:
            raise fail(self.crawler, error) from None

    async def _open(self, run: Run) -> None:
        if self._error:
            raise self._error
        names = ", ".join(shown(feed.uri(run.id, 1)) for feed in self._feeds)
        self._store = spool_store(self.crawler.settings)
        await self._store.open()
        self._store.outage_policy = StoreOutage(self.crawler, f"{self._store.description} (feed)")
        if run.state == "running":
            await self._join(run)
        where = self._store.description
        logger.info("Items wait in %s until the run ends, and then go to %s.", where, names)

    async def _spool_for(self, run: Run) -> Spool:
        assert self._store is not None
        spider, crawl = self._worker.spider.name, self._worker.crawl.name
        if run.replay:
            # Its few items must complete its run's feed. An earlier run's items are out of date.
            first = await self._run_before(run)
            for spool, _ in reversed(await Spool.all(self._store, spider)):
                if spool.crawl == crawl and first <= spool.run <= run.id:
                    return spool
        return Spool(self._store, spider, crawl, run.id)

    async def _run_before(self, replay: Run) -> int:
        """The number of the run that a replay adds to. Other replays may lie between them."""
        reports = await self._worker.redis.persist(lambda: read_runs(self._worker.crawl))
        runs = (one["run"] for one in reports if one["run"] < replay.id and not one["replay"])
        return next(runs, replay.previous)

    async def _join(self, run: Run) -> Spool:
        if self._joined and self._joined[0] == run.id:
            return self._joined[1]
        spool = await self._spool_for(run)
        found = await claim(self._worker.crawl, run.id, spool, self._ids)
        if not await found.is_in(spool):
            raise ConfigError(
                f"Run {run.id} keeps its feed's items in {found.where}, and this worker would "
                f"put its own in {spool.store.description} on {socket.gethostname()}. Workers on "
                "several machines need a shared store: set FLEET_STORE to a MongoDB or PostgreSQL "
                "that all reach. If those items are lost, begin another run with --fresh."
            )
        await spool.register(run.given or {})
        is_local = any(urlparse(uri).scheme in {"", "file"} for uri in self.feeds)
        if found.feeds != self._ids or (is_local and found.machine != socket.gethostname()):
            logger.warning(
                "Run %d began with other feeds, or on another machine. Whichever worker ends it "
                "writes its own feeds, and its files on its own machine.",
                run.id,
            )
        if any("%(time)" in feed.template for feed in self._feeds):
            # The name has whole seconds. Waiting out the run's first leaves the next run another.
            await asyncio.sleep(1 - run.id % 1000 / 1000)
        self._joined = run.id, spool
        return spool

    async def _end_run(self, ending: Ending) -> None:
        run, worker = ending.run, self._worker
        spool, found = await self._spool_for(run), await claim_of(worker.crawl, run.id)
        if run.given_up:
            # The run that replaces it fetches its pages again.
            return None if run.replay else await spool.delete()
        is_member = run.id == worker.membership.run.id or (self._joined or [0])[0] == run.id
        if found is None and not is_member:
            return None
        if found and not (await found.is_in(spool) and (is_member or found.feeds == self._ids)):
            return _note_elsewhere(ending, worker.spider.name, found)
        await spool.register(run.given or {})
        reasons = await self._write(spool, ending)
        if run.replay and spool.run != (first := await self._run_before(run)):
            text = f"The feed has only the replayed jobs' items, since run {first} kept none."
            reasons.append(Reason(Verdict.DEGRADED, text))
        for number, reason in enumerate(reasons + await self._tidy(spool)):
            ending.note(f"{_STEP} {number}", *reason)

    async def _write(self, spool: Spool, ending: Ending) -> list[Reason]:
        await spool.put(WRITTEN, [])
        of_start = ending.report["stats"].get(START_ITEMS, 0)
        try:
            async with items_of(spool) as items:
                missing = items.count_missing(ending.sheet.tally["records"], of_start)
                reasons = await write_feeds(self._feeds, spool, items)
        except StoreUnavailable:
            raise
        except FleetError as error:
            missing, reasons = 0, [Reason(Verdict.FAILED, str(error))]
        if any(reason.verdict is Verdict.FAILED for reason in reasons):
            command = _command(spool.spider, spool.run, ending.run.given)
            text = f"Its items are kept in {spool.store.description}. Write them: {command}"
            reasons.append(Reason(Verdict.OK, text))
        else:
            await spool.put(WRITTEN, self._ids)
        if missing:
            text = (
                f"The feed lacks {missing:,} of the run's items: a part of the run was crawled "
                "without it. Give every worker the feed and FLEET_FEEDS=run, and crawl again."
            )
            reasons.append(Reason(Verdict.FAILED, text))
        return reasons

    async def _tidy(self, latest: Spool) -> list[Reason]:
        """The latest run's items stay, since a replay or a revisit may add to its feed."""
        owed = []
        for spool, arguments in await Spool.all(latest.store, latest.spider):
            if spool.crawl == latest.crawl and spool.run < latest.run:
                if await spool.get(WRITTEN):
                    await spool.delete()
                else:
                    owed.append(_command(spool.spider, spool.run, arguments))
        text = f"The feeds of {len(owed):,} earlier runs are unwritten. For the last: "
        return [Reason(Verdict.OK, text + owed[-1])] if owed else []

    async def _spider_closed(self) -> None:
        try:
            if self._joined and not self.crawler.stats.get_value("fleet/error"):
                await self._say_if_unwritten(self._joined[1], self._worker.membership.run)
        except StoreUnavailable as error:
            logger.warning("%s", error)
        finally:
            if self._store:
                await self._store.close()

    async def _say_if_unwritten(self, spool: Spool, run: Run) -> None:
        command, written = _command(spool.spider, spool.run, run.given), await spool.get(WRITTEN)
        if written and not set(self._ids) <= set(written):
            text = f"Another worker ended the run, and wrote other feeds. For this one: {command}"
            fail(self.crawler, FleetError(text))
        elif not written and run.state == "running":
            logger.log(
                logging.INFO if self._worker.config.role == "plan" else logging.WARNING,
                "The run is unfinished, so its feed is not written yet. For its items so far: %s",
                command,
            )
