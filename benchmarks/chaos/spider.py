"""The spider of the pace trials. It asks for ``URLS``, and stops the download of any video.

Its other faults are brought on by a page's path, or by a setting.
"""

import resource
from itertools import count

from scrapy import Request, Spider, signals
from scrapy.exceptions import StopDownload


class Paced(Spider):
    name = "paced"

    async def start(self):
        if files := self.settings.getint("OPEN_FILES"):
            resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
        self.crawler.signals.connect(self.only_text, signals.headers_received)
        for url in self.settings["URLS"]:
            yield Request(url)
        if endless := self.settings["ENDLESS_URL"]:
            for number in count():
                yield Request(f"{endless}?{number}")

    def only_text(self, headers):
        if b"video" in (headers.get("Content-Type") or b""):
            raise StopDownload(fail=True)

    def parse(self, response):
        while response.url.endswith("/spins"):
            pass
        if response.url.endswith("/floods"):
            url, requests, size = self.settings["FLOOD"]
            for number in range(requests):
                yield Request(f"{url}?{number}", method="POST", body=b"x" * size)
        yield {"url": response.url}
