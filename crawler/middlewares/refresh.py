"""Follows a page's ``<meta http-equiv="refresh">``, unless that only reloads the page."""

from scrapy import Request
from scrapy.downloadermiddlewares.redirect import MetaRefreshMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse, Response
from scrapy.utils.response import get_meta_refresh

from crawler.frontier.jobs import canonical

#: A page that reloads within this many seconds may be setting a cookie, so it is asked once more.
_AT_ONCE = 5


class RefreshMiddleware(MetaRefreshMiddleware):
    """Scrapy's meta refresh middleware, for which a page that reloads itself is a page."""

    def process_response(self, request: Request, response: Response) -> Request | Response:  # type: ignore[override]
        try:
            result: Request | Response = super().process_response(request, response)
        except IgnoreRequest:
            # It has no redirect left, and a reload needs none.
            if self._reloads_in(request, response) is None:
                raise
            return response
        if result is response or (wait := self._reloads_in(request, response)) is None:
            return result
        was_reloaded = canonical(request.url) in map(
            canonical, request.meta.get("redirect_urls", ())
        )
        return result if wait < _AT_ONCE and not was_reloaded else response

    def _reloads_in(self, request: Request, response: Response) -> float | None:
        """None if the refresh leads to another request."""
        assert isinstance(response, HtmlResponse)
        ignored = self.crawler.settings.getlist("METAREFRESH_IGNORE_TAGS")
        wait, url = get_meta_refresh(response, ignore_tags=ignored)
        is_same = request.method == "GET" and canonical(url or "") == canonical(request.url)
        return wait if is_same else None
