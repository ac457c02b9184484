"""Retries. Whether a job is retried is decided by ``policy/failures.py``, and it waits in Redis."""

from scrapy import Request
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from scrapy.http import Response

from crawler.download_state import RobotsRequest
from crawler.scheduling.scheduler import worker_of


class InlineRetryMiddleware(RetryMiddleware):
    """Scrapy's retry middleware, for downloads that are not jobs, such as a pipeline's images."""

    def _is_inline(self, request: Request) -> bool:
        is_job = request in worker_of(self.crawler).jobs.active
        return not (is_job or isinstance(request, RobotsRequest))

    def process_response(self, request: Request, response: Response) -> Request | Response:  # type: ignore[override]
        if response.status in self.retry_http_codes and self._is_inline(request):
            return super().process_response(request, response)
        return response

    def process_exception(  # type: ignore[override]
        self, request: Request, exception: Exception
    ) -> Request | Response | None:
        return super().process_exception(request, exception) if self._is_inline(request) else None
