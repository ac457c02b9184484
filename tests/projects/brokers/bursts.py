import asyncio

import scrapy


class Bursts(scrapy.Spider):
    name = "bursts"

    async def start(self):
        for burst in (range(100), range(100, 130)):
            for number in burst:
                yield scrapy.Request(f"http://127.0.0.{1 + number % 8}/{number}")
            await asyncio.sleep(0.1)
