"""A worker's view of how full the frontier is, and of what the other readers of brokers hold."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from crawler.brokers.base import Broker
from crawler.frontier.client import FrontierClient
from crawler.frontier.crawl import Crawl, read_counts
from crawler.frontier.jobs import NewJob
from crawler.policy.capacity import Capacity
from crawler.scheduling.leased_jobs import LeasedJobs

PULSE = 0.15


class ReaderActivity(NamedTuple):
    """When the fleet's readers of brokers were last busy, in seconds on Redis's clock."""

    now: float
    #: When a reader last had a message.
    busy_at: float
    #: The oldest of the other readers' latest reports.
    heard_at: float


async def board(crawl: Crawl, **arguments: Any) -> dict[bytes, Any]:
    return await crawl.redis.call("broker_board", [crawl.home.crawl], arguments)


class BacklogMonitor:
    """A worker's running count of the jobs that wait in Redis.

    With each reading it reports which messages the worker holds, so that no run ends without them.
    """

    def __init__(self, frontier: FrontierClient, worker: str, high_water: int) -> None:
        #: The spill lane of each crowded host. Empty until the spill queue is in use.
        self.lanes: dict[str, int] = {}
        self.readers: list[Broker] = []
        #: Set by a reader that got messages, until that is reported.
        self.was_busy = False
        self._frontier = frontier
        self._worker = worker
        self._hungry_pulses = 0
        self._high_water = high_water
        #: The jobs that this worker has ever let in, and what the last reading adds to them.
        self._let_in = self._offset = 0

    @property
    def capacity(self) -> Capacity:
        """The last reading, plus the jobs let in that had not reached Redis when it began."""
        return Capacity(self._high_water, self._let_in + self._offset)

    @property
    def is_starved(self) -> bool:
        """This worker has little to do, though Redis may be full of jobs that are not due."""
        return self._hungry_pulses >= 2

    def let_in(self, jobs: Iterable[NewJob]) -> None:
        """Keep room for jobs until they are in Redis. They must go to the frontier client."""
        for job in jobs:
            self._let_in += not job.is_placed
            job.is_placed = True

    async def read(self) -> None:
        arrived = self._frontier.placed_jobs
        level = (await self._frontier.crawl.figures()).level
        self._offset = level["queued"] + level["delayed"] - arrived

    async def keep_reading(self, jobs: LeasedJobs, concurrency: int) -> None:
        try:
            while True:
                await self.read()
                is_paused = (await self._report()).get(b"paused")
                is_hungry = 4 * jobs.want() >= concurrency > len(jobs.active)
                self._hungry_pulses = self._hungry_pulses + 1 if is_hungry and not is_paused else 0
                await asyncio.sleep(PULSE)
        finally:
            # A report that stays up keeps the run open until the broker has the messages back.
            if not any(broker.held for broker in self.readers):
                leaving = board(self._frontier.crawl, worker=self._worker, leave=True)
                self.readers = []
                with suppress(Exception):
                    await asyncio.wait_for(leaving, 1)

    async def _report(self, **more: Any) -> dict[bytes, Any]:
        if self.readers:
            held = {str(broker.address): broker.held for broker in self.readers}
            busy, self.was_busy = self.was_busy or any(held.values()), False
            limit = int(1000 * max(broker.silence_limit for broker in self.readers))
            more |= {"worker": self._worker, "held": held, "busy": busy, "limit": limit}
        reply = await board(self._frontier.crawl, **more)
        self.lanes = read_counts(reply[b"lanes"])
        return reply

    async def reader_activity(self) -> ReaderActivity:
        reply = await self._report(survey=True)
        return ReaderActivity(*(reply[name] / 1000 for name in (b"now", b"busy_at", b"heard_at")))
