import asyncio

import scrapy


class Hangs(scrapy.Spider):
    name = "hangs"
    calls = 0

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    async def parse(self, response):
        self.calls += 1
        if self.calls == 1:
            await asyncio.Event().wait()
        yield {"url": response.url}
