"""Decides which jobs Redis has room for.

Up to a point, every job is taken. The rest of the room is kept for hosts that have few jobs
waiting, so that a paused or slow host cannot fill all of it.
"""

from dataclasses import dataclass

#: Shares of the high-water mark: below which brokers are read, and below which any job is taken.
READ_BELOW, ANY_BELOW, URGENT_BELOW = 0.7, 0.8, 0.9
#: Beyond that, a host may have this share of the room that is left.
HOST_SHARE = 1 / 8


@dataclass(slots=True)
class Capacity:
    """The jobs that wait in Redis, against the high-water mark."""

    high_water: int
    #: The crawl's queued and delayed jobs.
    waiting: int = 0

    @property
    def is_full(self) -> bool:
        return self.waiting >= self.high_water

    def reads(self, urgent: bool = False) -> bool:
        """Whether to read a broker even though the workers have enough to do."""
        return self.waiting < self.high_water * (ANY_BELOW if urgent else READ_BELOW)

    def takes_all(self, count: int) -> bool:
        return self.waiting + count <= self.high_water * ANY_BELOW

    def takes(self, host_waiting: int, urgent: bool = False) -> bool:
        if self.waiting < self.high_water * (URGENT_BELOW if urgent else ANY_BELOW):
            return True
        return host_waiting < (self.high_water - self.waiting) * HOST_SHARE

    def wants_more_of(self, host_waiting: int) -> bool:
        """Whether a host has room for enough jobs to be worth reading its lane."""
        return self.takes(2 * host_waiting)

    def prefetch(self, workers: int, most: int) -> int:
        """So little that all workers together can pass ``READ_BELOW`` only by a twentieth."""
        return max(1, min(self.high_water // (20 * max(workers, 1)), most))
