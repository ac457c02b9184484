"""What our extensions, middlewares and pipelines have in common."""

from typing import Self

from scrapy.crawler import Crawler


class FromCrawler:
    """The base of a Scrapy component whose constructor takes the crawler and nothing else."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)  # type: ignore[call-arg]
