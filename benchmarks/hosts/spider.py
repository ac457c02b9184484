import resource
from pathlib import Path

import scrapy


class ManyHosts(scrapy.Spider):
    name = "many_hosts"

    @classmethod
    def update_settings(cls, settings):
        files = settings.getint("OPEN_FILES")
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

    async def start(self):
        with Path("origins.txt").open() as origins:
            for origin in origins:
                yield scrapy.Request(f"{origin.strip()}/")

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
        yield from response.follow_all(css="a")
