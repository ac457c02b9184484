import scrapy


class Inline(scrapy.Spider):
    name = "inline"

    async def start(self):
        for n in range(4):
            yield scrapy.Request(self.settings["START_URL"].replace("page/0", f"go/{n}"))

    async def parse(self, response):
        extra = await self.crawler.engine.download_async(scrapy.Request(response.url + "?x"))
        yield {"url": response.url, "extra": extra.status}
