import time

import scrapy


class Ponders(scrapy.Spider):
    """Its callback takes three seconds to yield links, all of which Scrapy drops as too long."""

    name = "ponders"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        client = self.crawler.engine.scheduler.worker.frontier
        began = client.confirmed_home_seq
        for _ in range(300):
            time.sleep(0.01)
            yield response.follow("/" + "x" * 3000)
        yield {"url": response.url, "heartbeats": client.confirmed_home_seq - began}
