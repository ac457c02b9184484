"""The spider's work in Crawlee's ``ParselCrawler``, in memory. Arguments: URL CONCURRENCY."""

import asyncio
import sys

from crawlee import ConcurrencySettings
from crawlee.crawlers import ParselCrawler, ParselCrawlingContext
from crawlee.http_clients import ImpitHttpClient
from crawlee.storage_clients import MemoryStorageClient

from benchmarks.throughput.meter import Meter


async def crawl(start_url: str, concurrency: int) -> None:
    meter = Meter()

    async def parse(context: ParselCrawlingContext) -> None:
        title = context.selector.css("title::text").get()
        meter.process_item({"url": context.request.url, "title": title})
        await context.enqueue_links(strategy="all")

    crawler = ParselCrawler(
        request_handler=parse,
        storage_client=MemoryStorageClient(),
        http_client=ImpitHttpClient(verify=False),
        # Left to itself, it takes minutes to scale up.
        concurrency_settings=ConcurrencySettings(
            min_concurrency=concurrency,
            desired_concurrency=concurrency,
            max_concurrency=concurrency,
        ),
    )
    meter.open_spider()
    await crawler.run([start_url])
    meter.close_spider()


if __name__ == "__main__":
    asyncio.run(crawl(sys.argv[1], int(sys.argv[2])))
