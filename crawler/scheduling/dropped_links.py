"""Counts the links that Scrapy drops before the scheduler, for the job that yielded them."""

from collections import Counter

from scrapy.crawler import Crawler

from crawler.compat.stats import watch_stats
from crawler.scheduling.job import Source, current_source

#: Scrapy's stats, which are all that its filters tell, and the run's tally for each.
_TALLIES = {
    "depth/request_ignored_count": "dropped_links:depth",
    "offsite/filtered": "dropped_links:offsite",
    "urllength/request_ignored_count": "dropped_links:url_length",
}


def count_dropped_links(crawler: Crawler) -> None:
    """A job's counts reach Redis with its end, so one that runs twice counts its links once."""
    watch_stats(crawler.stats, _TALLIES, _note)


def _note(stat: str, count: int) -> None:
    source: Source | None = current_source.get()
    if source is not None:
        source.tallies = source.tallies or Counter()
        source.tallies[_TALLIES[stat]] += count
