"""Every Redis key's name. The scripts' side is ``lua/parts/keys.lua``."""

import zlib
from dataclasses import dataclass
from functools import cache
from itertools import count
from urllib.parse import quote

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

#: The version of everything that is kept in Redis.
FORMAT = 2
#: A hash of ``format`` and ``shards``.
META = "fleet:meta"
#: The names of all crawls that have run.
CRAWLS = "fleet:crawls"
SUSPECT, SOLO = "!suspect", "!solo"
#: Between a spider's name and the digest of its arguments, in the name of a crawl beside its own.
BESIDE = "@"
#: Stands for the whole crawl among its paused hosts.
ALL_HOSTS = "*"


@cache
def shard_prefix(index: int, shards: int) -> str:
    """Tags are picked so that the shards spread evenly over a Cluster's slots."""
    if shards == 1:
        return "fleet:{0}:"
    tags = (str(number) for number in count())
    tag = next(
        t for t in tags if key_slot(t.encode()) * shards // REDIS_CLUSTER_HASH_SLOTS == index
    )
    return f"fleet:{{{tag}}}:"


def shard_index(host: str, shards: int) -> int:
    return zlib.crc32(host.encode()) % shards


def seed_keys(seed_key: str) -> tuple[str, str, str]:
    """The user's key, and two for its claims that share its slot."""
    inner, closed, _ = seed_key.partition("{")[2].partition("}")
    base = f"fleet:{{{inner if inner and closed else seed_key}}}:seeds:{quote(seed_key, safe='')}"
    return seed_key, f"{base}:claims", f"{base}:deadlines"


@dataclass(frozen=True, slots=True)
class Keys:
    """One crawl's keys on one shard."""

    shard: str
    crawl: str

    @classmethod
    def of(cls, crawl: str, index: int, shards: int) -> "Keys":
        shard = shard_prefix(index, shards)
        return cls(shard, f"{shard}crawl:{quote(crawl, safe='')}:")

    def __getitem__(self, name: str) -> str:
        """A key that a crawl has once, such as ``dead`` or ``delayed``."""
        return self.crawl + name

    def ready(self, pool: str) -> str:
        return f"{self.crawl}ready:{pool}"

    def lanes(self, pool: str, host: str) -> str:
        return f"{self.crawl}lanes:{pool}|{host}"

    def queue(self, pool: str, host: str, priority: int) -> str:
        return f"{self.crawl}queue:{priority}|{pool}|{host}"

    def leases(self, owner: str) -> str:
        return f"{self.crawl}leases:{owner}"

    def alive(self, owner: str) -> str:
        return f"{self.shard}alive:{owner}"

    def host(self, host: str) -> str:
        return f"{self.shard}host:{host}"

    def holds(self) -> tuple[str, str]:
        """The indexes of the hosts that are held, and of those whose robots.txt fails."""
        return f"{self.shard}holds", f"{self.shard}held_origins"

    def robots(self, origin: str) -> tuple[str, ...]:
        names = ("robots", "robots_fetcher", "robots_expired")
        return tuple(f"{self.shard}{name}:{origin}" for name in names)
