"""Speed-ups that are safe only under conditions, and those conditions."""

import ctypes
import gc
import platform

from scrapy.crawler import Crawler

from crawler.compat import pages, shortcuts
from crawler.compat.downloads import quicken_downloader_middlewares
from crawler.compat.exits import running_command
from crawler.compat.signals import quicken_signals
from crawler.compat.spider_middlewares import quicken_spider_middlewares
from crawler.compat.stats import quicken_stats
from crawler.policy import urls

#: M_MXFAST, M_TRIM_THRESHOLD and M_MMAP_THRESHOLD of mallopt(3): merge pieces as they are freed,
#: and keep one page's memory for the next.
_MALLOC_OPTIONS = {1: 0, -1: 16 * 2**20, -3: 8 * 2**20}


def settle_garbage_collector() -> None:
    """Stop it from walking Scrapy's modules again and again. A host program's is left alone."""
    if running_command() and gc.get_threshold()[0] <= 2000:
        gc.freeze()
        gc.set_threshold(5000, 5, 10)


def tune_allocator() -> None:
    """glibc's defaults are slow for parsed pages, which come and go in thousands of pieces."""
    if running_command() and platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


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
