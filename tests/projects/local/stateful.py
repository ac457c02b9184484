"""Gathers links on one page and uses them on the next."""

from functools import cached_property

import scrapy


class Stateful(scrapy.Spider):
    name = "stateful"
    fleet_local_state = ("pages",)
    found = {"links": []}

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.pages = self.errors = 0

    @cached_property
    def site(self):
        return self.settings["SITE"]

    async def start(self):
        yield scrapy.Request(self.settings["SITE"] + "/page/0")

    def parse(self, response):
        self.pages += 1
        self.errors += 1
        self.found["links"].append(self.site + "/page/2")
        yield response.follow("/page/1", self.use)

    def use(self, response):
        yield from ({"url": link} for link in self.found["links"])
