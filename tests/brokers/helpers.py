import asyncio

from scrapy.settings import Settings

from crawler.brokers import operations
from crawler.config.fleet import redis_address
from crawler.frontier.connection import connected
from crawler.frontier.crawl import Crawl
from crawler.frontier.dead import Selection


def publish(url, crawl, seeds):
    raw = [seed if isinstance(seed, bytes) else seed.encode() for seed in seeds]
    assert asyncio.run(operations.publish_seeds(url, crawl, raw)) == len(raw)


def dead_letters(url, crawl, /, **selection):
    async def read():
        return [one async for one in _letters(url, crawl, selection).read()]

    return asyncio.run(read())


def replay(url, crawl, /, **selection):
    return asyncio.run(_letters(url, crawl, selection).replay())


def queue_views(redis_url, crawl, **settings):
    async def read():
        given = Settings({"REDIS_URL": redis_url, **settings})
        async with connected(redis_address(given)) as link:
            return await operations.queue_views(given, Crawl(link, crawl))

    return {view["queue"]: view for view in asyncio.run(read())}


def queued(redis_server, crawl):
    """The jobs that waited in Redis at one instant, or fewer."""

    def read():
        counts = {}
        for node in redis_server.primaries:
            with node.client() as client:
                for key in client.keys(f"*:{crawl}:level"):
                    counts[key] = [int(n or 0) for n in client.hmget(key, "queued", "added")]
        return counts

    before = read()
    if len(before) < 2:
        return sum(waiting for waiting, _ in before.values())
    # Shards are read in turn, so a plain sum may be of a state that never was. Between two
    # readings, each had at least what it has at the second less what it gained.
    after = read()
    gained = {key: added - before.get(key, (0, 0))[1] for key, (_, added) in after.items()}
    return sum(max(waiting - gained[key], 0) for key, (waiting, _) in after.items())


def _letters(url, crawl, selection):
    return operations.DeadLetters(url, crawl, Selection(**selection), Settings())
