import scrapy


class Hopeless(scrapy.Spider):
    name = "hopeless"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])
        if self.settings.getbool("START_RAISES"):
            raise RuntimeError("the list of shops is missing")

    def parse(self, response):
        yield {"url": response.url}
