import scrapy
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import DropItem

from crawler.outcomes import JobFailed


class Errs(scrapy.Spider):
    name = "errs"

    async def start(self):
        for method, url in self.settings["REQUESTS"]:
            yield scrapy.Request(url, method=method, errback=self.failed)
        if self.settings.get("START") == "raises":
            raise KeyError("no such list")
        if self.settings.get("START") == "closes":
            await self.crawler.engine.close_spider_async(reason="enough")
        if self.settings.get("START") == "stops":
            await self.crawler.stop_async()

    def parse(self, response):
        if "not-ready" in response.url:
            yield get_retry_request(response.request, spider=self, reason="not ready")
        if "raises-early" in response.url:
            raise KeyError("price")
        yield {"url": response.url, "number": 1}
        yield {"url": response.url, "number": 2}
        if "raises-late" in response.url:
            raise KeyError("price")

    def failed(self, failure):
        yield {"url": failure.request.url, "errback": failure.type.__name__}


class BrokenRoute:
    def process_request(self, request):
        raise JobFailed("proxy_error", "it hung up") from ConnectionResetError()


class Duplicates:
    """As in Scrapy's manual."""

    def __init__(self):
        self.seen = set()

    def process_item(self, item):
        if (key := repr(item)) in self.seen:
            raise DropItem("duplicate")
        self.seen.add(key)
        return item


class FailsOnce:
    def __init__(self):
        self.failed = set()

    def process_item(self, item):
        if "hiccup" in item["url"] and item["number"] == 2 and item["url"] not in self.failed:
            self.failed.add(item["url"])
            raise OSError("the database is away")
        return item
