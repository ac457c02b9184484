"""Tells the stores which run is under way, and which pages it has visited.

A visit goes to Redis with its job's acknowledgement, so no kill can part the two, and costs no
commit. From there, any worker moves the visits to the stores in batches.
"""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import replace
from io import BytesIO
from typing import NamedTuple

import msgpack
from scrapy.crawler import Crawler

from crawler.errors import StoreUnavailable
from crawler.frontier import dead, visit_log
from crawler.frontier.crawl import Crawl
from crawler.frontier.history import Report
from crawler.frontier.inspector import Inspector, crawl_names
from crawler.frontier.leases import LeaseOutcome, Settlement
from crawler.frontier.origins import origin_of
from crawler.frontier.runs import Run
from crawler.policy.verdict import Verdict
from crawler.scheduling.codec import CodecError
from crawler.scheduling.job import Job, current_source
from crawler.scheduling.visits import Visit
from crawler.scheduling.worker import Worker
from crawler.stores import inherited, runs
from crawler.stores.base import Store
from crawler.stores.capture import captured_at
from crawler.stores.gone import note_answers
from crawler.stores.history import Place, Sighting, StoredRun
from crawler.stores.record import Identity
from crawler.stores.shared import CrawlerStores
from crawler.stores.visits import Page, merged, pack_links, record_link, url_hash

_MOVE_SECONDS = 2
_ENDINGS = {LeaseOutcome.DONE, LeaseOutcome.SKIP, LeaseOutcome.DEAD}
#: Dead letters that no worker settled, or none could read.
_UNVISITED = ("lease_expired", "hung", "bad_request")
_SHARED_START = (
    "Release 0.1 began this run while another crawl of the spider was under way. The records that "
    "it stored are in the store, but not in this run's counts, its diff or `export --run`."
)

# What a visit showed, as bits of its ``marks``. They are stored in Redis: never renumber.
# Plain integers, since a flag's operators are slow.
_RECORDS_UNSURE, _LINKS_UNSURE, _READ, _NOT_FOUND, _UNCHANGED, _KEPT = 1, 2, 4, 8, 16, 32
#: It failed, and is its parent's next page.
_CUTS_LISTING = 64
_UNSURE = _RECORDS_UNSURE | _LINKS_UNSURE


class LoggedVisit(NamedTuple):
    """A visit as it waits in Redis, where it is a msgpack array."""

    run: int
    series: str
    page: bytes
    parent: bytes
    target: bytes
    marks: int
    answered_at: str = ""
    #: Only of a 304 or a 404, whose records are looked up by it.
    url: str = ""
    url_hash: int = 0
    links: str = ""

    def pages(self) -> Iterable[Page]:
        run, marks, parent = self.run, self.marks, self.parent.hex()
        yield Page(
            self.page.hex(),
            parent,
            self.target.hex(),
            read_at=self.answered_at if marks & _READ else "",
            answered_at=self.answered_at,
            visited=run,
            records_unsure=run if marks & _RECORDS_UNSURE else 0,
            links_unsure=run if marks & _LINKS_UNSURE else 0,
            not_found=run if marks & _NOT_FOUND else 0,
            unchanged=run if marks & _UNCHANGED else 0,
            kept=run if marks & _KEPT else 0,
            url_hash=self.url_hash,
            links=self.links,
        )
        if marks & _CUTS_LISTING:
            yield Page(parent, next_failed=run)


class RunTracker:
    """The link between a worker's run and its stores, of which at least one is a database."""

    def __init__(self, crawler: Crawler, worker: Worker, stores: CrawlerStores) -> None:
        self._worker = worker
        self._stores = stores
        self._databases = [store for store in stores.stores if isinstance(store, Store)]
        self._spider = worker.spider.name
        own_crawl = self._databases[0].crawl
        self._crawl_name = "" if own_crawl == self._spider else own_crawl
        self._depth_limit = crawler.settings.getint("DEPTH_LIMIT")
        self._series = Run(), runs.series_of(self._crawl_name, {})
        self._begun: dict[tuple[int, str], StoredRun] = {}
        self._lock = asyncio.Lock()
        self._waiting = 0
        worker.jobs.describe_visit = self._describe
        worker.closer.count_records = self.end_run
        worker.closer.announcers["stores"] = self._note_verdict

    @property
    def _is_incremental(self) -> bool:
        """Whether the spider may pass over what it already has, so that absence proves nothing."""
        spider = self._worker.spider
        reads_store = self._stores.is_read or getattr(spider, "reads_store", False)
        return bool(getattr(spider, "incremental", reads_store))

    def _series_of(self, run: Run) -> str:
        if run is not self._series[0]:
            self._series = run, runs.series_of(self._crawl_name, run.given or {})
        return self._series[1]

    async def stored_run(self, run: Run) -> StoredRun:
        """``run`` as the first store knows it. The first call makes it known to them all."""
        name = run.id, self._series_of(run)
        # Nobody passes those who still wait, or records would be written out of order.
        if self._waiting or name not in self._begun:
            self._waiting += 1
            try:
                async with self._lock:
                    if name not in self._begun:
                        self._begun = {name: (await self._begin(run))[0]}
            finally:
                self._waiting -= 1
        return self._begun[name]

    async def _begin(self, run: Run) -> list[StoredRun]:
        about = self._spider, run.id, self._crawl_name, run.given, run.resolved, run.replay
        for store in self._databases:
            await self._inherit(store, run)
        return [await runs.begin_run(store, *about) for store in self._databases]

    async def _inherit(self, store: Store, run: Run) -> None:
        """A run that has records, and that the store does not know, was begun by release 0.1."""
        worker, series = self._worker, self._series_of(run)
        if await runs.get_run(store, self._spider, run.id, series):
            return
        tally = await worker.redis.persist(lambda: worker.crawl.tally_of(run.id))
        if not tally["records"] or any(
            known.series == series for known in await runs.list_runs(store, self._spider)
        ):
            return
        is_alone = await worker.redis.persist(lambda: self._has_run_alone(run))
        async with aclosing(inherited.uncredited(store, self._spider, run.id)) as stream:
            async for records in stream:
                if not is_alone:
                    worker.membership.note("inherited", Verdict.DEGRADED, _SHARED_START)
                    return
                await inherited.credit(store, self._spider, StoredRun(run.id, series), records)

    async def _has_run_alone(self, run: Run) -> bool:
        """Whether no other crawl of the spider can have stored records since ``run`` began."""
        redis = self._worker.redis
        for name in set(await crawl_names(redis)) - {self._worker.crawl.name}:
            other = await Inspector(Crawl(redis, name)).run()
            if other.spider == self._spider and (other.state == "running" or other.ended >= run.id):
                return False
        return True

    async def sighting(self, identity: Identity) -> Sighting:
        """What the record that the current task writes adds to its history."""
        source, place = current_source.get(), None
        if source and (visit := source.visit):
            place = Place(visit.page.hex(), visit.parent.hex(), visit.records, visit.position)
            visit.records += 1
            visit.urls.append(record_link(identity))
        return Sighting(await self.stored_run(self._worker.membership.run), place)

    def _describe(self, job: Job, outcome: LeaseOutcome, details: Settlement) -> bytes | None:
        visit = job.visit
        if visit is None or not (visit.target or outcome in _ENDINGS):
            return None
        marks = self._marks(job, visit, outcome, details)
        response, run = visit.response, self._worker.membership.run
        logged = (
            *(run.id, self._series_of(run), visit.page, visit.parent, visit.target, marks),
            captured_at(response) if response else "",
            response.url if response and marks & (_NOT_FOUND | _UNCHANGED) else "",
            url_hash(job.request.url),
            pack_links(visit.urls) if marks & _READ and not self._is_incremental else "",
        )
        packed: bytes = msgpack.packb(logged)
        return packed

    def _marks(self, job: Job, visit: Visit, outcome: LeaseOutcome, details: Settlement) -> int:
        if visit.target:
            return _UNSURE if outcome is LeaseOutcome.DEAD else 0
        marks = _KEPT if "revisit" in details else 0
        if details.get("tally") == "unchanged":
            return marks | _UNCHANGED | _UNSURE
        status = visit.response.status if visit.response else 0
        if status in {404, 410} and visit.failure in {"", "not_found"}:
            return marks | _NOT_FOUND | (_LINKS_UNSURE if self._is_incremental else 0)
        has_failed = visit.failure or job.problem or job.skip or outcome is LeaseOutcome.DEAD
        if has_failed or not job.reached_callback or not 200 <= status < 300:
            return marks | _UNSURE | (_CUTS_LISTING if visit.is_next_page else 0)
        if self._is_incremental:
            return marks | _READ | _UNSURE
        # An item that was quarantined or dropped is on the page, but not in the store.
        if job.dropped:
            marks |= _RECORDS_UNSURE
        if visit.has_tasks or 0 < self._depth_limit <= job.request.meta.get("depth", 0):
            marks |= _LINKS_UNSURE
        return marks | _READ

    async def keep_moving_visits(self) -> None:
        with suppress(StoreUnavailable):
            while True:
                await asyncio.sleep(_MOVE_SECONDS)
                await self._move_visits(turn_ms=_MOVE_SECONDS * 900)

    async def _move_visits(self, turn_ms: int = 0) -> None:
        for shard in self._worker.crawl.shards:
            async for packed in visit_log.drain(self._worker.redis, shard, turn_ms):
                rows = msgpack.Unpacker(BytesIO(packed))
                await self._store([LoggedVisit(*row[: len(LoggedVisit._fields)]) for row in rows])

    async def _store(self, visits: list[LoggedVisit]) -> None:
        by_run: dict[tuple[int, str], list[LoggedVisit]] = {}
        for visit in visits:
            by_run.setdefault((visit.run, visit.series), []).append(visit)
        for (run_id, series), own in by_run.items():
            if run_id == (current := self._worker.membership.run).id:
                await self.stored_run(current)
            pages = merged(page for visit in own for page in visit.pages())
            urls = {visit.page.hex(): visit.url for visit in own if visit.url}
            for store in self._databases:
                await store.put_pages(self._spider, series, pages)
                if urls and (run := await runs.get_run(store, self._spider, run_id, series)):
                    await note_answers(store, self._spider, run, urls)

    async def _note_unvisited(self, run: Run) -> bool:
        """The page that led to such a job was read, so its absence would pass for evidence.

        The same holds for the page at which a redirected job began. Returns whether any job died.
        """
        enqueuer, visits, has_letters = self._worker.enqueuer, [], False
        letters = dead.Selection(died_after=run.id / 1000)
        async for letter in dead.read(self._worker.crawl, letters):
            job, has_letters = origin_of(letter.job), True
            if job is letter.job and letter.label not in _UNVISITED:
                continue
            try:
                request, payload = enqueuer.codec.decode(job.payload)
                visit = Visit.begin(job.id, request, payload, enqueuer.dupefilter)
                page, parent = visit.page, visit.parent
                marks = _UNSURE | (_CUTS_LISTING if visit.is_next_page else 0)
            except CodecError:
                page, parent, marks = job.id, b"", _UNSURE
            visits.append(LoggedVisit(run.id, self._series_of(run), page, parent, b"", marks))
        await self._store(visits)
        return has_letters

    async def end_run(self, run: Run, complete: bool) -> dict[str, int]:
        """Mark what is gone, and return the run's records: new, changed, unchanged and gone.

        ``complete`` says that the run ended because no job was left, with nothing cut from it.
        It is safe to repeat, on any worker, and raises ``StoreUnavailable`` if it must be.
        """
        stored = await self._begin(run)
        await self._move_visits()
        # A seen set that outlives its run, or that can err, drops links without a trace.
        is_exact = run.generation == run.id and not self._worker.config.terms.bloom
        complete = complete and is_exact and not self._is_incremental
        # Another machine's file has a part of what the run saw.
        complete = complete and not any(store.is_split for store in self._databases)
        has_letters = False
        if complete and stored[0].previous:
            has_letters = await self._worker.redis.persist(lambda: self._note_unvisited(run))
        counts = []
        for store, known in zip(self._databases, stored, strict=True):
            own = replace(known, has_failed=True) if run.given_up else known
            counts.append(await runs.end_run(store, self._spider, own, complete, has_letters))
        return counts[0]

    async def _note_verdict(self, report: Report) -> None:
        """A failed run is no run to compare the next one with."""
        series = runs.series_of(self._crawl_name, report["given_arguments"])
        has_failed = report["verdict"] == Verdict.FAILED
        for store in self._databases:
            run = await runs.get_run(store, self._spider, report["run"], series)
            # A replay or a revisit may reopen a run and mend it. One that was given up is stopped.
            if run and run.has_failed != has_failed and report["verdict"] != Verdict.STOPPED:
                await runs.put_run(store, self._spider, replace(run, has_failed=has_failed))
