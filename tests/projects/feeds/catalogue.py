"""Items of every kind, and ways to die while they are spooled or written."""

import os
import signal
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import scrapy
from scrapy.exporters import JsonLinesItemExporter


class Product(scrapy.Item):
    url = scrapy.Field()
    price = scrapy.Field(serializer=lambda price: f"EUR {price:.2f}")
    sizes = scrapy.Field()
    seen = scrapy.Field()


@dataclass
class Review:
    stars: int
    day: date
    url: str


class EvenStars:
    def __init__(self, feed_options):
        pass

    def accepts(self, item):
        return isinstance(item, Review) and item.stars % 2 == 0


def shouted(params, spider):
    return params | {"shop": spider.shop.upper()}


def is_first(name):
    try:
        os.close(os.open(name, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def die_once(name):
    if is_first(name):
        os.kill(os.getpid(), signal.SIGKILL)


class Dying(JsonLinesItemExporter):
    """Kills the first writer at its 25th item."""

    exported = 0

    def export_item(self, item):
        super().export_item(item)
        Dying.exported += 1
        if Dying.exported == 25:
            self.file.flush()
            die_once("writer-died")


class FailsOnce:
    """Has the fourth page run again, after its product has reached the spool."""

    def process_item(self, item):
        if isinstance(item, Review) and item.stars == 3 and is_first("failed"):
            raise OSError("once")
        return item


class Catalogue(scrapy.Spider):
    name = "catalogue"
    shop = "north"

    async def start(self):
        yield {"zebra": (1, 2), "apple": None, "url": "start"}
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        number = int(response.url.rpartition("/")[2])
        seen = datetime(2025, 1, 1, number % 24, tzinfo=UTC)
        yield Product(seen=seen, url=response.url, price=Decimal(number) / 4, sizes=("S", 1.5))
        yield Review(number, date(2025, 2, 1), response.url)
        if number == self.settings.getint("ODD_AT", -1):
            yield {"url": response.css("title")[0]}
        if number == self.settings.getint("DIE_AT", -1):
            die_once("worker-died")
        for link in response.css("a::attr(href)").getall():
            yield scrapy.Request(link, priority=-int(link.rpartition("/")[2]))
