"""Two pages that lead to one: by a request that cannot be stored, and by one that can."""

import scrapy


class Mixed(scrapy.Spider):
    name = "mixed"

    async def start(self):
        yield scrapy.Request(self.settings["SITE"] + "/local", self.by_lambda)
        yield scrapy.Request(self.settings["SITE"] + "/stored", self.by_method)

    def by_lambda(self, response):
        yield response.follow("/target", lambda page: self.parse(page))

    def by_method(self, response):
        yield response.follow("/target")
        yield {"url": response.url}

    def parse(self, response):
        yield {"url": response.url}
