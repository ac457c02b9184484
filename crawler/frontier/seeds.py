"""The list that users push seeds to. A seed stays in Redis until its job is queued."""

import random
import uuid
from collections.abc import Sequence
from typing import NamedTuple

from crawler.errors import FleetError
from crawler.frontier.crawl import Crawl
from crawler.frontier.keys import seed_keys


class Claim(NamedTuple):
    """A batch of seeds that one worker has taken from the list, and Redis still keeps."""

    #: Stays the same when the claim expires and goes to another worker, and so do its jobs' ids.
    id: bytes
    seeds: list[bytes]


async def claim(crawl: Crawl, lease_seconds: float, most: int = 500) -> Claim:
    arguments = {"claim": uuid.uuid4().hex, "lease": int(lease_seconds * 1000), "most": most}
    reply = await crawl.redis.call("seeds_claim", seed_keys(crawl.seed_key), arguments)
    _check_kind(crawl, reply[b"kind"])
    return Claim(reply[b"claim"], reply[b"seeds"])


async def sample(crawl: Crawl) -> list[bytes]:
    """The beginnings of some seeds from all over the list, which stay where they are."""
    arguments = {"most": 400, "length": 500, "phase": random.random()}
    reply = await crawl.redis.call("seeds_sample", seed_keys(crawl.seed_key), arguments)
    return list(reply[b"seeds"])


async def acknowledge(crawl: Crawl, done: Claim) -> None:
    await crawl.redis.call("seeds_ack", seed_keys(crawl.seed_key), {"claim": done.id})


async def push(crawl: Crawl, seeds: Sequence[bytes], kind_if_new: str = "list") -> None:
    """Add seeds behind those that wait, whatever kind of key the project uses."""
    redis, key = crawl.redis.client, crawl.seed_key
    kind = await redis.type(key)
    _check_kind(crawl, kind)
    match kind_if_new if kind == b"none" else kind.decode():
        case "set":
            await redis.sadd(key, *seeds)
        case "zset":
            await redis.zadd(key, dict.fromkeys(seeds, 0))
        case _:
            await redis.rpush(key, *seeds)


def _check_kind(crawl: Crawl, kind: bytes) -> None:
    if kind not in {b"none", b"list", b"set", b"zset"}:
        raise FleetError(
            f"The Redis key {crawl.seed_key} is a {kind.decode()}, not a list of seeds. "
            "Delete it, and add seeds with LPUSH."
        )
