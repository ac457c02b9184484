import scrapy


class Scrub:
    def process_item(self, item):
        return item | {"phone": "hidden"}


class FailAtFirst:
    has_failed = False

    def process_item(self, item):
        if not self.has_failed:
            self.has_failed = True
            raise OSError("not yet")
        return item


class People(scrapy.Spider):
    name = "people"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        return [{"phone": "1"}, {"phone": "1"}]
