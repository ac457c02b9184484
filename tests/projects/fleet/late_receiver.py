"""Asks for one page twice. A receiver, connected once the spider is open, lets both through."""

import scrapy
from scrapy import signals


class LateReceiver(scrapy.Spider):
    name = "late_receiver"

    async def start(self):
        self.crawler.signals.connect(self.scheduled, signals.request_scheduled)
        yield scrapy.Request(self.settings["SITE"] + "/first")

    def scheduled(self, request):
        request.dont_filter = request.meta.get("is_wanted_again", False)

    def parse(self, response):
        if response.url.endswith("/first"):
            yield response.follow("/twice")
            yield response.follow("/twice", meta={"is_wanted_again": True})
