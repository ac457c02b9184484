import asyncio
import os

import scrapy


class Poisoned(scrapy.Spider):
    name = "poisoned"

    async def start(self):
        for n in range(8):
            yield scrapy.Request(self.settings["START_URL"][:-1] + str(n))

    async def parse(self, response):
        if response.url.endswith("/3"):
            os._exit(9)
        await asyncio.sleep(0.3)
        yield {"url": response.url}
