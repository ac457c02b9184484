import scrapy


class Sloppy(scrapy.Spider):
    name = "sloppy"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        yield {"schema_version": "article-v1", "url": response.url}
