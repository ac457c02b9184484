"""A site of ready-made pages, cheap enough to serve that it is never the limit."""

import asyncio
import random
import threading
import time

import uvloop

from tests.support.servers import free_port

HOSTS = 32
PAGE_BYTES = 20_000
BRANCHES = 10
_PARAGRAPH = "<p>" + "The harbour board met again and <em>put off</em> the vote. " * 8 + "</p>\n"
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\nContent-Length: %d\r\n\r\n"
_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"


class Site:
    """``pages`` pages with ``links`` links each, or with ``links=0`` a tree."""

    def __init__(self, pages: int, links: int):
        self.port = free_port()
        self.pages, self.links = pages, links
        self.answers = {b"/page/%d" % number: self._render(number) for number in range(pages)}
        self.requests: list[bytes] = []
        self.first_request_at = 0.0

    def url(self, number: int) -> str:
        return f"http://127.0.0.{number % HOSTS + 1}:{self.port}/page/{number}"

    def _targets(self, number: int) -> list[int]:
        if not self.links:
            first = number * BRANCHES + 1
            return list(range(first, min(first + BRANCHES, self.pages)))
        # The link to the next page makes sure that every page can be reached.
        others = random.Random(number).choices(range(self.pages), k=self.links - 1)
        return [(number + 1) % self.pages, *others]

    def _render(self, number: int) -> bytes:
        links = "".join(f'<a href="{self.url(to)}">Page {to}</a>\n' for to in self._targets(number))
        text = _PARAGRAPH * round((PAGE_BYTES - len(links)) / len(_PARAGRAPH))
        page = f"<html><head><title>Page {number}</title></head><body>{text}{links}</body></html>"
        return _HEAD % len(page) + page.encode()

    def __enter__(self):
        self._loop = uvloop.new_event_loop()
        hosts = [f"127.0.0.{index + 1}" for index in range(HOSTS)]
        listening = self._loop.create_server(lambda: _Connection(self), hosts, self.port)
        self._server = self._loop.run_until_complete(listening)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        self._loop.close()


class _Connection(asyncio.Protocol):
    def __init__(self, site: Site):
        self.site = site
        self.unread = b""

    def connection_made(self, transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        *requests, self.unread = (self.unread + data).split(b"\r\n\r\n")
        for request in requests:
            if not self.site.requests:
                self.site.first_request_at = time.time()
            path = request.split(b" ", 2)[1]
            self.site.requests.append(path)
            self.transport.write(self.site.answers.get(path, _NOT_FOUND))
