"""What the downloader middlewares, and the extension behind some, have in common."""

from functools import cached_property
from typing import Self

from scrapy.crawler import Crawler

from crawler.scheduling.scheduler import worker_of
from crawler.scheduling.worker import Worker


class FleetMiddleware:
    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @cached_property
    def worker(self) -> Worker:
        """Middlewares are built before the scheduler."""
        return worker_of(self.crawler)
