"""The spider of the pace trials. It asks for ``URLS``, and stops the download of any video."""

from scrapy import Request, Spider, signals
from scrapy.exceptions import StopDownload


class Paced(Spider):
    name = "paced"

    async def start(self):
        self.crawler.signals.connect(self.only_text, signals.headers_received)
        for url in self.settings["URLS"]:
            yield Request(url)

    def only_text(self, headers):
        if b"video" in (headers.get("Content-Type") or b""):
            raise StopDownload(fail=True)

    def parse(self, response):
        yield {"url": response.url}
