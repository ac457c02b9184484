"""What the add-on finds out while a crawler starts, for the components below it."""

from typing import Any

from scrapy.crawler import Crawler

from crawler.compat.engine import spider_arguments
from crawler.config.fleet import Config
from crawler.errors import ConfigError


class Startup:
    """A crawler's typed config and spider arguments. The add-on is one, and fills it in."""

    config: Config
    #: Set in a worker that a supervisor started after the first: it never opens or flushes a run.
    follows = False
    #: Set in the worker of ``dead replay --now``, to the crawl whose replay it runs.
    replays = ""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.arguments: dict[str, Any] = spider_arguments(crawler)
        #: False if the project retries downloads with a middleware of its own, or not at all.
        self.retries_downloads = False


def startup_of(crawler: Crawler) -> Startup:
    startup = crawler.get_addon(Startup)
    if startup is None:
        raise ConfigError('This component needs ADDONS = {"crawler.Fleet": 0} in the settings.')
    return startup
