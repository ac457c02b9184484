"""Answers the requests of ``scrapy check`` with the demo site's pages, without a network."""

from datetime import UTC, datetime

from scrapy import Request
from scrapy.http import Response
from scrapy.responsetypes import responsetypes

from crawler.demo.content import Content
from crawler.demo.newsroom import invent_stories


class DemoPages:
    """A downloader middleware."""

    def __init__(self) -> None:
        today = datetime.now(UTC).date()
        self._content = Content(invent_stories([today], 6), today)

    def process_request(self, request: Request) -> Response:
        page = self._content.page(request.url)
        if page is None:
            return Response(request.url, status=404)
        kind = responsetypes.from_content_type(page.content_type)
        headers = {"Content-Type": page.content_type}
        return kind(request.url, headers=headers, body=page.text.encode())
