import scrapy


class Twice(scrapy.Spider):
    name = "twice"

    async def start(self):
        for number in range(300):
            yield scrapy.Request(f"{self.settings['START_URL']}?{number}")
        raise scrapy.exceptions.CloseSpider("so that start() runs again")

    def parse(self, response):
        yield {"url": response.url}
