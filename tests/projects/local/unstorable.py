"""Each page under /KIND/ leads to the next by a request that cannot be stored."""

import re
from functools import partial

import scrapy
from itemloaders.processors import TakeFirst
from scrapy.loader import ItemLoader
from scrapy.spiders import SitemapSpider

KINDS = ("lambda", "partial", "loader", "selector", "request", "inline")


def in_sitemap(response):
    yield {"url": response.url, "got": "sitemap"}


def resume(response, steps):
    """What inline_requests does: each request that a generator yields gets it its response."""
    step = steps.send(response)
    if isinstance(step, scrapy.Request):
        step.callback = partial(resume, steps=steps)
    yield step


class Unstorable(SitemapSpider):
    name = "unstorable"
    sitemap_rules = [(re.compile("/sitemap/"), in_sitemap)]

    async def start(self):
        site = self.settings["SITE"]
        yield scrapy.Request(f"{site}/sitemap.xml", self._parse_sitemap)
        for kind in KINDS:
            yield scrapy.Request(f"{site}/{kind}/", getattr(self, f"by_{kind}"))
        yield scrapy.Request(f"{site}/start/last", lambda last: self.item(last, "start"))

    def item(self, response, got):
        yield {"url": response.url, "got": got}

    def by_lambda(self, response):
        def second(page):
            yield page.follow("last", lambda last: self.item(last, "lambda"))
            yield page.follow("second", second)

        yield response.follow("second", second)

    def by_partial(self, response):
        yield response.follow("moved", partial(self.item, got="partial"))

    def by_loader(self, response):
        loader = ItemLoader({}, response=response)
        loader.default_output_processor = TakeFirst()
        loader.add_value("got", "loader")
        yield response.follow("last", self.load, meta={"loader": loader})

    def load(self, response):
        response.meta["loader"].add_value("url", response.url)
        yield response.meta["loader"].load_item()

    def by_selector(self, response):
        yield response.follow("last", self.select, meta={"row": scrapy.Selector(text="selector")})

    def select(self, response):
        return self.item(response, response.meta["row"].xpath("string()").get())

    def by_request(self, response):
        yield response.follow("last", self.look_back, meta={"first": response.request})

    def look_back(self, response):
        return self.item(response, response.meta["first"].url.split("/")[-2])

    def by_inline(self, response):
        def steps():
            second = yield response.follow("second")
            last = yield second.follow("last")
            yield {"url": last.url, "got": "inline"}

        return resume(None, steps())
