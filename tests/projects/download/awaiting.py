import gc
import weakref

import scrapy

PATHS = ("/plain", "/hop", "/dropped")


class Awaiting(scrapy.Spider):
    """Awaits downloads that are no jobs, and counts those that the worker has let go of."""

    name = "awaiting"

    async def start(self):
        self.requests = weakref.WeakSet()
        yield scrapy.Request(self.settings["START_URL"])

    async def parse(self, response):
        for path in PATHS:
            self.requests.add(inner := scrapy.Request(response.urljoin(path)))
            inner.meta.update(playwright=True, dont_retry=True)
            try:
                yield {"url": (await self.crawler.engine.download_async(inner)).url}
            except scrapy.exceptions.DownloadFailedError:
                self.crawler.stats.inc_value("inner/failed")

    def closed(self, reason):
        gc.collect()
        self.crawler.stats.set_value("inner/freed", len(PATHS) - len(self.requests))
