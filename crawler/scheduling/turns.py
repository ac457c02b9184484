"""How long a callback that never awaits may keep the event loop."""

import asyncio
from time import monotonic

#: Most callbacks end within their first turn. The rest take short ones, between other jobs' steps.
FIRST_TURN, LATER_TURNS = 0.05, 0.005


async def next_turn() -> float:
    """Lets the loop run, and returns when the caller's new turn ends."""
    await asyncio.sleep(0)
    return monotonic() + LATER_TURNS
