"""How a worker waits for a store to come back."""

from scrapy.crawler import Crawler

from crawler.compat.engine import Engine
from crawler.outage import WaitOut
from crawler.signals import outage_began, outage_ended


class StoreOutage(WaitOut):
    """A worker's outage policy for a store. Its signals stop the worker from taking jobs."""

    meanwhile = "Keeping its items and taking no more jobs until it is back."

    def __init__(self, crawler: Crawler, description: str) -> None:
        super().__init__(f"The store {description}", self._is_stopping)
        self._crawler = crawler
        self._label = f"store {description}"
        self._waiting = 0

    def join(self) -> None:
        self._waiting += 1

    async def wait(self, error: Exception) -> None:
        # Even a worker that is stopping says why it hands its jobs back.
        if self.since is None:
            self.begin(error)
            self._crawler.stats.inc_value("fleet/store_outages")
            self._crawler.signals.send_catch_log(outage_began, name=self._label)
        await super().wait(error)

    def leave(self, succeeded: bool) -> None:
        self._waiting -= 1
        if self._waiting or self.since is None or (not succeeded and self._is_stopping()):
            return
        super().leave(succeeded)
        # Even if the last one was cancelled: with nobody retrying, the worker would never go on.
        self.since = None
        self._crawler.signals.send_catch_log(outage_ended, name=self._label)

    def _is_stopping(self) -> bool:
        return not self._crawler.crawling or Engine(self._crawler).is_closing
