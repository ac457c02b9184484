import scrapy


class Phases(scrapy.Spider):
    name = "phases"
    phase = 0

    async def start(self):
        self.crawler.signals.connect(self.idle, scrapy.signals.spider_idle)
        yield {"url": "from start"}

    def idle(self):
        self.phase += 1
        if self.phase < 3:
            self.crawler.engine.crawl(scrapy.Request(self.settings["START_URL"] + f"?{self.phase}"))

    def parse(self, response):
        yield {"url": response.url[-1]}
