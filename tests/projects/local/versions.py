"""A test deploys it with ``parse_old`` renamed."""

import scrapy


class Versions(scrapy.Spider):
    name = "versions"

    async def start(self):
        for number in range(30):
            url = f"{self.settings['SITE']}/page/{number}"
            yield scrapy.Request(url, self.parse if number >= 20 else self.parse_old)

    def parse(self, response):
        yield {"url": response.url}

    def parse_old(self, response):
        yield {"url": response.url}

    # ALIAS
