"""How a worker waits for a store to come back."""

import asyncio
import logging
import random
import time

from scrapy.crawler import Crawler

from crawler.compat.engine import Engine
from crawler.errors import StoreUnavailable
from crawler.signals import outage_began, outage_ended
from crawler.stores.base import OutagePolicy

logger = logging.getLogger(__name__)
_LONGEST_PAUSE = 1.0


class Outage(OutagePolicy):
    """Says once that a store is away, and retries for as long as the worker is meant to run."""

    def __init__(self, crawler: Crawler, description: str) -> None:
        self._crawler = crawler
        self._name = f"store {description}"
        self._since: float | None = None
        self._waiting = 0

    def join(self) -> None:
        self._waiting += 1

    async def wait(self, error: StoreUnavailable) -> None:
        if self._since is None:
            self._since = time.monotonic()
            logger.warning("%s Keeping its items and taking no more jobs until it is back.", error)
            self._crawler.stats.inc_value("fleet/store_outages")
            self._crawler.signals.send_catch_log(outage_began, name=self._name)
        if self._is_stopping():
            raise error
        pause = min(_LONGEST_PAUSE, 0.05 + time.monotonic() - self._since)
        await asyncio.sleep(pause * random.uniform(0.5, 1))

    def leave(self, succeeded: bool) -> None:
        self._waiting -= 1
        if self._waiting or self._since is None or (not succeeded and self._is_stopping()):
            return
        if succeeded:
            logger.info("The %s is back after %.0f s.", self._name, time.monotonic() - self._since)
        # Even if the last one was cancelled: with nobody retrying, the worker would never go on.
        self._since = None
        self._crawler.signals.send_catch_log(outage_ended, name=self._name)

    def _is_stopping(self) -> bool:
        return not self._crawler.crawling or Engine(self._crawler).is_closing
