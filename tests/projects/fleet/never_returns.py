import re
import time
from pathlib import Path

import scrapy


def hang(how):
    with Path("hangs").open("a") as hangs:
        hangs.write(f"{how}\n")
    if how == "regex":
        re.match(r"(a+)+$", "a" * 100 + "!")
    time.sleep(1000)


class NeverReturns(scrapy.Spider):
    """The callback of page 3 hangs in a regular expression, and the pipeline on page 7."""

    name = "never_returns"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"], errback=self.failed)

    def failed(self, failure):
        yield {"url": failure.request.url}

    def parse(self, response):
        if response.url.endswith("/page/3"):
            hang("regex")
        yield {"url": response.url}
        yield from response.follow_all(css="a")


class Sleeps:
    def process_item(self, item):
        if item["url"].endswith("/page/7"):
            hang("sleep")
        return item
