import scrapy


class Listed(scrapy.Spider):
    """Fetches ``pages`` pages of a ``shop``."""

    name = "listed"
    shop = "main"
    pages = 4

    async def start(self):
        for number in range(int(self.pages)):
            yield scrapy.Request(f"{self.settings['START_URL']}?{self.shop}={number}")

    def parse(self, response):
        yield {"url": response.url, "shop": self.shop}
