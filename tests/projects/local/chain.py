"""Follows every link by a lambda. With FROM_START, its first request has one too."""

import scrapy


class Chain(scrapy.Spider):
    name = "chain"

    async def start(self):
        for url in self.settings.getlist("START_URL"):
            is_local = self.settings.getbool("FROM_START")
            yield scrapy.Request(url, (lambda page: self.parse(page)) if is_local else None)

    def parse(self, response):
        if "raises" in response.url:
            raise KeyError("price")
        yield {"url": response.url}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link, lambda page: self.parse(page))
