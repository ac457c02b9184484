"""Keeps tracebacks out of the log where the fleet has a line of its own."""

import logging
from typing import Any

from scrapy.logformatter import LogFormatter, LogFormatterResult

from crawler.errors import StoreUnavailable

_ENGINE, _SCRAPER = (logging.getLogger(f"scrapy.core.{name}") for name in ("engine", "scraper"))


class Formatter(LogFormatter):
    """Scrapy's log formatter, quieter about errors that the fleet reports itself."""

    def crawled(self, *args: Any, **kwargs: Any) -> Any:
        return None if self._is_unread(_ENGINE) else super().crawled(*args, **kwargs)

    def scraped(self, *args: Any, **kwargs: Any) -> Any:
        return None if self._is_unread(_SCRAPER) else super().scraped(*args, **kwargs)

    def _is_unread(self, logger: logging.Logger | None) -> bool:
        """Scrapy sets its level on the handlers, so it makes each page's DEBUG lines in vain."""
        while logger and not logger.filters:
            for handler in logger.handlers:
                if handler.level <= logging.DEBUG and type(handler) is not logging.NullHandler:
                    return False
            logger = logger.parent
        # A subclass may raise the lines' level.
        return logger is None and type(self) is Formatter

    def download_error(self, *args: Any, **kwargs: Any) -> LogFormatterResult:
        return super().download_error(*args, **kwargs) | {"level": logging.DEBUG}

    def item_error(self, item: Any, exception: BaseException, *args: Any) -> LogFormatterResult:
        result = super().item_error(item, exception, *args)
        return (
            result | {"level": logging.DEBUG} if isinstance(exception, StoreUnavailable) else result
        )
