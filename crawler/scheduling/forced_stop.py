"""Makes a second Ctrl-C or SIGTERM end a worker at once, and not with exit code 0."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType

from crawler.compat.exits import running_command

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def die_on_second_signal() -> None:
    """Scrapy's own forced stop needs a running event loop, and exits with 0.

    The handlers of a program that runs Scrapy from a script are left alone.
    """
    if running_command() and threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            handler = signal.getsignal(number)
            if callable(handler) and str(handler.__module__).startswith("scrapy."):
                signal.signal(number, partial(_stop, handler))


def _stop(scrapys: Callable[..., object], number: int, frame: FrameType | None) -> None:
    scrapys(number, frame)
    for each in _SIGNALS:
        signal.signal(each, _die)


def _die(number: int, _: FrameType | None) -> None:
    # Not the log: the code that was interrupted may be writing to it.
    with suppress(OSError):
        os.write(2, b"Killed by a second signal. Its jobs return when their leases end.\n")
    os._exit(128 + number)
