"""One named crawl in Redis: its shards, and its figures summed over them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from crawler.frontier.connection import RedisConnection
from crawler.frontier.keys import Keys, seed_keys, shard_index
from crawler.frontier.replies import LevelReply, LuaMap

T = TypeVar("T")


@dataclass
class Figures:
    """A crawl's counters, summed over its shards."""

    #: What is there now: queued, leased, delayed, following, dead, ``queued:POOL`` and ``added``.
    level: Counter[str] = field(default_factory=Counter)
    #: What the current or last run did: done, skipped, expired, ``retried:CLASS`` and the like.
    tally: Counter[str] = field(default_factory=Counter)
    #: Per pool, the hosts that have jobs and are due.
    ready: Counter[str] = field(default_factory=Counter)

    @property
    def open(self) -> int:
        return sum(self.level[name] for name in ("queued", "leased", "delayed", "following"))

    @property
    def dead_by_class(self) -> dict[str, int]:
        """The run's own jobs that died and were not replayed, largest class first."""
        return dict(
            (Counter(self.tallied("dead")) - Counter(self.tallied("replayed"))).most_common()
        )

    @property
    def dead(self) -> int:
        return sum(self.dead_by_class.values())

    def tallied(self, kind: str) -> dict[str, int]:
        """The tallies named ``kind:LABEL``, by label, largest first."""
        prefix = f"{kind}:"
        counts = self.tally.most_common()
        return {name.removeprefix(prefix): n for name, n in counts if name.startswith(prefix)}


def read_counts(packed: LuaMap) -> dict[str, int]:
    return {name.decode(): int(value) for name, value in dict(packed).items()}


class Crawl:
    """One named crawl's keys in Redis, and what is read from all of its shards at once."""

    def __init__(self, redis: RedisConnection, name: str, seed_key: str = "") -> None:
        self.redis = redis
        self.name = name
        self.seed_key = seed_key or f"{name}:start_urls"
        self.shards = [Keys.of(name, index, redis.shards) for index in range(redis.shards)]
        #: The shard that also keeps the run.
        self.home = self.shards[0]
        #: Each says whether the crawl has work outside Redis, such as on a broker.
        self.elsewhere: list[Callable[[], Awaitable[bool]]] = []

    def shard_of(self, host: str) -> Keys:
        return self.shards[shard_index(host, len(self.shards))]

    def by_shard(self, values: Iterable[T], host_of: Callable[[T], str]) -> dict[Keys, list[T]]:
        found: dict[Keys, list[T]] = {}
        for value in values:
            found.setdefault(self.shard_of(host_of(value)), []).append(value)
        return found

    async def _levels(self) -> list[LevelReply]:
        return await asyncio.gather(
            *(self.redis.call_for(LevelReply, "level", [shard.crawl], {}) for shard in self.shards)
        )

    async def tally_of(self, run_id: int) -> Counter[str]:
        """A shard keeps the last run's tally until a worker of the next has called it."""
        tally: Counter[str] = Counter()
        for reply in await self._levels():
            if read_counts(reply["level"]).get("run") == run_id:
                tally.update(read_counts(reply["tally"]))
        return tally

    async def figures(self) -> Figures:
        figures = Figures()
        for reply in await self._levels():
            figures.level.update(read_counts(reply["level"]))
            figures.level.update(delayed=reply["delayed"], dead=reply["dead"])
            figures.tally.update(read_counts(reply["tally"]))
            figures.ready.update(read_counts(reply["ready"]))
        return figures

    async def count_seeds(self) -> tuple[int, int]:
        """Seeds in the list, and batches of them on their way into the frontier."""
        reply = await self.redis.call_for(
            dict[str, int], "seeds_count", seed_keys(self.seed_key), {}
        )
        return reply["waiting"], reply["claims"]

    async def is_drained(self, but_for_seeds: bool = False) -> bool:
        """Whether there was an instant with no seed and no open job."""
        # Seeds only move to the shards, so they are read first. Two equal readings of the shards
        # then show that nothing moved to a place that had already been read.
        waiting, claims = await self.count_seeds()
        if claims or (waiting and not but_for_seeds):
            return False
        first = await self.figures()
        if first.open or (len(self.shards) == 1 and not self.elsewhere):
            return not first.open
        for has_work in self.elsewhere:
            if await has_work():
                return False
        second = await self.figures()
        return not second.open and second.level["added"] == first.level["added"]
