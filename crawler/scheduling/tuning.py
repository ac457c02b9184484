"""Speed-ups that are safe only under conditions, and those conditions."""

import gc

from scrapy import signals
from scrapy.crawler import Crawler

from crawler.compat import pages, shortcuts
from crawler.compat.downloads import quicken_downloader_middlewares
from crawler.compat.exits import running_command
from crawler.compat.signals import quicken_signals, receivers
from crawler.compat.spider_middlewares import quicken_spider_middlewares, sees_requests
from crawler.compat.stats import quicken_stats
from crawler.policy import urls
from crawler.scheduling.dupefilter import DupeFilter

_HARMLESS = ("scrapy.", "crawler.")


def drop_known_links(crawler: Crawler, dupefilter: DupeFilter) -> None:
    """As soon as none of the project's code is left that would see, or change, such a request."""
    watchers = [
        getattr(receiver, "__self__", receiver)
        for signal in (signals.request_scheduled, signals.request_dropped)
        for receiver in receivers(crawler, signal)
    ]
    dupefilter.drops_unsignalled = _are_harmless(watchers)
    middlewares = sees_requests(crawler.engine.scraper.spidermw)
    dupefilter.drops_early = dupefilter.drops_unsignalled and _are_harmless(middlewares)


def _are_harmless(components: list[object]) -> bool:
    return all(str(component.__module__).startswith(_HARMLESS) for component in components)


def settle_garbage_collector() -> None:
    """Stop it from walking Scrapy's modules again and again. A host program's is left alone."""
    if running_command() and gc.get_threshold()[0] <= 2000:
        gc.freeze()
        gc.set_threshold(5000, 5, 10)


def install_shortcuts() -> None:
    """Safe whatever the project does with its requests and responses, as they come out the same."""
    shortcuts.install(urls.urljoin, urls.safe_url_string, urls.urlparse)
    pages.install(urls.plain_url)


def quicken(crawler: Crawler) -> None:
    """Take the waste out of the parts of one crawler that every page passes."""
    quicken_signals(crawler.signals)
    quicken_stats(crawler.stats)
    quicken_downloader_middlewares(crawler.engine.downloader.middleware)
    quicken_spider_middlewares(crawler.engine.scraper.spidermw)
