"""Gives a worker that cannot go on a clear message and an exit code."""

import logging
from inspect import currentframe
from traceback import walk_stack

from scrapy.commands import ScrapyCommand
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider

from crawler.errors import FleetError

logger = logging.getLogger(__name__)


def running_command() -> ScrapyCommand | None:
    """The command that this process runs, or None in a script. Scrapy offers no way to ask."""
    for frame, _ in walk_stack(currentframe()):
        if frame.f_globals.get("__name__") == "scrapy.cmdline":
            command = frame.f_locals.get("cmd")
            if isinstance(command, ScrapyCommand):
                return command
    return None


def fail(crawler: Crawler, error: FleetError) -> CloseSpider:
    """Report ``error`` and set the exit code. The caller raises the result or closes the spider.

    Raise it from a ``spider_opened`` handler rather than from ``open_spider``.
    """
    logger.error("%s", error)
    crawler.stats.set_value("fleet/error", str(error))
    if command := running_command():
        command.exitcode = error.exit_code
    return CloseSpider("fleet_error")
