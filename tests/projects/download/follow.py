import scrapy


class Follow(scrapy.Spider):
    name = "follow"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        yield {"url": response.url}
        yield from response.follow_all(css="a")
