"""A site of ready-made pages, cheap enough to serve that it is never the limit."""

import asyncio
import gzip
import random
import re
import ssl
import threading
import time
from pathlib import Path

import trustme
import uvloop

from tests.support.servers import free_port

HOSTS = 32
PAGE_BYTES = 20_000
BRANCHES = 10
_PARAGRAPH = "<p>" + "The harbour board met again and <em>put off</em> the vote. " * 8 + "</p>\n"
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\nContent-Length: %d\r\n"
_HREF = re.compile(
    rb"""(<(?:a|area)\s[^>]*?(?<![\w-])href\s*=\s*)("[^"]*"|'[^']*'|[^\s>]+)""", re.I
)
_BASE_OR_REFRESH = re.compile(rb"<base\s[^>]*>|<meta\s[^>]*refresh[^>]*>", re.I)
_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"


class Site:
    """``pages`` pages with ``links`` links each, or with ``links=0`` a tree."""

    hosts = HOSTS

    def __init__(self, pages: int, links: int = 0, tls: bool = False):
        self.port, self.scheme = free_port(), "https" if tls else "http"
        self.pages, self.links = pages, links
        self.answers = {self.path(number).encode(): self._render(number) for number in range(pages)}
        self.requests: list[bytes] = []
        self.first_request_at = 0.0

    def path(self, number: int) -> str:
        return f"/page/{number}"

    def origin(self, number: int) -> str:
        return f"{self.scheme}://127.0.0.{number % self.hosts + 1}:{self.port}"

    def url(self, number: int) -> str:
        return self.origin(number) + self.path(number)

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
        return _HEAD % len(page) + b"\r\n" + page.encode()

    def __enter__(self):
        self._loop = uvloop.new_event_loop()
        hosts = [f"127.0.0.{index + 1}" for index in range(self.hosts)]
        context = None
        if self.scheme == "https":
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            trustme.CA().issue_cert(*hosts).configure_cert(context)
        listening = self._loop.create_server(
            lambda: _Connection(self), hosts, self.port, ssl=context
        )
        self._server = self._loop.run_until_complete(listening)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        self._loop.close()


class SavedSite(Site):
    """Pages made of those saved in ``folder``, served gzipped.

    Each link becomes a relative one on the page's own host, four in five of them to 30 much-linked
    pages. Eight more lead to new pages.
    """

    hosts = 8

    def __init__(self, pages: int, folder: Path, tls: bool = False):
        self._saved = [gzip.decompress(file.read_bytes()) for file in saved_pages(folder)]
        super().__init__(pages, tls=tls)

    def _render(self, number: int) -> bytes:
        chance, own = random.Random(number), range(number % self.hosts, self.pages, self.hosts)

        def relink(match: re.Match[bytes]) -> bytes:
            target = chance.choice(own[:30] if chance.random() < 0.8 else own)
            return b'%s"/page/%d"' % (match[1], target)

        page = _BASE_OR_REFRESH.sub(b"", self._saved[number % len(self._saved)])
        new = range(8 * number + 1, min(8 * number + 9, self.pages))
        # With the host's next page, a spider that stays on its site reaches all of it too.
        new = [*new, *own[number // self.hosts + 1 :][:1]]
        links = "".join(f'<a href="{self.url(to)}">Page {to}</a>' for to in new).encode()
        before, end, after = _HREF.sub(relink, page).rpartition(b"</body>")
        return _gzipped(before + links + end + after if end else after + links)


class ArticleSite(SavedSite):
    """The saved pages as they are, at addresses that are shaped like the BBC's."""

    def path(self, number: int) -> str:
        return f"/news/articles/c{number:010}o"

    def _render(self, number: int) -> bytes:
        return _gzipped(self._saved[number % len(self._saved)])


def _gzipped(page: bytes) -> bytes:
    body = gzip.compress(page, 6)
    return _HEAD % len(body) + b"Content-Encoding: gzip\r\n\r\n" + body


def saved_pages(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.html.gz"))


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
