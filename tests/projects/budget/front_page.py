import scrapy


class FrontPage(scrapy.Spider):
    name = "walk"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"], dont_filter=True)

    def parse(self, response):
        yield {"url": response.url}
        yield from response.follow_all(css="a")
