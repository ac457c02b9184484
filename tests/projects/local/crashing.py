"""A parent of a local and a stored request. With CRASHES, it ends its worker first."""

import os

import scrapy


class Crashing(scrapy.Spider):
    name = "crashing"

    async def start(self):
        yield scrapy.Request(self.settings["SITE"] + "/parent", self.parent)

    def parent(self, response):
        if self.settings.getbool("CRASHES"):
            os._exit(9)
        yield response.follow("/local", lambda page: self.parse(page))
        yield response.follow("/stored")

    def parse(self, response):
        yield {"url": response.url}
