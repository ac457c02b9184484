"""Keeps the dashboard's readers from loading Redis, the stores and the brokers."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any, Generic, TypeVar

from crawler.errors import FleetError

logger = logging.getLogger(__name__)
T = TypeVar("T")

#: A result is used for this many times as long as it took, so watching takes a tenth of the time.
_REST = 9
#: A slow read is most likely an outage, whose end must be seen soon.
_LONGEST_REST = 30


class CachedRead(Generic[T]):
    """The result of a slow read, shared by all who ask and renewed less often the more it costs."""

    def __init__(
        self, what: str, read: Callable[[], Coroutine[Any, Any, T]], at_least: float = 0
    ) -> None:
        self._what = what
        self._read = read
        self._at_least = at_least
        self._task: asyncio.Task[None] | None = None
        self._good_until = 0.0
        self._value: T | None = None
        #: Why the last read failed, if it did.
        self.error = ""

    async def get(self, patience: float) -> T | None:
        """The latest value once ``patience`` seconds are up. None if it could not be read."""
        if self._task is None or (self._task.done() and monotonic() >= self._good_until):
            self._task = asyncio.create_task(self._refresh())
        await asyncio.wait([self._task], timeout=patience)
        return self._value

    def expire(self) -> None:
        self._good_until = 0

    async def _refresh(self) -> None:
        began = monotonic()
        try:
            self._value, self.error = await self._read(), ""
        except Exception as error:
            if str(error) != self.error:
                is_bug = not isinstance(error, FleetError)
                logger.warning("Cannot read %s. %s", self._what, error, exc_info=is_bug)
            self._value, self.error = None, str(error)
        rest = min((monotonic() - began) * _REST, _LONGEST_REST)
        self._good_until = monotonic() + max(rest, self._at_least)
