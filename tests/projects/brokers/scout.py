import scrapy


class Scout(scrapy.Spider):
    name = "scout"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        links = set(response.css("a::attr(href)").getall()) - {response.url}
        yield from response.follow_all(links, meta={"fleet_task": {"from": "front"}})
