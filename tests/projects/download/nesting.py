import scrapy


class Nesting(scrapy.Spider):
    name = "nesting"

    async def start(self):
        meta = {"playwright": True, "playwright_include_page": True}
        for number in (1, 2):
            yield scrapy.Request(f"{self.settings['START_URL']}?{number}", meta=meta)

    async def parse(self, response):
        inner = scrapy.Request(response.url + "-inner", meta={"playwright": True})
        yield {"url": (await self.crawler.engine.download_async(inner)).url}
