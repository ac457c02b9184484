import asyncio
import json

import scrapy

PRODUCT = {
    "type": "object",
    "properties": {"sku": {"type": "string"}, "price": {"type": "number"}, "in_stock": {}},
    "x-key": "sku",
    "x-volatile": ["in_stock"],
}


class Shop(scrapy.Spider):
    """Every page is JSON, with any of: products, links to their pages, and further listings."""

    name = "shop"
    schema_version = "product-v1"
    shop = "main"

    @classmethod
    def update_settings(cls, settings):
        super().update_settings(settings)
        settings.set("FLEET_SCHEMAS", {"product-v1": PRODUCT}, "spider")

    async def start(self):
        url = f"{self.settings['SHOP_URL']}{self.shop}"
        yield scrapy.Request(url, dont_filter=True, meta={"revisit_after": 0})

    def parse(self, response):
        page = json.loads(response.text)
        yield from page.get("products", ())
        yield from response.follow_all(page.get("links", ()), self.parse_product)
        yield from response.follow_all(page.get("listings", ()), meta={"revisit_after": 0})

    async def parse_product(self, response):
        page = json.loads(response.text)
        if page.get("hang"):
            await asyncio.Event().wait()
        related = response.follow_all(page.get("related", ()), self.parse_product)
        return [*page.get("products", ()), *related]
