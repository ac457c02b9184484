from scrapy import signals
from scrapy.exceptions import StopDownload

from tests.projects.fleet.listed import Listed


class StopsVideos(Listed):
    name = "videos"

    async def start(self):
        self.crawler.signals.connect(self.only_text, signals.headers_received)
        async for request in super().start():
            if "bad-timeout" in request.url:
                request.meta["download_timeout"] = "soon"
            yield request

    def only_text(self, headers):
        if b"video" in headers["Content-Type"]:
            raise StopDownload(fail=True)
