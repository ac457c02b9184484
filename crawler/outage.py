"""The one loop in which an operation waits for Redis, a store or a broker to come back."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

from crawler.errors import StoreUnavailable

logger = logging.getLogger(__name__)
T = TypeVar("T")


class OutagePolicy:
    """What an operation does when its server is away. This one gives up, as commands do."""

    async def wait(self, error: Exception) -> None:
        """Return to try again, or raise."""
        raise error

    def join(self) -> None:
        """An operation begins to wait."""

    def leave(self, succeeded: bool) -> None:
        """It waits no longer: it got through, failed or was cancelled."""


class WaitOut(OutagePolicy):
    """The policy that says once what is wrong, and waits until it passes or ``gives_up``."""

    #: Follows the error in the log.
    meanwhile = "Waiting for it; nothing is lost."
    longest_pause = 1.0

    def __init__(self, name: object, gives_up: Callable[[], bool] = lambda: False) -> None:
        self.name = name
        self.gives_up = gives_up
        #: On the monotonic clock: since when the server is away, and when it last came back.
        self.since: float | None = None
        self.back_at = float("-inf")

    async def wait(self, error: Exception) -> None:
        if self.gives_up():
            raise error
        since = self.begin(error)
        pause = min(self.longest_pause, 0.05 + monotonic() - since)
        await asyncio.sleep(pause * random.uniform(0.5, 1))

    def begin(self, error: Exception) -> float:
        if self.since is None:
            self.since = monotonic()
            logger.warning("%s %s", error, self.meanwhile)
        return self.since

    def leave(self, succeeded: bool) -> None:
        if succeeded and self.since is not None:
            self.back_at = monotonic()
            logger.info("%s is back after %.1f s.", self.name, self.back_at - self.since)
            self.since = None


@contextmanager
def waiting(policy: OutagePolicy) -> Iterator[Callable[[Exception], Awaitable[None]]]:
    """Gives one operation a way to wait, and tells ``policy`` when its waiting begins and ends."""
    waited = succeeded = False

    async def wait(error: Exception) -> None:
        nonlocal waited
        if not waited:
            waited = True
            policy.join()
        await policy.wait(error)

    try:
        yield wait
        succeeded = True
    finally:
        if waited:
            policy.leave(succeeded)


async def retry(
    action: Callable[[], Awaitable[T]],
    policy: OutagePolicy,
    errors: tuple[type[Exception], ...] = (StoreUnavailable,),
    explain: Callable[[Exception], Exception] = lambda error: error,
) -> T:
    """Repeat ``action``, which must be safe to repeat, while it raises one of ``errors``."""
    with waiting(policy) as wait:
        while True:
            try:
                return await action()
            except errors as error:
                outage = explain(error)
            await wait(outage)
