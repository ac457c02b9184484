"""Its download handler is the site, as it is on the night that ``NIGHT`` names."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import scrapy
from scrapy.http import HtmlResponse

SITE = "http://shop.invalid"


@dataclass
class Offer:
    path: str
    price: Decimal
    sizes: tuple = (1, 2.5)


class Site:
    lazy = False

    @classmethod
    def from_crawler(cls, crawler):
        site = cls()
        site.night = crawler.settings["NIGHT"]
        return site

    async def download_request(self, request):
        path = request.url.removeprefix(SITE)
        if (self.night, path) == ("saved", "/slow"):
            await asyncio.Event().wait()
        links = ["/café", "/slow", "/missing", *["/dropped"] * (self.night == "first")]
        body = "".join(f'<a href="{link}">more</a>' for link in links)
        status = 404 if path == "/missing" and self.night != "first" else 200
        return HtmlResponse(request.url, status=status, body=body, encoding="utf-8")

    async def close(self):
        pass


class Nightly(scrapy.Spider):
    name = "nightly"

    async def start(self):
        yield scrapy.Request(f"{SITE}/")

    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.product)

    def product(self, response):
        yield Offer(response.url.removeprefix(SITE), Decimal("4.20"))
