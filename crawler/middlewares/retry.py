"""Scrapy's own retries, kept for downloads that are not jobs, such as a pipeline's images."""

from scrapy import Request
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from scrapy.http import Response

from crawler.middlewares.politeness import ROBOTS_FETCH
from crawler.scheduling.scheduler import worker_of


class InlineRetry(RetryMiddleware):
    """A job is retried from Redis instead, after a wait."""

    def _is_inline(self, request: Request) -> bool:
        return (
            request not in worker_of(self.crawler).jobs.active and ROBOTS_FETCH not in request.meta
        )

    def process_response(self, request: Request, response: Response) -> Request | Response:  # type: ignore[override]
        if response.status in self.retry_http_codes and self._is_inline(request):
            return super().process_response(request, response)
        return response

    def process_exception(
        self, request: Request, exception: Exception
    ) -> Request | Response | None:  # type: ignore[override]
        return super().process_exception(request, exception) if self._is_inline(request) else None
