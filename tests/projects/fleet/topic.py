import asyncio
import os

import scrapy


class Topic(scrapy.Spider):
    name = "topic"

    def __init__(self, topic="none", **rest):
        super().__init__(**rest)
        self.label = topic.upper()

    async def start(self):
        with open("starts", "a") as file:
            file.write("x")
        for n in (0, 1, 2, 2, 3, 4):
            yield scrapy.Request(self.settings["START_URL"][:-1] + str(n), dont_filter=True)
            assert n < self.settings.getint("FAIL_AFTER", 99), "no more"
            while n == 3 and os.path.exists("stall"):
                await asyncio.sleep(0.05)

    def parse(self, response):
        yield {"url": response.url, "label": self.label}
