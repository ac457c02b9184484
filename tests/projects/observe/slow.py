import asyncio
import os

import scrapy


class Slow(scrapy.Spider):
    name = "slow"

    async def start(self):
        self.logger.info("Planning")
        while not os.path.exists("go"):
            await asyncio.sleep(0.05)
        return
        yield
