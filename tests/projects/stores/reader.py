import asyncio

import scrapy

from crawler.stores import store_of


class Reader(scrapy.Spider):
    name = "reader"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"], self.impatient)

    async def impatient(self, response):
        store = await store_of(self.crawler)
        waiting = asyncio.create_task(store.known(self.name, ["a"]))
        while not self.crawler.stats.get_value("fleet/store_outages"):
            await asyncio.sleep(0.01)
        waiting.cancel()
        yield response.follow("/page/1")

    async def parse(self, response):
        store = await store_of(self.crawler)
        await store.put_notes(self.name, "seen", {"a": 1})
        yield await store.list_notes(self.name, "seen")
