"""A formatter for Scrapy's log handler. Scrapy has a setting only for a format string."""

import logging

from scrapy.utils import log


def set_log_formatter(formatter: logging.Formatter) -> None:
    """For the present handler, and for each that Scrapy replaces it with."""
    log._get_formatter = lambda handler, settings: formatter
    if handler := log.get_scrapy_root_handler():
        handler.setFormatter(formatter)
