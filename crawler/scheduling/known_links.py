"""Decides how early a link that is known to be queued may be dropped."""

from collections.abc import Iterable

from scrapy import signals
from scrapy.crawler import Crawler

from crawler.compat.signals import receivers
from crawler.compat.spider_middlewares import sees_requests
from crawler.scheduling.dupefilter import DupeFilter

_HARMLESS = ("scrapy.", "crawler.")


class KnownLinkDrops:
    """Lets a known link be dropped once none of the project's code is left that would see it."""

    def __init__(self, crawler: Crawler, dupefilter: DupeFilter) -> None:
        self._crawler = crawler
        self._dupefilter = dupefilter
        self._may_skip_middlewares = _are_harmless(sees_requests(crawler.engine.scraper.spidermw))

    def review(self) -> None:
        """Before each callback's output, because a receiver may be connected at any time."""
        is_unwatched = _are_harmless(
            getattr(receiver, "__self__", receiver)
            for signal in (signals.request_scheduled, signals.request_dropped)
            for receiver in receivers(self._crawler, signal)
        )
        self._dupefilter.drops_unsignalled = is_unwatched
        self._dupefilter.drops_early = is_unwatched and self._may_skip_middlewares


def _are_harmless(components: Iterable[object]) -> bool:
    return all(str(getattr(one, "__module__", "")).startswith(_HARMLESS) for one in components)
