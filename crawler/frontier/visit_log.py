"""The log of a crawl's visits, which wait in a stream on each shard until a store has them."""

from collections.abc import AsyncIterator

from crawler.frontier.connection import RedisConnection
from crawler.frontier.keys import Keys

#: Entries of the stream, each with the visits of one exchange.
_BATCH = 200


async def drain(redis: RedisConnection, shard: Keys, turn_ms: int = 0) -> AsyncIterator[bytes]:
    """Batches of packed visits. Each is deleted when the next is asked for, so it may come twice.

    With ``turn_ms``, there are none if another worker has begun to drain within that time.
    """
    asked = {"moved": [], "count": _BATCH, "turn": turn_ms}
    while ids := (reply := await redis.call("visits", [shard.crawl], asked))[b"ids"]:
        yield reply[b"visits"]
        # After a short batch the log has been caught up with, however fast it grows.
        asked = {"moved": ids, "count": _BATCH if len(ids) == _BATCH else 0, "turn": 0}
