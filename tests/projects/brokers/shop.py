import scrapy


class Shop(scrapy.Spider):
    name = "shop"

    async def start(self):
        if url := self.settings["START_URL"]:
            yield scrapy.Request(url, self.parse_shelf, cb_kwargs={"aisle": (4, "b")})

    def parse_shelf(self, response, aisle):
        yield {"url": response.url, "aisle": repr(aisle)}
