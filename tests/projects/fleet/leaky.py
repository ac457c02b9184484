"""A spider that counts what its downloads and idle handler are shown of other jobs' contexts."""

from contextvars import ContextVar

import scrapy
from scrapy import signals

from crawler.pipelines.dedupe import Dedupe
from crawler.scheduling.job import current_source

PAGE = ContextVar("page", default=None)


class OddPagesOnly(Dedupe):
    async def process_item(self, item):
        PAGE.set(item["url"])
        return await super().process_item(item) if item["url"][-1] in "13579" else item


class Leaky(scrapy.Spider):
    name = "leaky"
    custom_settings = {"ITEM_PIPELINES": {OddPagesOnly: 100}}

    async def start(self):
        for signal in (signals.request_reached_downloader, signals.spider_idle):
            self.crawler.signals.connect(self.look, signal)
        for url in self.settings["URLS"]:
            yield scrapy.Request(url)

    def look(self):
        is_clean = PAGE.get() is None and current_source.get() is None
        self.crawler.stats.inc_value("context/clean" if is_clean else "context/leaked")

    def parse(self, response):
        yield {"url": response.url}
