import scrapy


class Onsite(scrapy.Spider):
    name = "onsite"
    allowed_domains = ("127.0.0.1",)

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])
        yield scrapy.Request(self.settings["START_URL"].replace("127.0.0.1", "127.0.0.9"))

    def parse(self, response):
        yield {"url": response.url}
        yield from response.follow_all(css="a")


class FailsOnce:
    def __init__(self):
        self.failed = set()

    def process_item(self, item):
        if item["url"] not in self.failed:
            self.failed.add(item["url"])
            raise OSError("the database is away")
        return item
