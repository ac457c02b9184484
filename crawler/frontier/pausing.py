"""Pausing a crawl, or one host of it. Jobs that are already leased are finished."""

from crawler.frontier.crawl import Crawl
from crawler.frontier.keys import ALL_HOSTS, Keys


def _shards(crawl: Crawl, host: str) -> list[Keys]:
    return crawl.shards if host == ALL_HOSTS else [crawl.shard_of(host)]


async def pause(crawl: Crawl, host: str = ALL_HOSTS, reason: str = "by an operator") -> None:
    for shard in _shards(crawl, host):
        await crawl.redis.client.hset(shard["paused"], host, reason)


async def resume(crawl: Crawl, host: str = ALL_HOSTS) -> bool:
    """False if it was not paused. Resuming the crawl leaves its paused hosts paused."""
    return any([await crawl.redis.client.hdel(s["paused"], host) for s in _shards(crawl, host)])
