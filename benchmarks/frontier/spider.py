"""Times a scheduler's ``enqueue_request`` inside a real crawler, on ready-made requests."""

import asyncio
import gc
import json
import os
import time
from pathlib import Path

import scrapy


def page_url(number: int, hosts: int) -> str:
    return f"https://www.site{number % hosts}.example/news/articles/c{number * 7919:011x}o"


def linked_request(number: int, hosts: int) -> scrapy.Request:
    """As a link comes out of Scrapy's spider middlewares."""
    referer = page_url(number % hosts + hosts * (number // hosts // 10), hosts)
    return scrapy.Request(page_url(number, hosts), headers={"Referer": referer}, meta={"depth": 3})


class Enqueue(scrapy.Spider):
    name = "enqueue"

    async def start(self):
        engine = self.crawler.engine
        engine.pause()
        requests = [linked_request(n, 32) for n in range(self.settings.getint("COUNT"))]
        worker = getattr(engine.scheduler, "worker", None)
        gc.freeze()  # A crawl would not hold all these at once for the collector to walk.
        began = time.perf_counter()
        for count, request in enumerate(requests):
            engine.scheduler.enqueue_request(request)
            if count % 100 == 0:
                await asyncio.sleep(0)
        # The clock runs until Redis has them all.
        if worker:
            assert await worker.frontier.flush()
        Path("rate.json").write_text(json.dumps(len(requests) / (time.perf_counter() - began)))
        os._exit(0)  # Nothing is to be fetched: these hosts do not exist.
        yield
