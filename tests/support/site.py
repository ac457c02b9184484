"""A loopback site of linked pages that logs every request and misbehaves on demand."""

import contextlib
import random
import re
import selectors
import socket
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler

from tests.support.servers import free_port
from tests.support.wait import wait_for

MAX_HOSTS = 64


@dataclass
class Answer:
    """One scripted answer. Without a ``body``, status 200 sends the path's usual page."""

    status: int = 200
    body: str | bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0
    #: Answer only once this is set.
    hold: threading.Event | None = None
    #: Close the connection instead of answering.
    drop: bool = False


@dataclass
class Hit:
    """One request. Times are from ``time.time``; ``ended`` is None until it is answered."""

    arrived: float
    host: str
    method: str
    path: str
    url: str
    headers: Message
    body: bytes
    ended: float | None = None
    status: int | None = None


class Site:
    """Serves ``/page/0`` to ``/page/N-1``, spread over the hosts 127.0.0.1, 127.0.0.2 and so on.

    A host is given by its index or its address. ``robots`` is the text of every host's
    robots.txt (None answers 404), and ``delay`` slows every page.
    """

    def __init__(self, pages: int = 20, hosts: int = 1, links: int = 0):
        self.port = free_port()
        self.robots: str | None = None
        self.delay = 0.0
        self.requests: list[Hit] = []
        self._scripts: dict[tuple[str | None, str], list[Answer]] = {}
        self._holds: list[threading.Event] = []
        self._active: Counter[str] = Counter()
        self._peak: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        self._closing = threading.Event()
        self._selector = selectors.DefaultSelector()
        for index in range(MAX_HOSTS):
            listener = socket.create_server((self.host(index), self.port), backlog=256)
            self._selector.register(listener, selectors.EVENT_READ)
        self.build(pages, hosts, links)
        threading.Thread(target=self._accept, daemon=True).start()

    def build(self, pages: int, hosts: int = 1, links: int = 0, branches: int = 5) -> None:
        """Make a tree under page 0. Each page also gets ``links`` links to pages at random."""
        assert hosts <= MAX_HOSTS
        self.pages, self.hosts, self.links, self.branches = pages, hosts, links, branches

    def host(self, host: int | str = 0) -> str:
        return host if isinstance(host, str) else f"127.0.0.{host + 1}"

    def url(self, path: str = "/", host: int | str = 0) -> str:
        return f"http://{self.host(host)}:{self.port}{path}"

    def page_url(self, number: int) -> str:
        return self.url(f"/page/{number}", number % self.hosts)

    @property
    def start_url(self) -> str:
        return self.page_url(0)

    @property
    def urls(self) -> set[str]:
        return {self.page_url(number) for number in range(self.pages)}

    def script(self, path: str, *answers: Answer | int, host: int | str | None = None) -> None:
        """Answer ``path`` with each of ``answers`` in turn, and with the last from then on.

        A number stands for that status. The path ``*`` covers all others but robots.txt.
        """
        steps = [Answer(answer) if isinstance(answer, int) else answer for answer in answers]
        with self._lock:
            self._holds += [step.hold for step in steps if step.hold]
            self._scripts[None if host is None else self.host(host), path] = steps

    def hold(self, path: str, host: int | str | None = None) -> threading.Event:
        """Keep requests for ``path`` waiting until the returned event is set."""
        release = threading.Event()
        self.script(path, Answer(hold=release), host=host)
        return release

    def hits(self, path: str | None = None, host: int | str | None = None) -> list[Hit]:
        """The requests for ``path``, in order of arrival. By default all but robots.txt."""
        return [
            hit
            for hit in list(self.requests)
            if (hit.path == path if path else hit.path != "/robots.txt")
            and (host is None or hit.host == self.host(host))
        ]

    def wait_for_requests(self, count: int, path: str | None = None, timeout: float = 60) -> None:
        wait_for(
            lambda: len(self.hits(path)) >= count,
            timeout,
            lambda: f"{count} requests for {path or 'pages'}; {len(self.hits(path))} came",
        )

    def peak_concurrency(self, host: int | str = 0) -> int:
        return self._peak[self.host(host)]

    def close(self) -> None:
        self._closing.set()
        with self._lock:
            for hold in self._holds:
                hold.set()
            for connection in self._connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *error) -> None:
        self.close()

    def _accept(self) -> None:
        while not self._closing.is_set():
            for key, _ in self._selector.select(0.2):
                connection, _ = key.fileobj.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
        for key in self._selector.get_map().values():
            key.fileobj.close()
        self._selector.close()

    def _serve(self, connection: socket.socket) -> None:
        with self._lock:
            self._connections.add(connection)
        with contextlib.suppress(OSError):
            _Handler(connection, connection.getpeername(), self)
        with self._lock:
            self._connections.remove(connection)
        connection.close()

    def _next_answer(self, host: str, path: str) -> Answer:
        for name in [path] if path == "/robots.txt" else [path, "*"]:
            if steps := self._scripts.get((host, name)) or self._scripts.get((None, name)):
                return steps.pop(0) if len(steps) > 1 else steps[0]
        if path == "/robots.txt":
            status = 404 if self.robots is None else 200
            return Answer(status, self.robots, {"Content-Type": "text/plain"})
        return Answer(404 if self._page_number(path) is None else 200, delay=self.delay)

    def _page_number(self, path: str) -> int | None:
        match = re.fullmatch(r"/page/(\d+)(\?.*)?", path)
        return int(match[1]) if match and int(match[1]) < self.pages else None

    def _html(self, path: str, status: int) -> str:
        number = self._page_number(path)
        title, targets = f"Status {status}", []
        if status == 200 and number is not None:
            first = number * self.branches + 1
            title = f"Page {number}"
            targets += range(first, min(first + self.branches, self.pages))
            targets += random.Random(number).choices(range(self.pages), k=self.links)
        links = "".join(f'<a href="{self.page_url(target)}">more</a>' for target in targets)
        return f"<html><head><title>{title}</title></head><body><p>{path}</p>{links}</body></html>"

    def _answer(self, host, method, path, headers, body) -> tuple[Answer, bytes]:
        with self._lock:
            hit = Hit(time.time(), host, method, path, self.url(path, host), headers, body)
            self.requests.append(hit)
            self._active[host] += 1
            self._peak[host] = max(self._peak[host], self._active[host])
            answer = self._next_answer(host, path)
        if answer.hold:
            answer.hold.wait()
        if answer.delay:
            self._closing.wait(answer.delay)
        content = self._html(path, answer.status) if answer.body is None else answer.body
        # Before the answer leaves: the client's next request must not seem to overlap this one.
        with self._lock:
            self._active[host] -= 1
            hit.status = None if answer.drop else answer.status
            hit.ended = time.time()
        return answer, content.encode() if isinstance(content, str) else content


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_GET(self) -> None:
        host = self.connection.getsockname()[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer, content = self.server._answer(host, self.command, self.path, self.headers, body)
        if answer.drop:
            self.close_connection = True
            return
        self.send_response_only(answer.status)
        defaults = {"Content-Type": "text/html; charset=utf-8", "Content-Length": len(content)}
        for name, value in (defaults | answer.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_DELETE = do_HEAD = do_PATCH = do_POST = do_PUT = do_GET

    def log_message(self, *args) -> None:
        pass
