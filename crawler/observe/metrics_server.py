"""A process's ``/metrics``, ``/healthz`` and ``/readyz``, on ``FLEET_METRICS_PORT``."""

import asyncio
import errno
import logging
import socket
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from scrapy.settings import BaseSettings

from crawler.config.table import LAST_PORT, FleetSettings
from crawler.errors import ConfigError, FleetError
from crawler.observe.exposition import authority, explain, healthy, metrics_response

logger = logging.getLogger(__name__)

PORTS_TRIED = 100


def _reachable_as(host: str) -> str:
    """An address for others to use, where ``host`` stands for every interface."""
    if host not in {"0.0.0.0", "::"}:
        return host
    name = socket.gethostname()
    # A container's name means nothing outside it, and a machine's often maps to loopback inside.
    with suppress(OSError):
        family = socket.AF_INET6 if host == "::" else socket.AF_INET
        address = str(socket.getaddrinfo(name, None, family)[0][4][0])
        if not address.startswith(("127.", "::1")):
            return address
    return name


def _first_free(host: str, first: int) -> socket.socket:
    """So that all of a machine's workers can share one setting."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    last = min(first + PORTS_TRIED - 1, LAST_PORT)
    for port in range(first, last + 1):
        try:
            return socket.create_server((host, port), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise ConfigError(
                    f"Cannot serve metrics on {authority(host, port)} ({explain(error)}). "
                    "Check FLEET_METRICS_HOST and FLEET_METRICS_PORT."
                ) from None
    raise FleetError(f"Ports {first} to {last} are taken. Choose another FLEET_METRICS_PORT.")


class MetricsServer:
    """The HTTP server of a process's metrics and health probes."""

    def __init__(self, settings: BaseSettings, is_ready: Callable[[], bool]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        #: Set by each request for the metrics.
        self.scraped = asyncio.Event()
        self._settings = settings
        self._is_ready = is_ready
        app = web.Application()
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", healthy)
        app.router.add_get("/readyz", self._ready)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def open(self) -> str:
        """Returns the address at which others reach it."""
        host = FleetSettings(self._settings).FLEET_METRICS_HOST.strip("[] ")
        listening = _first_free(host, FleetSettings(self._settings).FLEET_METRICS_PORT)
        await self._runner.setup()
        await web.SockSite(self._runner, listening).start()
        name = await asyncio.to_thread(_reachable_as, host)
        address = authority(name, listening.getsockname()[1])
        logger.info("Metrics are at http://%s/metrics", address)
        return address

    async def close(self) -> None:
        await self._runner.cleanup()

    async def _metrics(self, request: web.Request) -> web.Response:
        self.scraped.set()
        return metrics_response(request, self.registry)

    async def _ready(self, request: web.Request) -> web.Response:
        if self._is_ready():
            return web.Response(text="ok\n")
        return web.Response(status=503, text="Redis, a store or a broker is away.\n")
