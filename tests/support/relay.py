"""A TCP relay that puts distance and faults between a client and a loopback server."""

import contextlib
import queue
import socket
import threading
import time

from tests.support.servers import LOOPBACK, free_port


def _in_background(function, *args) -> None:
    threading.Thread(target=function, args=args, daemon=True).start()


def _hang_up(*sockets: socket.socket) -> None:
    for end in sockets:
        # Unlike close, shutdown wakes a thread that waits on the socket.
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class Relay:
    """Listens on ``port`` and forwards to ``target_port``. Use it as a context manager.

    ``delay`` is added to every round trip. While ``refusing`` is set, new connections are closed.
    """

    def __init__(self, target_port: int, delay: float = 0):
        self.target_port = target_port
        self.delay = delay
        self.refusing = False
        self.dropped_replies = 0
        self.host = LOOPBACK
        self.port = free_port()
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._drop_after: bytes | None = None
        self._delay_after: tuple[bytes, float] | None = None
        self._listener = socket.create_server((self.host, self.port))
        _in_background(self._accept)

    def through(self, url: str) -> str:
        """The target's ``url``, changed to lead through this relay."""
        return url.replace(f":{self.target_port}", f":{self.port}", 1)

    def cut(self) -> None:
        """Break every open connection."""
        with self._lock:
            _hang_up(*self._sockets)

    def drop_next_reply(self, to: bytes = b"") -> None:
        """Deliver the next request that contains ``to``, then hang up in place of its reply."""
        self._drop_after = to

    def delay_after(self, marker: bytes, delay: float) -> None:
        """Set ``delay`` when a request contains ``marker``, so that what comes before is quick."""
        self._delay_after = marker, delay

    def close(self) -> None:
        self.refusing = True
        _hang_up(self._listener)
        self._listener.close()
        self.cut()

    def __enter__(self):
        return self

    def __exit__(self, *error) -> None:
        self.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as server:
            with self._lock:
                self._sockets |= {client, server}
            try:
                if not self.refusing and server.connect_ex((LOOPBACK, self.target_port)) == 0:
                    self._forward(client, server)
            finally:
                with self._lock:
                    self._sockets -= {client, server}
                    _hang_up(client, server)

    def _forward(self, client: socket.socket, server: socket.socket) -> None:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        doomed = threading.Event()
        # Replies wait in a queue, so that the delay limits latency and not bandwidth.
        replies = queue.SimpleQueue()
        _in_background(self._read_replies, server, replies, doomed)
        _in_background(self._write_replies, client, replies)
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                with self._lock:
                    if self._drop_after is not None and self._drop_after in data:
                        self._drop_after = None
                        doomed.set()
                    if self._delay_after and self._delay_after[0] in data:
                        self.delay = self._delay_after[1]
                server.sendall(data)

    def _read_replies(self, server, replies, doomed) -> None:
        with contextlib.suppress(OSError):
            while data := server.recv(65536):
                if doomed.is_set():
                    self.dropped_replies += 1
                    break
                replies.put((time.monotonic() + self.delay, data))
        replies.put(None)

    def _write_replies(self, client, replies) -> None:
        with contextlib.suppress(OSError):
            for due, data in iter(replies.get, None):
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                client.sendall(data)
        _hang_up(client)
