import json
from pathlib import Path

import scrapy


class Seeded(scrapy.Spider):
    name = "seeded"

    async def start(self):
        for url, pool in json.loads(Path("jobs.json").read_text()):
            yield scrapy.Request(url, meta={"fleet_pool": pool})

    def parse(self, response):
        yield {"url": response.url}
