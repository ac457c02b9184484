"""Waiting for a condition, so that no test depends on how fast the machine is."""

import time
from collections.abc import Callable


def wait_for(condition, timeout: float = 60, message: str | Callable[[], str] = ""):
    """Return the first true result of ``condition()``, or fail after ``timeout`` seconds.

    ``message`` says what was awaited. Pass a function to build it only on failure.
    """
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            awaited = message() if callable(message) else message or condition.__qualname__
            raise AssertionError(f"Waited {timeout:g} s for {awaited}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result
