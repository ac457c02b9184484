"""Hears of changes to Scrapy's stats, which send no signal, and makes counting cheap."""

from collections.abc import Callable, Container
from typing import Any

from scrapy.statscollectors import MemoryStatsCollector, StatsCollector

from crawler.compat.stock import is_stock


class QuickStats(MemoryStatsCollector):
    """Scrapy's default collector, less the hook that it runs on every access to an attribute.

    All that the hook does is to warn of a deprecated ``spider`` argument.
    """

    __getattribute__ = object.__getattribute__


def quicken_stats(stats: StatsCollector) -> None:
    """In place, since every component has the collector already. A project's own is left alone."""
    if type(stats) is MemoryStatsCollector and is_stock(type(stats), "inc_value"):
        stats.__class__ = QuickStats


def watch_stats(
    stats: StatsCollector, names: Container[str], on_rise: Callable[[str, int], None]
) -> None:
    """Call ``on_rise`` with the name and the amount whenever one of ``names`` is increased."""
    inc_value = stats.inc_value

    def watched(key: str, count: int = 1, *args: Any, **kwargs: Any) -> None:
        if key in names:
            on_rise(key, count)
        inc_value(key, count, *args, **kwargs)

    # Scrapy's collector keeps its methods under a second name, which it looks up first.
    vars(stats).update(inc_value=watched, _cached_inc_value=watched)
