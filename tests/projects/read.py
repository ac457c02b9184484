import scrapy


class Read(scrapy.Spider):
    name = "read"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        text = response.css("p::text").get()
        yield {"url": response.url, "text": text, "rendered": "playwright" in response.flags}
        yield from response.follow_all(css="a")
