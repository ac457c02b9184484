"""One spider for several shops: ``fleet crawl shop -a shop=north``. See docs/every-day.md."""

import scrapy

PRODUCT = {
    "type": "object",
    # Two shops may sell one article at different prices.
    "x-key": ["shop", "sku"],
    "required": ["shop", "sku", "price"],
    "properties": {
        "shop": {"type": "string"},
        "sku": {"type": "string", "minLength": 1},
        "price": {"type": "string", "format": "decimal"},
    },
}


class ShopSpider(scrapy.Spider):
    """Reads the catalogue that the setting ``SHOPS`` gives for its ``shop``."""

    name = "shop"
    schema_version = "product-v1"
    custom_settings = {"FLEET_SCHEMAS": {"product-v1": PRODUCT}}

    async def start(self):
        yield scrapy.Request(self.settings["SHOPS"][self.shop])

    def parse(self, response):
        yield from response.follow_all(css="a.product", callback=self.parse_product)
        yield from response.follow_all(css="a[rel=next]")

    def parse_product(self, response):
        yield {
            "shop": self.shop,
            "sku": response.css("[itemprop=sku]::text").get(),
            "price": response.css("[itemprop=price]::attr(content)").get(),
        }
