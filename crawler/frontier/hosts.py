"""Reads what a crawl's hosts have waiting, and what holds each of them up."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Any

import msgpack

from crawler.frontier.breakers import FailingSection, failing_sections, failure_of
from crawler.frontier.crawl import Crawl
from crawler.frontier.inspector import HOSTS_SAMPLED, Inspector
from crawler.frontier.jobs import Attempt, Field, StoredJob
from crawler.frontier.keys import ALL_HOSTS, Keys

#: A survey reads this many delayed jobs from each end of their index.
_DELAYED_SAMPLED = 1000
_LANES_READ, _PAGE = 20, 1000
#: The reasons that are a healthy host's usual pace.
_PACING = {"", "its limits", "Crawl-delay"}

#: A host's state, as ``lua/parts/permits.lua`` keeps it.
_State = dict[bytes, Any]


@dataclass
class HostReport:
    """One host's jobs, and what holds them up."""

    host: str
    queued: int = 0
    delayed: int = 0
    leased: int = 0
    #: When its oldest waiting job was queued, or 0.
    oldest: float = 0
    #: Why it is paused, if it is.
    paused: str | None = None
    #: What else holds it up, or nothing. Then the last failure behind that, such as ``HTTP 503``.
    hold: str = ""
    failure: str = ""
    sections: tuple[FailingSection, ...] = ()
    #: Seconds until its next job can start, and at least until its last can.
    due_in: float = 0
    clear_in: float = 0

    @property
    def jobs(self) -> int:
        return self.queued + self.delayed + self.leased

    @property
    def reason(self) -> str:
        return self.hold if self.paused is None else f"paused: {self.paused}"

    @property
    def in_trouble(self) -> bool:
        return self.reason not in _PACING


@dataclass
class _OutOfQueue:
    """A host's jobs that are in none of its queues."""

    leased: int = 0
    delayed: int = 0
    #: When the first and the last of the delayed ones are due.
    first_due: float = float("inf")
    last_due: float = 0
    oldest: float = float("inf")
    #: One of them.
    job: StoredJob | None = None

    def add_delayed(self, job: StoredJob, due: float) -> None:
        self.delayed, self.job, self.oldest = self.delayed + 1, job, min(self.oldest, job.queued_at)
        self.first_due, self.last_due = min(self.first_due, due), max(self.last_due, due)


def _worst_first(reports: Iterable[HostReport]) -> list[HostReport]:
    return sorted(reports, key=lambda r: (not r.in_trouble, -r.due_in * r.jobs, -r.jobs, r.host))


class Hosts:
    """The reports on one crawl's hosts. It never writes."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._redis = crawl.redis.client
        self._inspector = Inspector(crawl)

    async def survey(self) -> list[HostReport]:
        """The paused hosts and a sample of those that have jobs, with those in trouble first."""
        reports, paused = [], await self._inspector.paused()
        sample = max(HOSTS_SAMPLED // len(self._crawl.shards), 10)
        for shard in self._crawl.shards:
            outside, pools = await self._out_of_queue(shard), await self._inspector.pools(shard)
            names = set(sorted(outside, key=lambda name: -outside[name].delayed)[:sample])
            own = [name for name in paused if self._crawl.shard_of(name) == shard]
            names.update([name for name in own if name != ALL_HOSTS][:sample])
            for index in (*map(shard.ready, pools), *shard.holds()):
                names.update(name.decode() for name, _ in await self._ends(index, sample))
            reports += await self._reports(shard, list(names), outside, paused)
        return _worst_first(one for one in reports if one.jobs or one.paused is not None)

    async def named(self, names: Iterable[str]) -> list[HostReport]:
        """A report on each, whether or not it has jobs."""
        reports, paused = [], await self._inspector.paused()
        for shard, own in self._crawl.by_shard(set(names), str).items():
            reports += await self._reports(shard, own, await self._out_of_queue(shard), paused)
        return _worst_first(reports)

    async def matching(self, text: str, most: int) -> list[HostReport]:
        """The hosts that have jobs or are paused, with ``text`` in their names. No sample."""
        reports, paused = [], await self._inspector.paused()
        for shard in self._crawl.shards:
            outside = await self._out_of_queue(shard, only=text)
            names = {*outside, *paused, text} - {ALL_HOSTS}
            for pool in await self._inspector.pools(shard):
                index = self._redis.zscan_iter(shard.ready(pool), count=_PAGE)
                names.update([name.decode() async for name, _ in index if text.encode() in name])
            own = [name for name in names if text in name and self._crawl.shard_of(name) == shard]
            reports += await self._reports(shard, sorted(own, key=len)[:most], outside, paused)
        found = _worst_first(one for one in reports if one.jobs or one.paused is not None)
        return sorted(found, key=lambda report: report.host != text)[:most]

    async def _ends(self, index: str, count: int) -> list[tuple[bytes, float]]:
        ends = await self._redis.zrange(index, 0, count - 1, withscores=True)
        if len(ends) == count:
            ends += await self._redis.zrange(index, -count, -1, withscores=True)
        return list(dict(ends).items())

    async def _delayed(self, shard: Keys, whole: bool) -> AsyncIterator[tuple[bytes, float]]:
        if whole:
            async for pair in self._redis.zscan_iter(shard["delayed"], count=_PAGE):
                yield pair
        else:
            for pair in await self._ends(shard["delayed"], _DELAYED_SAMPLED):
                yield pair

    async def _out_of_queue(self, shard: Keys, only: str = "") -> dict[str, _OutOfQueue]:
        """From a sample of the delayed jobs, or from all whose host has ``only`` in its name."""
        found: defaultdict[str, _OutOfQueue] = defaultdict(_OutOfQueue)
        for owner in await self._redis.zrange(shard["owners"], 0, -1):
            for packed in await self._redis.hvals(shard.leases(owner.decode())):
                found[StoredJob.unpack(packed).host].leased += 1
        async for packed, due in self._delayed(shard, whole=bool(only)):
            if only in (job := StoredJob.unpack(packed)).host:
                found[job.host].add_delayed(job, due / 1000)
        return dict(found)

    async def _reports(
        self,
        shard: Keys,
        names: list[str],
        outside: dict[str, _OutOfQueue],
        paused: dict[str, str],
    ) -> list[HostReport]:
        pools = await self._inspector.pools(shard)
        pipeline = self._redis.pipeline(transaction=False)
        for name in names:
            pipeline.get(shard.host(name))
            for pool in pools:
                pipeline.zscore(shard.ready(pool), name)
                pipeline.zrange(shard.lanes(pool, name), 0, _LANES_READ - 1)
        replies = iter(await pipeline.execute())
        hosts = []
        for name in names:
            packed, dues, lanes = next(replies), [], 0
            for pool in pools:
                due, priorities = next(replies), next(replies)
                dues += [] if due is None else [due / 1000]
                for priority in priorities:
                    queue = shard.queue(pool, name, int(priority))
                    pipeline.llen(queue).lindex(queue, 0).lindex(queue, -1)
                    lanes += 1
            hosts.append((name, msgpack.unpackb(packed, raw=True) if packed else {}, dues, lanes))
        replies, now = iter(await pipeline.execute()), self._crawl.redis.now()
        reports = []
        for name, state, dues, lanes in hosts:
            rows = [(next(replies), next(replies), next(replies)) for _ in range(lanes)]
            ends = [StoredJob.read([b"", b"", 0, end]) for row in rows for end in row[1:] if end]
            own = outside.get(name, _OutOfQueue())
            report = HostReport(name, sum(row[0] for row in rows), own.delayed, own.leased)
            ages = [job.queued_at for job in ends] + [own.oldest] * bool(own.delayed)
            report.oldest = min(ages, default=0)
            _time(report, state, min(dues, default=None), own, now)
            _explain(report, state, own.job or next(iter(ends), None), now)
            report.paused = paused.get(name)
            reports.append(report)
        return reports


def _time(
    report: HostReport, state: _State, due: float | None, own: _OutOfQueue, now: float
) -> None:
    held = max(state.get(b"paused_until", 0), state.get(b"open_until", 0)) / 1000
    if due is None:
        due = own.first_due if own.delayed else now
    report.due_in = max(max(due, held) - now, 0)
    if waiting := report.queued + report.delayed:
        spacing = max(state.get(b"crawl_delay", 0), state.get(b"slow", 0)) / 1000
        report.clear_in = max(report.due_in + (waiting - 1) * spacing, own.last_due - now)


def _explain(report: HostReport, state: _State, job: StoredJob | None, now: float) -> None:
    report.sections = sections = failing_sections(state)
    if b"open_until" in state:
        report.hold, report.failure = "breaker open", failure_of(state)
    elif state.get(b"paused_until", 0) / 1000 > now:
        report.hold, report.failure = "Retry-After", _last_failure(job)
    elif b"slow" in state:
        report.hold = "slowed after a 429"
    elif sections:
        report.hold = "a failing robots.txt" if sections[0].is_robots else "a failing section"
    elif report.delayed and not report.queued and (failure := _last_failure(job)):
        report.hold, report.failure = "retry backoff", failure
    elif report.due_in > 0:
        report.hold = "Crawl-delay" if b"crawl_delay" in state else "its limits"


def _last_failure(job: StoredJob | None) -> str:
    if not (history := job and job.fields().get(Field.HISTORY)):
        return ""
    last = Attempt(*history[-1][: len(Attempt._fields)])
    return f"HTTP {last.status}" if last.status and last.status >= 400 else last.failure
