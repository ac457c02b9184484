"""How long a callback that never awaits may keep the event loop."""

import asyncio
from time import monotonic

#: Most callbacks end within their first turn. The rest take short ones, between other jobs' steps.
FIRST_TURN, LATER_TURNS = 0.05, 0.005
#: A call to Redis takes several passes of the loop, and must not wait a turn for each.
BETWEEN_TURNS = 0.002


async def next_turn() -> float:
    """Lets the loop run, and returns when the caller's new turn ends."""
    await asyncio.sleep(BETWEEN_TURNS)
    return monotonic() + LATER_TURNS
