"""Keeps tracebacks out of the log where the fleet has a line of its own."""

import logging
from typing import Any

from scrapy.logformatter import LogFormatter, LogFormatterResult

from crawler.errors import StoreUnavailable


class Formatter(LogFormatter):
    """Scrapy's log formatter, quieter about errors that the fleet reports itself."""

    def download_error(self, *args: Any, **kwargs: Any) -> LogFormatterResult:
        return super().download_error(*args, **kwargs) | {"level": logging.DEBUG}

    def item_error(self, item: Any, exception: BaseException, *args: Any) -> LogFormatterResult:
        result = super().item_error(item, exception, *args)
        return (
            result | {"level": logging.DEBUG} if isinstance(exception, StoreUnavailable) else result
        )
