"""Waiting for an event, but not for ever."""

import asyncio
from contextlib import suppress


async def wait_until_set(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether it is set, after ``seconds`` at most. None is no limit."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
