import asyncio
import sys

from crawler.stores.merge import MergeRule
from tests.support.databases import article, opened


async def main(url, name):
    async with opened(url) as store:
        for batch in range(5000):
            records = [article(f"{name}-{batch}-{n}") for n in range(10)]
            await store.write("news", records, MergeRule())
            print(f"{name}-{batch}-9", flush=True)


asyncio.run(main(*sys.argv[1:]))
