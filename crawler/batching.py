"""Group commit: the next batch leaves as soon as the last one returned."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Generic, TypeVar

_In = TypeVar("_In")
_Out = TypeVar("_Out")


class GroupCommit(Generic[_In, _Out]):
    """A queue whose values are committed in batches, one batch at a time.

    It has no timer: Scrapy stops downloading while too many responses await their items.
    """

    def __init__(self, commit: Callable[[list[_In]], Awaitable[Sequence[_Out]]]) -> None:
        self._commit = commit
        #: Each is told how many seconds a batch took.
        self.observers: list[Callable[[float], None]] = []
        self._waiting: list[tuple[_In, asyncio.Future[_Out]]] = []
        self._task: asyncio.Task[None] | None = None

    def add(self, value: _In) -> asyncio.Future[_Out]:
        """The result for ``value``, or its batch's error, once that batch has returned."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[_Out] = loop.create_future()
        self._waiting.append((value, future))
        if self._task is None:
            self._task = loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                try:
                    began = monotonic()
                    results = await self._commit([value for value, _ in batch])
                    for observe in self.observers:
                        observe(monotonic() - began)
                    for (_, future), result in zip(batch, results, strict=True):
                        if not future.done():
                            future.set_result(result)
                except Exception as error:
                    for _, future in batch:
                        if not future.done():
                            future.set_exception(error)
        finally:
            self._task = None
