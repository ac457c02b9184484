from itertools import count
from pathlib import Path

import scrapy
from scrapy import signals


class ManyStarts(scrapy.Spider):
    """Starts with ``COUNT`` pages of ``START_URL``, or no end of them, and then ``LAST_URLS``."""

    name = "many_starts"

    async def start(self):
        settings = self.settings
        with Path("yielded").open("wb", buffering=0) as yielded:
            for number in range(settings["COUNT"]) if settings["COUNT"] else count():
                if settings.getbool("IS_LAZY") and self.crawler.engine.needs_backout():
                    await self.crawler.signals.wait_for(signals.scheduler_empty)
                yielded.write(b".")
                meta = {"padding": "x" * settings.getint("PADDING")}
                yield scrapy.Request(f"{settings['START_URL']}?{number}", meta=meta)
        for url in settings.getlist("LAST_URLS"):
            yield scrapy.Request(url)

    def parse(self, response):
        yield {"url": response.url, "yielded": Path("yielded").stat().st_size}
