"""The spider of a chaos run."""

import asyncio
import re
from pathlib import Path

from scrapy import Request, Spider

_TITLE, _LINK = re.compile("<title>(.*?)</title>"), re.compile('href="(.*?)"')


class Walker(Spider):
    name = "walker"

    async def start(self):
        for url in self.settings["START_URLS"]:
            yield Request(url)
        # A worker that started after the end would begin a second run, and mend the first's losses.
        while not Path(self.settings["LAST_FAULT_FILE"]).exists():
            await asyncio.sleep(0.2)

    def parse(self, response):
        yield {"url": response.url, "title": _TITLE.search(response.text)[1]}
        for link in _LINK.findall(response.text):
            yield Request(link)
