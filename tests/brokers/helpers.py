import asyncio

from scrapy.settings import Settings

from crawler.brokers import operations
from crawler.config import redis_address
from crawler.frontier.crawl import Crawl
from crawler.frontier.dead import Selection
from crawler.frontier.link import connected


def publish(url, crawl, seeds):
    raw = [seed if isinstance(seed, bytes) else seed.encode() for seed in seeds]
    assert asyncio.run(operations.publish_seeds(url, crawl, raw)) == len(raw)


def dead_letters(url, crawl, /, **selection):
    async def read():
        return [one async for one in operations.dead_letters(url, crawl, Selection(**selection))]

    return asyncio.run(read())


def replay(url, crawl, /, **selection):
    return asyncio.run(operations.replay_dead(url, crawl, Selection(**selection)))


def queue_views(redis_url, crawl, **settings):
    async def read():
        given = Settings({"REDIS_URL": redis_url, **settings})
        async with connected(redis_address(given)) as link:
            return await operations.queue_views(given, Crawl(link, crawl))

    return {view["queue"]: view for view in asyncio.run(read())}


def queued(redis_server, crawl):
    """The jobs that wait in Redis."""
    counts = []
    for node in redis_server.primaries:
        with node.client() as client:
            counts += [client.hget(key, "queued") for key in client.keys(f"*:{crawl}:level")]
    return sum(int(count or 0) for count in counts)
