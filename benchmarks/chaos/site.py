"""The site of a chaos run. It logs every request, and can hold the crawl back for its faults."""

import asyncio
import threading
from collections import deque
from http import HTTPStatus
from pathlib import Path
from time import time

import uvloop

from benchmarks.chaos import pages
from benchmarks.chaos.history import ROBOTS

#: In place of a status: the connection is closed with no answer, or after half a page.
NO_ANSWER, HALF_A_PAGE = 0, 1
_HEAD = "HTTP/1.1 {} {}\r\nContent-Type: text/html; charset=utf-8\r\nContent-Length: {}\r\n{}\r\n"


class Site:
    """Serves ``size`` pages from a thread. ``history.Hit`` is a line of its log."""

    def __init__(self, size: int, log: Path):
        self.size = size
        #: How many different pages it has answered.
        self.progress = 0
        #: By host, the bad answers that its next requests get. No page gets two.
        self.mishaps: list[deque[int]] = [deque() for _ in pages.HOSTS]
        #: Lists wait while ``progress`` is above this, unless they are for one of the ``leaving``.
        self.allowance = 0.0
        self.leaving: set[str] = set()
        self._answered = bytearray(size)
        self._unlucky: set[int] = set()
        self._held: list[tuple] = []
        self._log = log.open("w")
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        addresses = [pages.address(host) for host in range(len(pages.HOSTS))]
        listening = self._loop.create_server(
            lambda: _Connection(self), addresses, pages.PORT, backlog=1024
        )
        self._server = self._loop.run_until_complete(listening)
        self._loop.call_soon(self._let_through)
        self._thread.start()
        return self

    def __exit__(self, *error) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        self._log.close()

    def receive(self, connection: "_Connection", page: int) -> None:
        request = connection, page, time()
        if latency := pages.HOSTS[connection.host].latency:
            self._loop.call_later(latency, self._answer, *request)
        elif page != ROBOTS and self.progress > self.allowance:
            self._held.append(request)
        else:
            self._answer(*request)

    def _let_through(self) -> None:
        held, self._held = self._held, []
        for request in held:
            if self.progress <= self.allowance or request[0].client in self.leaving:
                self._answer(*request)
            else:
                self._held.append(request)
        self._loop.call_later(0.05, self._let_through)

    def _status(self, host: int, page: int) -> int:
        if page == ROBOTS:
            return 404
        status = pages.status(page)
        if status == 200 and self.mishaps[host] and page not in self._unlucky:
            self._unlucky.add(page)
            return self.mishaps[host].popleft()
        self.progress += not self._answered[page]
        self._answered[page] = True
        return status

    def _answer(self, connection: "_Connection", page: int, arrived: float) -> None:
        transport, host = connection.transport, connection.host
        status = NO_ANSWER if transport.is_closing() else self._status(host, page)
        self._log.write(f"{host} {arrived:.4f} {time():.4f} {connection.client} {page} {status}\n")
        if status == HALF_A_PAGE:
            transport.write(self._render(page, 200)[:-10])
        if status in {NO_ANSWER, HALF_A_PAGE}:
            transport.close()
        else:
            transport.write(self._render(page, status))

    def _render(self, page: int, status: int) -> bytes:
        body = f"<title>Status {status}</title>"
        if status == 200:
            links = (f'<a href="{pages.url(to)}">More</a>' for to in pages.links(page, self.size))
            body = f"<title>{pages.title(page)}</title><p>A few words.</p>{''.join(links)}"
        more = "Retry-After: 1\r\n" if status == 429 else ""
        return (_HEAD.format(status, HTTPStatus(status).phrase, len(body), more) + body).encode()


class _Connection(asyncio.Protocol):
    def __init__(self, site: Site):
        self._site = site
        self._unread = b""

    def connection_made(self, transport) -> None:
        self.transport = transport
        # A client that is killed at once has no address any more.
        self.client = (transport.get_extra_info("peername") or ["gone"])[0]
        self.host = int(transport.get_extra_info("sockname")[0].rpartition(".")[2]) - 1

    def data_received(self, data: bytes) -> None:
        *requests, self._unread = (self._unread + data).split(b"\r\n\r\n")
        for request in requests:
            name = request.split(b" ", 2)[1].rpartition(b"/")[2]
            self._site.receive(self, ROBOTS if name == b"robots.txt" else int(name))
