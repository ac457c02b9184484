"""Pages whose callback yields an item before it finds out that the job must run again."""

import scrapy

from crawler.outcomes import JobFailed


class Interrupted(scrapy.Spider):
    name = "interrupted"

    async def start(self):
        site = self.settings["SITE"]
        for path in ("/signed-out", "/moves", "/moved"):
            yield scrapy.Request(site + path, cb_kwargs={"path": path})
        # Twins are two jobs, and have an item each.
        for _ in range(2):
            yield scrapy.Request(f"{site}/twin", cb_kwargs={"path": "/twin"}, dont_filter=True)

    def session_lost(self, request):
        yield scrapy.Request(f"{self.settings['SITE']}/door", self.entered)

    def entered(self, response):
        pass

    def parse(self, response, path):
        yield {"url": path}
        if response.text != "whole":
            raise JobFailed(response.text)
