import scrapy


class Chatty(scrapy.Spider):
    name = "chatty"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"] + "?api_key=in-the-query")

    def parse(self, response):
        self.logger.info("Reading\nwith %s", self.settings["PARTNER_TOKEN"])
        if response.url.endswith("/3"):
            raise ValueError("cannot use " + self.settings["REDIS_URL"])
        yield from response.follow_all(css="a")
