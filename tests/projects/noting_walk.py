import os
import sys
import time

import scrapy

while "--follow-run" in sys.argv and os.path.exists("followers-wait"):
    time.sleep(0.05)


def note(name, text):
    with open(name, "a") as file:
        print(text, file=file)


class Walk(scrapy.Spider):
    name = "walk"
    label = None

    async def start(self):
        note("starts", os.getpid())
        if os.path.exists("crash"):
            os._exit(0)
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        yield {"url": response.url, "pid": os.getpid(), "label": self.label}
        yield from response.follow_all(css="a")

    def closed(self, reason):
        note("closes", reason)
