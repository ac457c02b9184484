import scrapy


class Sizes(scrapy.Spider):
    name = "sizes"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        return [{"text": "x" * size} for size in (1, 2**24, 2)]
