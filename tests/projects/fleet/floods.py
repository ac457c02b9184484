import json
from pathlib import Path

import scrapy


class Floods(scrapy.Spider):
    """Its first page yields ``COUNT`` requests with ``BODY_BYTES`` each, and never awaits."""

    name = "floods"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"], self.flood)

    def flood(self, response):
        frontier, settings = self.crawler.engine.scheduler.worker.frontier, self.settings
        body, most_unsent = b"x" * settings.getint("BODY_BYTES"), 0
        for number in range(settings.getint("COUNT")):
            url = f"{settings['TARGET']}?{number}"
            yield scrapy.Request(url, method="POST" if body else "GET", body=body)
            most_unsent = max(most_unsent, frontier.backlog)
        Path("flood.json").write_text(json.dumps({"most_unsent": most_unsent}))

    def parse(self, response):
        yield {"url": response.url}
        # As on any site, each page links to one that is known.
        yield scrapy.Request(self.settings["START_URL"], self.flood)
