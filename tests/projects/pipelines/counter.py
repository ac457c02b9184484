import asyncio

import scrapy


class Counter(scrapy.Spider):
    """Yields one item in each turn of the loop, so that some come just as the run is begun."""

    name = "counter"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    async def parse(self, response):
        for number in range(self.settings.getint("COUNT")):
            yield {"number": number}
            await asyncio.sleep(0.001 if number < 20 else 0)
