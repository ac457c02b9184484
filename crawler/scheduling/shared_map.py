"""A map in Redis of which every worker keeps a copy. See ``lua/shared_map.lua``."""

import asyncio
from collections.abc import Callable
from typing import Any

from crawler.batching import GroupCommit
from crawler.scheduling.worker import Worker


class SharedMap:
    """A worker's copy of a Redis hash. ``on_news`` gets each value that another one wrote."""

    def __init__(
        self,
        worker: Worker,
        name: str,
        ttl: float,
        most: int,
        on_news: Callable[[bytes], None],
    ) -> None:
        #: The copy has every change up to here.
        self.version = 0
        #: The highest version that this worker has read or written.
        self.newest = 0
        self._worker = worker
        self._keys = (worker.crawl.home[name], worker.crawl.home[f"{name}:versions"])
        self._terms = {"ttl": int(ttl * 1000), "most": most}
        self._on_news = on_news
        self._changes: dict[bytes, Callable[[], bytes]] = {}
        self._rounds: GroupCommit[None, None] = GroupCommit(self._round)

    def put(self, field: bytes, value: Callable[[], bytes]) -> None:
        """The value is made when it is sent, so that only the last of many costs anything."""
        self._changes[field] = value

    def sync(self) -> "asyncio.Future[None]":
        """Done once Redis has what was put, and the copy what Redis had. Callers share calls."""
        return self._rounds.add(None)

    async def _round(self, callers: list[None]) -> list[None]:
        sent, self._changes = self._changes, {}
        changes: list[Any] = [[field, value()] for field, value in sent.items()]
        while True:
            arguments = self._terms | {"since": self.version, "changes": changes}
            call = self._worker.redis.call("shared_map", self._keys, arguments, bool(changes))
            reply = await self._worker.unless_stopping(call)
            self.newest = max(self.newest, reply[b"version"], reply[b"written"])
            for field, *value in reply[b"news"]:
                if value and value[0] and field not in sent and field not in self._changes:
                    self._on_news(value[0])
            self.version, changes = reply[b"version"], []
            if not reply[b"more"]:
                return callers
