import json

import scrapy
from scrapy.exceptions import CloseSpider


class Newest(scrapy.Spider):
    """Reads a listing, newest first, until it meets the entry that it had yesterday."""

    name = "newest"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"], dont_filter=True)

    def parse(self, response):
        page = json.loads(response.text)
        yield from response.follow_all(page["links"], dont_filter=True)
        for entry in page["entries"]:
            if entry == self.settings.getint("YESTERDAY"):
                raise CloseSpider("caught up")
            yield {"url": entry}
