"""Scrapy's stats for a whole run: each worker's share, and their sum."""

import math
from collections.abc import Iterable

from scrapy.statscollectors import StatsCollector

#: These say something of one process only.
_OWN = {"elapsed_time_seconds", "items_per_minute", "responses_per_minute", "memusage/startup"}


def _is_peak(name: str) -> bool:
    return name.endswith(("_max", "/max"))


class RunStats:
    """The numbers among a worker's stats, counted from when it entered its run."""

    def __init__(self, stats: StatsCollector) -> None:
        self._stats = stats
        self._before: dict[str, float] = {}

    def _numbers(self) -> dict[str, float]:
        return {
            name: value
            for name, value in self._stats.get_stats().items()
            if type(name) is str and type(value) in {int, float} and math.isfinite(value)
        }

    def restart(self) -> None:
        self._before = {name: n for name, n in self._numbers().items() if not _is_peak(name)}

    def share(self) -> dict[str, float]:
        return {
            name: value - self._before.get(name, 0)
            for name, value in self._numbers().items()
            if name not in _OWN and value != self._before.get(name)
        }


def summed(shares: Iterable[dict[str, float]]) -> dict[str, float]:
    total: dict[str, float] = {}
    for share in shares:
        for name, value in share.items():
            so_far = total.get(name, 0)
            total[name] = max(so_far, value) if _is_peak(name) else so_far + value
    return dict(sorted(total.items()))
