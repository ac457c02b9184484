"""How much of the event loop, and of the worker's calls to Redis, one callback may take."""

import asyncio
from time import monotonic

#: Most callbacks end within their first turn. The rest take short ones, between other jobs' steps.
FIRST_TURN, LATER_TURNS = 0.05, 0.005
#: A call to Redis takes several passes of the loop, and must not wait a turn for each.
BETWEEN_TURNS = 0.002
#: Other hosts' permits wait behind a call with large jobs. After its first bytes of those, a
#: callback rests this many times as long as each batch took, up to so many seconds.
LARGE_JOB, FIRST_BYTES, REST, LONGEST_REST = 16 * 1024, 8 * 2**20, 2, 0.25


async def next_turn() -> float:
    """Lets the loop run, and returns when the caller's new turn ends."""
    await asyncio.sleep(BETWEEN_TURNS)
    return monotonic() + LATER_TURNS


class LargeJobs:
    """Tells a callback that yields many large requests how long to leave Redis to other jobs."""

    def __init__(self) -> None:
        self._bytes = 0
        self._busy_since = 0.0

    def is_heavy(self, size: int, now: float) -> bool:
        """Count a large job. True if the callback should wait for Redis to have it, and rest."""
        self._bytes += size
        if self._bytes <= FIRST_BYTES:
            self._busy_since = now
        return self._bytes > FIRST_BYTES

    def rest(self, now: float) -> float:
        seconds = min(REST * (now - self._busy_since), LONGEST_REST)
        self._busy_since = now + seconds
        return seconds
