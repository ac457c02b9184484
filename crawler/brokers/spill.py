"""Moves the jobs that Redis has no room for to the spill queue.

A spilled job is not in the seen set until it is back, so a crash can repeat it and never lose it.
A mark of its own keeps the run from spilling it again each time that it is found.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from scrapy.statscollectors import StatsCollector

from crawler.brokers.backlog import BacklogMonitor
from crawler.brokers.base import MAIN, Broker, BrokerDown, deliver
from crawler.brokers.envelopes import spill_message
from crawler.frontier import marks
from crawler.frontier.client import JOBS_A_CALL, FrontierClient
from crawler.frontier.crawl import read_counts
from crawler.frontier.jobs import NewJob, member
from crawler.frontier.keys import Keys
from crawler.outage import OutagePolicy
from crawler.runs.membership import Membership
from crawler.stores.base import pages

logger = logging.getLogger(__name__)

_KNOWN, _SPILLED = 1, 2
#: How long new jobs stay in Redis after the spill queue has failed.
_REST = 5


def may_divert(job: NewJob) -> bool:
    """A redirect continues a job whose worker waits for Redis's answer."""
    is_for_redis = job.extras and job.extras.keys() & {"front", "dead", "claim"}
    return not (job.is_placed or is_for_redis)


@dataclass
class Spiller:
    """The writer of the spill queue. It decides which new jobs go there and which to Redis."""

    broker: Broker
    backlog: BacklogMonitor
    frontier: FrontierClient
    membership: Membership
    stats: StatsCollector
    lease_seconds: float
    _rests_until: float = 0
    _has_warned: bool = False

    async def put_in_use(self, hosts: Collection[str] = (), clear: bool = False) -> None:
        """Tell every worker to read the spill queue, and give ``hosts`` their lanes."""
        arguments = {"hosts": list(hosts), "count": self.broker.lanes, "clear": clear}
        crawl = self.frontier.crawl
        reply = await crawl.redis.call("broker_lanes", [crawl.home.crawl], arguments)
        self.backlog.lanes = read_counts(reply[b"lanes"])

    @property
    def is_failing(self) -> bool:
        return monotonic() < self._rests_until or self.broker.stall is not None

    async def divert(
        self, jobs: list[NewJob], urgent: Collection[bytes] = (), returning: bool = False
    ) -> list[NewJob]:
        """The jobs to queue in Redis, which on any trouble is all of them.

        Waiting is no choice: heartbeats wait for this, and so does the reading that would end a
        broker's memory alarm.
        """
        movable = [job for job in jobs if may_divert(job)]
        if not movable or self._let_all_in(movable) or self.is_failing:
            return jobs
        try:
            async with asyncio.timeout(self.lease_seconds / 3):
                gone = await self._spill(movable, urgent, returning)
        except (BrokerDown, TimeoutError) as error:
            if not self._has_warned:
                why = str(error) or f"The spill queue {self.broker.address} is too slow."
                logger.warning("%s Jobs stay in Redis meanwhile, even above the mark.", why)
            self._has_warned, self._rests_until = True, monotonic() + _REST
            return jobs
        return [job for job in jobs if id(job) not in gone]

    def _let_all_in(self, jobs: list[NewJob]) -> bool:
        if fits := self.backlog.capacity.takes_all(len(jobs)):
            self.backlog.let_in(jobs)
        return fits

    async def _spill(
        self, jobs: list[NewJob], urgent: Collection[bytes], returning: bool
    ) -> set[int]:
        """Returns the ``id()`` of each job that the spill queue now has."""
        arrived = self.frontier.placed_jobs
        await self.backlog.read()
        if self._let_all_in(jobs):
            return set()
        states, waiting = await self._look_up(jobs, {job.host for job in jobs})
        if self.frontier.placed_jobs != arrived:
            # A reading counts twice the jobs that reach Redis during it.
            await self.backlog.read()
        # Nothing is awaited while the room is shared out, so no other batch can take it too.
        capacity = self.backlog.capacity
        gone: set[int] = set()
        leaving: dict[bytes, NewJob] = {}
        crowded: set[str] = set()
        for job in jobs:
            if states[job.id] == _KNOWN:
                continue
            if job.id in leaving or (states[job.id] == _SPILLED and not returning):
                gone.add(id(job))
            elif capacity.takes(waiting[job.host], job.id in urgent):
                states[job.id] = _KNOWN
                self.backlog.let_in([job])
                capacity.waiting += 1
                waiting[job.host] += 1
            else:
                leaving[job.id] = job
                if not capacity.is_full:
                    crowded.add(job.host)
        if leaving:
            # One that the broker will never take, such as a huge one, stays in Redis.
            refused = await self._send(list(leaving.values()), crowded)
            gone |= {id(job) for job in leaving.values() if job.id not in refused}
        return gone

    async def _send(self, jobs: list[NewJob], crowded: set[str]) -> set[bytes]:
        if not self.backlog.lanes:
            # Once it is in use, no run can end without looking into it.
            await self.broker.declare()
        if not self.backlog.lanes or crowded - self.backlog.lanes.keys():
            await self.put_in_use(crowded)
        lanes, count = self.backlog.lanes, self.broker.lanes
        messages = [spill_message(job, lanes.get(job.host, MAIN) % count) for job in jobs]
        refusals = await deliver(self.broker, messages, OutagePolicy())
        self._has_warned = False
        refused = {job.id for job, refusal in zip(jobs, refusals, strict=True) if refusal}
        sent = (job for job in jobs if job.id not in refused)
        for shard, own in self.frontier.crawl.by_shard(sent, lambda job: job.host).items():
            for page in pages(own, JOBS_A_CALL):
                noted = [mark for job in page for mark in marks.of_spilled(job)]
                await self._call("broker_spilled", shard, marks=noted)
        self.stats.inc_value("fleet/broker/spilled", len(jobs) - len(refused))
        return refused

    async def lanes_with_room(self) -> set[int]:
        """Those worth reading while Redis is nearly full."""
        lanes = {host: lane % self.broker.lanes for host, lane in self.backlog.lanes.items()}
        capacity = self.backlog.capacity
        _, waiting = await self._look_up([], lanes.keys() - {""})
        wanted = {lane for host, lane in lanes.items() if capacity.wants_more_of(waiting[host])}
        # A lane that no host is known to have was filled before Redis forgot.
        unknown = set(range(self.broker.lanes)) - set(lanes.values())
        return wanted | unknown | {MAIN}

    async def _look_up(
        self, jobs: Sequence[NewJob], hosts: Collection[str]
    ) -> tuple[dict[bytes, int], Counter[str]]:
        states: dict[bytes, int] = {}
        waiting: Counter[str] = Counter()
        by_shard = self.frontier.crawl.by_shard(jobs, lambda job: job.host)
        for shard, own_hosts in self.frontier.crawl.by_shard(hosts, str).items():
            for page in list(pages(by_shard.get(shard, []), JOBS_A_CALL)) or [[]]:
                rows = [[member(j.id), int(not j.filtered), marks.spilled(j.id)] for j in page]
                reply = await self._call("broker_survey", shard, jobs=rows, hosts=own_hosts)
                states.update(zip((job.id for job in page), reply[b"states"], strict=True))
                waiting.update(dict(zip(own_hosts, reply[b"waiting"], strict=True)))
                own_hosts = []
        return states, waiting

    async def _call(self, script: str, shard: Keys, **arguments: Any) -> dict[bytes, Any]:
        run = self.membership.run
        arguments |= {"run": run.id, "generation": run.generation}
        return await self.frontier.crawl.redis.call(script, [shard.crawl], arguments)
