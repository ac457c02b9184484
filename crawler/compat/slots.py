"""Scrapy's downloader slots, which it keeps for up to two minutes after their last use."""

from scrapy.crawler import Crawler

MOST_SLOTS = 1000


def drop_idle_slots(crawler: Crawler) -> None:
    """Only once there are many, since an extension may have changed a slot of a narrow crawl."""
    downloader = crawler.engine.downloader
    if len(downloader.slots) > MOST_SLOTS + len(downloader.active):
        downloader._slot_gc(age=0)
