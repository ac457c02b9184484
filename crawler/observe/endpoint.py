"""Serves a worker's metrics for as long as it runs."""

import logging

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.statscollectors import MemoryStatsCollector

from crawler.compat.exits import fail
from crawler.components import FromCrawler
from crawler.config.table import FleetSettings
from crawler.errors import FleetError
from crawler.events import wait_until_set
from crawler.observe.metrics_server import MetricsServer
from crawler.observe.worker_metrics import WorkerMetrics, is_ready
from crawler.scheduling.scheduler import worker_of

logger = logging.getLogger(__name__)


class MetricsEndpoint(FromCrawler):
    """The extension that runs a worker's metrics server."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._server: MetricsServer | None = None
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._stopped, signals.engine_stopped)

    async def _opened(self) -> None:
        crawler, worker = self._crawler, worker_of(self._crawler)
        if not worker.is_open:
            return
        if not isinstance(crawler.stats, MemoryStatsCollector):
            logger.warning("With this STATS_CLASS, some metrics stay at 0. Use Scrapy's own.")
        server = MetricsServer(crawler.settings, lambda: is_ready(worker))
        server.registry.register(WorkerMetrics(crawler, worker))
        try:
            worker.info["metrics"] = await server.open()
        except FleetError as error:
            raise fail(crawler, error) from None
        self._server = server

    async def _stopped(self) -> None:
        if (server := self._server) is None:
            return
        if linger := FleetSettings(self._crawler.settings).FLEET_METRICS_LINGER:
            server.scraped.clear()
            logger.info("Waiting up to %g s for Prometheus to read the last figures.", linger)
            await wait_until_set(server.scraped, linger)
        await server.close()
