"""Whether a crawler has feeds, and whose they are."""

from scrapy.settings import BaseSettings

from crawler.config.table import FleetSettings


def has_feeds(settings: BaseSettings) -> bool:
    return bool(settings.getdict("FEEDS") or settings["FEED_URI"])


def gathers_feed(settings: BaseSettings) -> bool:
    """Whether its items go to one feed for the whole run."""
    return has_feeds(settings) and FleetSettings(settings).FLEET_FEEDS == "run"
