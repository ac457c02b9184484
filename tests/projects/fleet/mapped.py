from scrapy.spiders import SitemapSpider


class Mapped(SitemapSpider):
    name = "mapped"

    @property
    def sitemap_urls(self):
        return [self.settings["SITEMAP"]]

    def parse(self, response):
        yield {"url": response.url}
