"""A spider whose project notes all that its middlewares and signal receivers are shown."""

import json
from collections import defaultdict
from pathlib import Path

import scrapy
from scrapy import signals

SEEN = defaultdict(list)
OF_A_DOWNLOAD = (
    "request_reached_downloader",
    "response_downloaded",
    "request_left_downloader",
    "response_received",
)


class Watcher:
    """Both a spider middleware and a downloader middleware."""

    async def process_spider_output(self, response, result):
        async for one in result:
            if isinstance(one, scrapy.Request):
                SEEN[response.url].append(f"link {one.url} {one.headers['Referer']}")
            yield one

    def process_request(self, request):
        SEEN[request.url].append("process_request")

    def process_response(self, request, response):
        SEEN[request.url].append("process_response")
        return response


class Watched(scrapy.Spider):
    name = "watched"
    custom_settings = {
        "SPIDER_MIDDLEWARES": {Watcher: 543},
        "DOWNLOADER_MIDDLEWARES": {Watcher: 543},
    }

    async def start(self):
        for name in (*OF_A_DOWNLOAD, "item_scraped"):
            self.crawler.signals.connect(self.note, getattr(signals, name))
        yield scrapy.Request(self.settings["START_URL"])

    def note(self, signal, request=None, response=None):
        name = next(name for name, one in vars(signals).items() if one is signal)
        SEEN[(request or response).url].append(name)

    def parse(self, response):
        yield {"url": response.url}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link)

    def closed(self, reason):
        SEEN["filtered"] = self.crawler.stats.get_value("dupefilter/filtered")
        Path("seen.json").write_text(json.dumps(SEEN))
