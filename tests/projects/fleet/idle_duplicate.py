import scrapy

from tests.projects.fleet.with_errback import Own


class Idling(Own):
    name = "own"

    async def parse(self, response):
        yield {"url": response.url, "status": response.status}
        self.crawler.signals.connect(self.idle, scrapy.signals.spider_idle)

    def idle(self):
        self.crawler.engine.crawl(scrapy.Request(self.settings["START_URL"]))
