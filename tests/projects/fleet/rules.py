import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule


class Rules(CrawlSpider):
    name = "rules"
    rules = [Rule(LinkExtractor(), callback="page", cb_kwargs={"kind": (1, 2)}, follow=True)]

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def page(self, response, kind):
        yield {"url": response.url, "depth": response.meta["depth"], "same": kind == (1, 2)}
