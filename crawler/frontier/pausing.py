"""Pausing a crawl, or one host of it. Jobs that are already leased are finished."""

from crawler.frontier.crawl import Crawl
from crawler.frontier.keys import ALL_HOSTS, SOLO, SUSPECT, Keys


def _shards(crawl: Crawl, host: str) -> list[Keys]:
    return crawl.shards if host == ALL_HOSTS else [crawl.shard_of(host)]


async def pause(crawl: Crawl, host: str = ALL_HOSTS, reason: str = "by an operator") -> None:
    for shard in _shards(crawl, host):
        await crawl.redis.client.hset(shard["paused"], host, reason)


async def resume(crawl: Crawl, host: str = ALL_HOSTS) -> bool:
    """False if it was not paused. Resuming the crawl leaves its paused hosts paused."""
    return any([await crawl.redis.client.hdel(s["paused"], host) for s in _shards(crawl, host)])


async def drifted_with_all_jobs(crawl: Crawl) -> list[str]:
    """The hosts that have queued jobs, if the drift guard has paused them all, or else none."""
    redis, hosts = crawl.redis.client, set()
    for shard in crawl.shards:
        pauses = (await redis.hgetall(shard["paused"])).items()
        drifted = {host for host, reason in pauses if reason.startswith(b"drift:")}
        for pool in await redis.smembers(shard["pools"]):
            for suffix in ("", SUSPECT, SOLO):
                waiting = await redis.zrange(shard.ready(pool.decode() + suffix), 0, len(drifted))
                if not drifted.issuperset(waiting):
                    return []
                hosts.update(waiting)
    return sorted(host.decode() for host in hosts)
