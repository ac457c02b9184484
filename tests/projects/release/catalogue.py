"""A shop of listings and products. It runs under every release."""

import scrapy

PRODUCT = {"type": "object", "x-key": "sku", "required": ["sku", "price"]}


class Catalogue(scrapy.Spider):
    name = "catalogue"
    schema_version = "product-v1"
    custom_settings = {"FLEET_SCHEMAS": {"product-v1": PRODUCT}}

    async def start(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        if sku := response.css("h1::text").get():
            yield {"sku": sku, "price": int(response.css("b::text").get())}
        yield from response.follow_all(css="a")
