"""A worker's side of ``fleet crawl --workers``. It shares one socket with its supervisor."""

import asyncio
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from scrapy import signals
from scrapy.crawler import Crawler

from crawler.config.startup import Startup
from crawler.scheduling.scheduler import worker_of

#: The worker's lines: it is in the run, of the crawl whose name follows; it is about to exit of its
#: own accord.
JOINED, LEAVING = b"j", b"l"
#: From the supervisor: finish what is in flight and exit.
STOP = b"s"
#: How long a worker whose supervisor was killed may take to stop.
_ORPHAN_SECONDS = 10


class Supervised:
    """A worker's connection to its supervisor. It stops the worker when told to, or orphaned."""

    def __init__(self, crawler: Crawler, descriptor: int, follows: bool) -> None:
        self._crawler = crawler
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._stop: Callable[[], object] = partial(os.kill, os.getpid(), signal.SIGTERM)
        # On the class, because Scrapy has not made the add-on yet.
        Startup.follows = follows
        crawler.signals.connect(self._started, signals.engine_started)
        # A thread, because a callback may be blocking the event loop.
        threading.Thread(target=self._listen, daemon=True).start()

    def tell(self, message: bytes) -> None:
        with suppress(OSError):
            self._socket.sendall(message + b"\n")

    def _started(self) -> None:
        loop = asyncio.get_running_loop()

        def stop(*_: object) -> None:
            # The loop is closed if the worker was ending anyway.
            with suppress(RuntimeError):
                asyncio.run_coroutine_threadsafe(self._stop_crawler(), loop)

        self._stop = stop
        # systemd signals the supervisor and its workers alike, and Scrapy aborts if told twice.
        signal.signal(signal.SIGTERM, stop)
        if not self._crawler.stats.get_value("fleet/error"):
            self.tell(JOINED + worker_of(self._crawler).crawl.name.encode())

    async def _stop_crawler(self) -> None:
        # Scrapy forgets a stop that comes while it is still announcing the engine's start.
        while self._crawler.crawling and not self._crawler.engine.running:
            await asyncio.sleep(0.01)
        await self._crawler.stop_async()

    def _listen(self) -> None:
        with suppress(OSError):
            self._socket.recv(1)
        self._stop()
        with suppress(OSError):
            self._socket.recv(1)
        time.sleep(_ORPHAN_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)
