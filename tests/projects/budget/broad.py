"""Follows every link from many hosts. A host is a ``download_slot``, named in the path."""

import itertools

import scrapy


class Broad(scrapy.Spider):
    name = "broad"

    def request(self, path, **options):
        meta = {"download_slot": path.split("/")[1]}
        return scrapy.Request(self.settings["SITE"] + path, meta=meta, **options)

    async def start(self):
        hosts = self.settings.getint("HOSTS")
        for number in range(hosts) if hosts else itertools.count():
            yield self.request(f"/h{number}/0")

    def parse(self, response):
        yield {"url": response.url}
        host, page = response.url.split("/")[-2:]
        is_trap = int(host[1:]) < self.settings.getint("TRAPS")
        children = range(int(page) * 5 + 1, int(page) * 5 + 6)
        options = {"callback": lambda page: self.parse(page)} if self.settings["LOCAL"] else {}
        for child in children if is_trap else range(3):
            yield self.request(f"/{host}/{child}", **options)
