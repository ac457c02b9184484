import sys

import scrapy


class Alone(scrapy.Spider):
    name = "alone"
    custom_settings = {
        "ADDONS": {"crawler.Fleet": 0},
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
    }

    async def start(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        yield from response.follow_all(css="a")


if __name__ == "__main__":
    from scrapy.crawler import CrawlerProcess

    process = CrawlerProcess()
    process.crawl(Alone, url=sys.argv[1])
    process.start()
