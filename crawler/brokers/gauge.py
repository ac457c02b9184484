"""A worker's view of how full the frontier is, and of what the other readers of brokers hold."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from crawler.brokers.base import Broker
from crawler.brokers.room import Room
from crawler.frontier.crawl import Crawl
from crawler.scheduling.worker import Worker

PULSE = 0.15


class Survey(NamedTuple):
    """Times are Redis's, in seconds."""

    now: float
    #: When a reader last had a message.
    busy_at: float
    #: The oldest of the other readers' latest reports.
    heard_at: float


async def board(crawl: Crawl, **arguments: Any) -> dict[bytes, Any]:
    return await crawl.link.call("broker_board", [crawl.home.crawl], arguments)


def read_lanes(reply: dict[bytes, Any]) -> dict[str, int]:
    return {host.decode(): int(lane) for host, lane in dict(reply[b"lanes"]).items()}


class Gauge:
    def __init__(self, worker: Worker, high_water: int) -> None:
        self.room = Room(high_water)
        #: The spill lane of each crowded host. Empty until the spill queue is in use.
        self.lanes: dict[str, int] = {}
        self.readers: list[Broker] = []
        #: Set by a reader that got messages, until that is on the board.
        self.was_busy = False
        self._worker = worker
        self._concurrency = worker.crawler.settings.getint("CONCURRENT_REQUESTS") or 1000
        self._hungry_pulses = 0
        # Jobs let in since the last two readings, which those may have missed.
        self._recent = self._older = 0
        # Jobs let in that wait while the rest of their batch is spilled. No reading has them.
        self._reserved = 0

    @property
    def is_starved(self) -> bool:
        """This worker has little to do, though Redis may be full of jobs that are not due."""
        return self._hungry_pulses >= 2

    def lets_in(self, count: int) -> bool:
        """Whether there is surely room for ``count`` more jobs, which are then counted."""
        fits = self.room.takes_all(self._reserved + self._recent + self._older + count)
        self._recent += count * fits
        return fits

    def note_let_in(self, count: int) -> None:
        self._recent += count

    @contextmanager
    def reserving(self, count: int) -> Iterator[None]:
        """Keep room for ``count`` jobs that go to Redis after the block, however long it takes."""
        self._reserved += count
        try:
            yield
        finally:
            self._reserved -= count
            self.note_let_in(count)

    async def read(self) -> None:
        level = (await self._worker.crawl.figures()).level
        self.room = Room(self.room.high_water, level["queued"] + level["delayed"])

    async def room_left(self) -> Room:
        """A new reading plus the reserved jobs, which the caller may change."""
        # Those that reach Redis during the reading may be missing from it.
        reserved = self._reserved
        await self.read()
        return Room(self.room.high_water, self.room.waiting + max(reserved, self._reserved))

    async def keep_reading(self) -> None:
        hand = self._worker.hand
        try:
            while True:
                await self.read()
                self._older, self._recent = self._recent, 0
                is_paused = (await self._report()).get(b"paused")
                is_hungry = 4 * hand.want() >= self._concurrency > len(hand.active)
                self._hungry_pulses = self._hungry_pulses + 1 if is_hungry and not is_paused else 0
                await asyncio.sleep(PULSE)
        finally:
            # A report that stays up keeps the run open until the broker has the messages back.
            if not any(_held(self.readers).values()):
                leaving = board(self._worker.crawl, worker=self._worker.name, leave=True)
                self.readers = []
                with suppress(Exception):
                    await asyncio.wait_for(leaving, 1)

    async def _report(self, **more: Any) -> dict[bytes, Any]:
        if self.readers:
            held = _held(self.readers)
            busy, self.was_busy = self.was_busy or any(held.values()), False
            limit = int(1000 * max(broker.silence_limit for broker in self.readers))
            more |= {"worker": self._worker.name, "held": held, "busy": busy, "limit": limit}
        reply = await board(self._worker.crawl, **more)
        self.lanes = read_lanes(reply)
        return reply

    async def survey(self) -> Survey:
        reply = await self._report(survey=True)
        return Survey(*(reply[name] / 1000 for name in (b"now", b"busy_at", b"heard_at")))


def _held(brokers: Iterable[Broker]) -> dict[str, int]:
    return {str(broker.address): broker.held for broker in brokers}
