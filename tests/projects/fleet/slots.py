import scrapy


class Slots(scrapy.Spider):
    name = "slots"

    async def start(self):
        for host in range(1, 6):
            for n in range(6):
                url = self.settings["START_URL"].replace(".1:", f".{host}:")
                meta = {"download_slot": "pair"} if host > 3 else {}
                yield scrapy.Request(f"{url}?{n}", meta=meta)

    def parse(self, response):
        pass
