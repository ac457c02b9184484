"""A spider with a schema of its own: products, each with a price, a currency and a unit.

fleet runspider examples/product_spider.py -a url=https://shop.example/catalogue
fleet export products -o products.csv
"""

from decimal import Decimal, InvalidOperation

import scrapy

PRODUCT = {
    "type": "object",
    "x-key": "sku",
    # Stock moves all day, and is no reason for a revision.
    "x-volatile": ["in_stock"],
    "required": ["sku", "name", "price", "currency", "unit"],
    "properties": {
        "sku": {"type": "string", "minLength": 1},
        "name": {"type": "string", "format": "real-text"},
        "price": {"type": "string", "format": "decimal"},
        "currency": {"type": "string", "format": "currency"},
        "unit": {"type": "string", "format": "unit"},
        "in_stock": {"type": ["integer", "null"], "minimum": 0},
    },
}


class ProductSpider(scrapy.Spider):
    name = "products"
    schema_version = "product-v1"
    custom_settings = {"FLEET_SCHEMAS": {"product-v1": PRODUCT}}

    def __init__(self, url=None, **kwargs):
        super().__init__(**kwargs)
        self.start_urls = [url] if url else []

    def parse(self, response):
        yield from response.follow_all(css="a.product", callback=self.parse_product)
        yield from response.follow_all(css="a[rel=next]")

    def parse_product(self, response):
        stock = response.css(".stock::text").re_first(r"\d+")
        yield {
            "sku": response.css("[itemprop=sku]::text").get(),
            "name": response.css("h1::text").get(),
            "price": exact(response.css("[itemprop=price]::attr(content)").get()),
            "currency": response.css("[itemprop=priceCurrency]::attr(content)").get(),
            "unit": response.css("[itemprop=unitText]::text").get(),
            "in_stock": int(stock) if stock else None,
        }


def exact(text):
    """A Decimal, never a float. Anything else is left for the schema to refuse and explain."""
    try:
        return Decimal(text)
    except (InvalidOperation, TypeError):
        return text
