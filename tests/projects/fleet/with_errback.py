import scrapy


class Own(scrapy.Spider):
    name = "own"
    allowed_domains = ["127.0.0.1"]

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"], errback=self.failed)

    def failed(self, failure):
        yield {"url": "errback"}

    async def parse(self, response):
        yield {"url": response.url, "status": response.status}
