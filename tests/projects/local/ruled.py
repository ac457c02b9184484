"""A test deploys it with a rule added at the top."""

from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule


class Ruled(CrawlSpider):
    name = "ruled"
    rules = (
        # NEW RULE
        Rule(LinkExtractor("/product/"), "read", cb_kwargs={"kind": "product"}),
        Rule(LinkExtractor("/review/"), "read", cb_kwargs={"kind": "review"}),
    )

    def read(self, response, kind):
        yield {"url": response.url, "got": kind}
