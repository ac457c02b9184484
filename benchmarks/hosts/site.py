"""Any number of loopback hosts, which keep every connection open."""

import asyncio
import resource
import socket
import threading
from ipaddress import IPv4Address

_FIRST_HOST = IPv4Address("127.1.0.1")
_BODIES = {
    b"/robots.txt": b"User-agent: *\nDisallow: /private\n",
    b"/": b'<title>Home</title><p>Welcome</p><a href="/about">About</a>',
    b"/about": b'<title>About</title><p>About us</p><a href="/">Home</a>',
}
PAGES = ("/", "/about")


def _loopback_socket() -> socket.socket:
    """Has a port on every address of 127.0.0.0/8, and on no other interface."""
    own = socket.socket()
    own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    own.bind(("", 0))
    return own


class Hosts:
    """Every tenth host is dead: its port is reserved, and refuses connections."""

    def __init__(self, count: int):
        self.requests = 0
        self._live, self._dead = _loopback_socket(), _loopback_socket()
        self._live.listen(1024)
        self.healthy, self.dead, self.origins = [], [], []
        for number in range(count):
            is_dead = number % 10 == 9
            port = (self._dead if is_dead else self._live).getsockname()[1]
            self.origins.append(f"http://{_FIRST_HOST + number}:{port}")
            (self.dead if is_dead else self.healthy).append(self.origins[-1])
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        threading.Thread(target=asyncio.run, args=(self._serve(),), daemon=True).start()

    async def _serve(self) -> None:
        await (await asyncio.start_server(self._answer, sock=self._live)).serve_forever()

    async def _answer(self, reader, writer) -> None:
        try:
            while True:
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
                self.requests += 1
                kind = b"plain" if path == b"/robots.txt" else b"html"
                head = b"HTTP/1.1 200 OK\r\nContent-Type: text/%s\r\nContent-Length: %d\r\n\r\n"
                writer.write(head % (kind, len(_BODIES[path])) + _BODIES[path])
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()
