import json
from pathlib import Path

import scrapy


class Listed(scrapy.Spider):
    name = "listed"

    async def start(self):
        for url, meta in json.loads(Path("project/start.json").read_text()):
            yield scrapy.Request(url, meta=meta)

    def parse(self, response):
        yield {"url": response.url, "market": response.meta.get("market")}
        yield from response.follow_all(css="a")
