"""What the downloader middlewares have in common."""

from scrapy.crawler import Crawler

from crawler.components import FromCrawler
from crawler.download.extension import when_built
from crawler.download_state import DownloadStates
from crawler.scheduling.worker import Worker


class FleetMiddleware(FromCrawler):
    """A downloader middleware. An ``open`` method is handed the parts that it names, if any."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        when_built(crawler, self._take_worker)
        if hasattr(self, "open"):
            when_built(crawler, self.open)

    def _take_worker(self, worker: Worker, states: DownloadStates) -> None:
        self.worker, self.states = worker, states
