import asyncio
import contextlib
import os
import resource

import scrapy


class Hoards(scrapy.Spider):
    """Crawls ``URLS`` with few descriptors. With ``HOARDS``, it takes them all for a second."""

    name = "hoards"

    @classmethod
    def update_settings(cls, settings):
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"], self.first)

    def first(self, response):
        with contextlib.suppress(OSError):
            while self.settings.getbool("HOARDS"):
                asyncio.get_running_loop().call_later(1, os.close, os.open(os.devnull, os.O_RDONLY))
        yield from map(scrapy.Request, self.settings["URLS"])

    def parse(self, response):
        self.crawler.stats.inc_value("pages")
