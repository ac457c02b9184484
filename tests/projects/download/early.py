import scrapy


class Early(scrapy.Spider):
    name = "early"

    async def start(self):
        url, meta = self.settings["START_URL"], {"cookiejar": 1}
        login = scrapy.Request(url.replace("page/0", "login"), meta=meta)
        await self.crawler.engine.download_async(login)
        yield scrapy.Request(url, meta=meta)

    def parse(self, response):
        pass
