import scrapy


class Footers(scrapy.Spider):
    name = "footers"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        yield {"url": response.url}
        yield {"url": "footer"}
        yield from response.follow_all(css="a")
