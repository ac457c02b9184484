"""Its download handler is the site, so that no job names a port."""

import asyncio
from datetime import UTC, date, datetime
from decimal import Decimal

import scrapy
from scrapy.http import HtmlResponse

SITE = "http://shop.invalid"
VALUES = {
    "text": "café",
    "bytes": b"\xff\0",
    "tuple": (1, 2.5, None),
    "set": {3},
    "day": date(2025, 3, 1),
    "time": datetime(2025, 3, 1, 12, tzinfo=UTC),
    "price": Decimal("4.20"),
}


class Site:
    lazy = False

    @classmethod
    def from_crawler(cls, crawler):
        site = cls()
        site.is_saving = crawler.settings.getbool("SAVING")
        return site

    async def download_request(self, request):
        path, status = request.url.removeprefix(SITE), 200
        if self.is_saving:
            status = {"/delayed": 500, "/dead": 403, "/skipped": 404}.get(path, 200)
            if path == "/leased":
                await asyncio.Event().wait()
        headers = {"Set-Cookie": "from=" + path, "ETag": '"1"'}
        body = "<p>A page of the café.</p>".encode()
        return HtmlResponse(request.url, status=status, headers=headers, body=body)

    async def close(self):
        pass


class Sample(scrapy.Spider):
    name = "sample"

    async def start(self):
        for path in ("/seen", "/delayed", "/dead", "/skipped", "/leased"):
            yield scrapy.Request(SITE + path, meta={"note": path})
        yield scrapy.Request(SITE + "/revisited", meta={"revisit_after": 3600})
        yield scrapy.Request(SITE + "/login", self.logged_in, meta={"session_key": "ann"})
        yield scrapy.Request(
            SITE + "/queued",
            self.queued,
            "POST",
            body="a=1",
            priority=5,
            meta={"fleet_pool": "later"},
            cb_kwargs={"values": VALUES},
        )

    def parse(self, response, **more):
        sent = response.request.headers.to_unicode_dict()
        yield {
            "url": response.url,
            "crawl": self.settings["FLEET_CRAWL"],
            "shop": self.shop,
            "cookie": sent.get("Cookie"),
            "etag": sent.get("If-None-Match"),
            **more,
        }

    def logged_in(self, response):
        yield response.follow("/account", meta={"fleet_pool": "later"})

    def queued(self, response, values):
        request = response.request
        yield from self.parse(response, sent=repr((request.method, request.body, values)))
        yield from response.follow_all(["/seen", "/new"])
