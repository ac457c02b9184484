"""Speed-ups that are safe only under conditions, and those conditions."""

import gc

from scrapy.crawler import Crawler

from crawler.compat import pages, shortcuts
from crawler.compat.downloads import quicken_downloader_middlewares
from crawler.compat.exits import running_command
from crawler.compat.signals import quicken_signals
from crawler.compat.spider_middlewares import quicken_spider_middlewares
from crawler.compat.stats import quicken_stats
from crawler.policy import urls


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
