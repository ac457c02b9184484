from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import Rule
from scrapy_redis.spiders import RedisCrawlSpider


class Ruled(RedisCrawlSpider):
    name = "ruled"
    rules = [Rule(LinkExtractor(), callback="page", follow=True)]

    def page(self, response):
        yield {"url": response.url}
