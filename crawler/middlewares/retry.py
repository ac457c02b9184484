"""Scrapy's own retries, kept for downloads that are not jobs, such as a pipeline's images."""

from typing import Any

from scrapy import Request
from scrapy.downloadermiddlewares.retry import RetryMiddleware

from crawler.middlewares.politeness import ROBOTS_FETCH
from crawler.scheduling.scheduler import worker_of


class InlineRetry(RetryMiddleware):
    """A job is retried from Redis instead, after a wait."""

    def _retry(self, request: Request, reason: Any) -> Request | None:
        if request in worker_of(self.crawler).jobs.active or ROBOTS_FETCH in request.meta:
            return None
        return super()._retry(request, reason)
