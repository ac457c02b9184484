"""Lets responses wait for each other, so that they share a file. S3 charges for each."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

LONGEST_WAIT = 1.0
#: Half of the jobs that a worker may have open, so that the others go on.
MOST_RESPONSES = 128
_TICK = 0.05


class Gathering:
    """The responses that wait for the next file. Their jobs stay unsettled meanwhile."""

    def __init__(self, expects_more: Callable[[], Awaitable[bool]], most_bytes: int) -> None:
        self._expects_more = expects_more
        self._most_bytes = most_bytes
        self._count = self._bytes = 0
        self._task: asyncio.Task[None] | None = None

    async def join(self, size: int) -> None:
        """Returns to all who wait at once: when they are enough, or no other is on its way."""
        self._count += 1
        self._bytes += size
        if self._task is None:
            self._task = asyncio.create_task(self._wait())
        await asyncio.shield(self._task)

    def _has_room(self) -> bool:
        return self._count < MOST_RESPONSES and self._bytes < self._most_bytes

    async def _wait(self) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_WAIT):
                    while self._has_room() and await self._expects_more():
                        await asyncio.sleep(_TICK)
        finally:
            self._task, self._count, self._bytes = None, 0, 0
