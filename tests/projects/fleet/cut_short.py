import asyncio
import time
from pathlib import Path

import scrapy
from scrapy.exceptions import DropItem


class CutShort(scrapy.Spider):
    name = "cut_short"

    async def start(self):
        for url in self.settings.getlist("URLS"):
            yield scrapy.Request(url)
        for url in self.settings.getlist("LOCAL_URLS"):
            yield scrapy.Request(url, lambda page: self.parse(page), dont_filter=True)

    def parse(self, response):
        if "hangs" in response.url:
            time.sleep(1000)
        yield {"url": response.url}
        yield from response.follow_all(css="a", callback=lambda page: self.parse(page))


class Duplicates:
    def __init__(self):
        self.seen = set()

    def process_item(self, item):
        if item["url"] in self.seen or "unwanted" in item["url"]:
            raise DropItem("duplicate")
        self.seen.add(item["url"])
        return item


class Stalls:
    """Until the file ``fail`` is there. Then it raises."""

    async def process_item(self, item):
        if "stalls" in item["url"]:
            Path("stalled").touch()
            while not Path("fail").exists():
                await asyncio.sleep(0.05)
            raise OSError("the database is away")
        return item
