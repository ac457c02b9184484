"""Hears of changes to Scrapy's stats, which send no signal."""

from collections.abc import Callable, Container
from typing import Any

from scrapy.statscollectors import StatsCollector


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
