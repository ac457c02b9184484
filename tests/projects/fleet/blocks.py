import time

import scrapy


class Blocks(scrapy.Spider):
    name = "blocks"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        yield from ({"url": n} for n in range(60))


class Slow:
    def process_item(self, item):
        time.sleep(0.1)
        return item
