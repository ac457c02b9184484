import scrapy
from scrapy.exceptions import DropItem, IgnoreRequest

import crawler


class Listed(scrapy.Spider):
    name = "listed"

    async def start(self):
        for url, meta in self.settings["URLS"].items():
            yield scrapy.Request(url, meta=dict(meta), errback=self.failed)

    def parse(self, response):
        if "raises" in response.url:
            raise KeyError("price")
        if "skips" in response.url:
            raise crawler.Skip("video_page")
        if "no-pool" in response.url:
            yield response.follow("/page/1", meta={"fleet_pool": "no pool"})
        yield {"url": response.url, "status": response.status}

    def failed(self, failure):
        yield {"url": failure.request.url, "errback": failure.type.__name__}


class Picky:
    def process_item(self, item):
        if "drops" in item["url"]:
            raise DropItem("unwanted")
        if "breaks" in item["url"]:
            raise OSError("disk full")
        return item


class Ignores:
    def process_request(self, request):
        if "ignored" in request.url:
            raise IgnoreRequest("not today")


def classify(request, result, default):
    return "sold_out" if b"sold out" in getattr(result, "body", b"") else default
