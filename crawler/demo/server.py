"""Serves the demo site on loopback, from a thread of its own, with faults on demand."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

from aiohttp import web

from crawler.demo.content import Content


@dataclass
class Fault:
    """How requests for one path go wrong."""

    #: How many requests it spoils. None is all of them.
    times: int | None = 1
    status: int | None = None
    retry_after: int | None = None
    #: Seconds before the answer.
    delay: float = 0
    #: Close the connection without an answer.
    drop: bool = False


class Hit(NamedTuple):
    """A request in the site's log."""

    path: str
    user_agent: str


class DemoSite:
    """The demo's web server, a context manager. It and its content may be changed as it runs."""

    def __init__(self, content: Content, latency: float = 0) -> None:
        self.content = content
        self.latency = latency
        self.faults: dict[str, Fault] = {}
        self.hits: list[Hit] = []
        #: Called in the server's thread while the request waits for its answer.
        self.on_hit: Callable[[Hit], None] = lambda hit: None
        self.url = ""

    def redesign(self) -> None:
        """Change the markup of every story, so that extraction loses the title."""
        self.content.template = "redesigned"

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._open(), self._loop).result()
        return self

    def __exit__(self, *error: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _open(self) -> None:
        server = web.Server(self._answer, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        hit = Hit(request.path_qs, request.headers.get("User-Agent", ""))
        self.hits.append(hit)
        self.on_hit(hit)
        fault = self._take_fault(request.path)
        await asyncio.sleep(self.latency + fault.delay)
        if fault.drop and request.transport:
            request.transport.abort()
        if fault.status:
            wait = {} if fault.retry_after is None else {"Retry-After": str(fault.retry_after)}
            return web.Response(status=fault.status, headers=wait)
        page = self.content.page(self.url + request.path_qs)
        if page is None:
            return web.Response(status=404, text="No such page.")
        return web.Response(body=page.text.encode(), headers={"Content-Type": page.content_type})

    def _take_fault(self, path: str) -> Fault:
        fault = self.faults.get(path)
        if fault is None or fault.times == 0:
            return Fault()
        if fault.times is not None:
            fault.times -= 1
        return fault
