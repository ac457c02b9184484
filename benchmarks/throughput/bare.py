"""The limit: the spider's work with aiohttp and parsel alone. Arguments: URL CONCURRENCY."""

import asyncio
import sys
from urllib.parse import urljoin

import aiohttp
import parsel
import uvloop

from benchmarks.throughput.meter import Meter


async def crawl(start_url: str, concurrency: int) -> None:
    seen = {start_url}
    waiting = asyncio.Queue()
    waiting.put_nowait(start_url)
    meter = Meter()

    async def work(session: aiohttp.ClientSession) -> None:
        while True:
            url = await waiting.get()
            async with session.get(url) as response:
                page = parsel.Selector(await response.text())
            meter.process_item({"url": url, "title": page.css("title::text").get()})
            for link in page.css("a::attr(href)").getall():
                if (target := urljoin(url, link)) not in seen:
                    seen.add(target)
                    waiting.put_nowait(target)
            waiting.task_done()

    meter.open_spider()
    async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as group:
        workers = [group.create_task(work(session)) for _ in range(concurrency)]
        await waiting.join()
        for worker in workers:
            worker.cancel()
    meter.close_spider()


if __name__ == "__main__":
    uvloop.run(crawl(sys.argv[1], int(sys.argv[2])))
