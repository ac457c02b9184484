import scrapy


class Again(scrapy.Spider):
    name = "again"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"], dont_filter=True)

    def parse(self, response):
        yield {"url": response.url}
        for link in response.css("a::attr(href)").getall():
            meta = {"revisit_after": "7d"} if link.endswith("/3") else {}
            yield response.follow(link, meta=meta)
