import scrapy


class Seeded(scrapy.Spider):
    name = "seeded"

    def parse(self, response):
        yield {"url": response.url}
