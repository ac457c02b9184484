"""Answers the requests of ``scrapy check`` with the demo site's pages, without a network."""

from scrapy import Request
from scrapy.http import Response
from scrapy.responsetypes import responsetypes

from crawler.dates import today
from crawler.demo.content import Content
from crawler.demo.newsroom import invent_stories


class DemoPages:
    """A downloader middleware that answers from the demo site's content."""

    def __init__(self) -> None:
        day = today()
        self._content = Content(invent_stories([day], 6), day)

    def process_request(self, request: Request) -> Response:
        page = self._content.page(request.url)
        if page is None:
            return Response(request.url, status=404)
        kind = responsetypes.from_content_type(page.content_type)
        headers = {"Content-Type": page.content_type}
        return kind(request.url, headers=headers, body=page.text.encode())
