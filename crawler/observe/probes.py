"""``FLEET_METRICS_PORT`` for a long-lived command that is not a worker."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from scrapy.settings import BaseSettings

from crawler.config.table import FleetSettings


@asynccontextmanager
async def probes(settings: BaseSettings) -> AsyncIterator[None]:
    """Serve ``/healthz``, ``/readyz`` and the process's own metrics, if there is a port."""
    if not FleetSettings(settings).FLEET_METRICS_PORT:
        yield
        return
    from crawler.observe.metrics_server import MetricsServer

    server = MetricsServer(settings, is_ready=lambda: True)
    await server.open()
    try:
        yield
    finally:
        await server.close()
