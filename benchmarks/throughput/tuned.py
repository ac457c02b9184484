"""An add-on that gives scrapy-redis those of the fleet's speed-ups that are only settings."""

from scrapy import signals

from crawler import Fleet
from crawler.scheduling.tuning import settle_garbage_collector


class Tuned:
    #: The event loop.
    update_pre_crawler_settings = Fleet.update_pre_crawler_settings

    @classmethod
    def from_crawler(cls, crawler):
        crawler.signals.connect(settle_garbage_collector, signals.engine_started)
        tuned = cls()
        tuned.fleet = Fleet.from_crawler(crawler)
        return tuned

    def update_settings(self, settings) -> None:
        fleets = settings.copy()
        self.fleet.update_settings(fleets)
        settings.set("DOWNLOAD_HANDLERS", fleets.getdict("_FLEET_HANDLERS"), "addon")
        # The fleet does not start Scrapy's 100 tasks for every response either.
        settings.set("CONCURRENT_ITEMS", 2, "addon")
