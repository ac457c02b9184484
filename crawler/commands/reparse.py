"""``fleet reparse``: repair records from the evidence, with no request to any site."""

import argparse
import importlib
import json
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scrapy import Spider
from scrapy.commands import ScrapyCommand
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, UsageError
from scrapy.settings import Settings
from scrapy.utils.conf import arglist_to_dict
from scrapy.utils.spider import iter_spider_classes

from crawler.errors import ConfigError, FleetError
from crawler.options import apply_environment

if TYPE_CHECKING:
    from crawler.evidence.reparse import Reparse

_LAST = 10**6


class Command(ScrapyCommand):
    default_settings = {"LOG_LEVEL": "WARNING"}
    settings: Settings

    def syntax(self) -> str:
        return "SPIDER [options]"

    def short_desc(self) -> str:
        return "Run today's callbacks and pipelines over the kept evidence"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--dry-run", action="store_true", help="say what would change, and write nothing")
        add("--json", action="store_true", help="one object a change, then one with the totals")
        add("-a", default=[], action="append", metavar="NAME=VALUE", help="a spider argument")

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        super().process_options(args, opts)
        apply_environment(self.settings)
        if len(args) != 1 or args[0].startswith("-") or not all("=" in one for one in opts.a):
            raise UsageError("Expected: SPIDER [--dry-run] [-a NAME=VALUE]", print_help=False)
        # The report is the output. A project's own level would bury it under a crawl's log.
        if (self.settings.getpriority("LOG_LEVEL") or 0) < 30:
            self.settings.set("LOG_LEVEL", "WARNING", 35)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        assert self.crawler_process is not None
        self._opts, self._arguments = opts, arglist_to_dict(opts.a)
        self.exitcode = 1
        try:
            crawler = self.crawler_process.create_crawler(self._spider_class(args[0]))
        except FleetError as error:
            return self._fail(error)
        offline = f"crawler.evidence.offline.{'OfflineAndDry' if opts.dry_run else 'Offline'}"
        crawler.settings.set("ADDONS", crawler.settings.getdict("ADDONS") | {offline: _LAST}, 100)
        crawler.settings.set(
            "SPIDER_MIDDLEWARES_BASE",
            crawler.settings.getdict("SPIDER_MIDDLEWARES_BASE") | {self._driver(): -_LAST},
            100,
        )
        self.crawler_process.crawl(crawler, **self._arguments)
        self.crawler_process.start()
        return None

    def _spider_class(self, name: str) -> type[Spider]:
        assert self.crawler_process is not None
        if name.endswith(".py") and (path := Path(name).resolve()).is_file():
            sys.path.insert(0, str(path.parent))
            if found := list(iter_spider_classes(importlib.import_module(path.stem))):
                return found[-1]
        try:
            return self.crawler_process.spider_loader.load(name)
        except KeyError:
            raise ConfigError(
                f"There is no spider {name!r}. Give a name from `fleet list`, or a spider's file."
            ) from None

    def _driver(self) -> type:
        """A spider middleware that reparses in the place of the spider's ``start()``."""
        from crawler.evidence.reparse import Reparse

        command = self

        class Driver:
            def __init__(self, crawler: Crawler) -> None:
                self.crawler = crawler

            @classmethod
            def from_crawler(cls, crawler: Crawler) -> "Driver":
                return cls(crawler)

            async def process_start(self, start: Any) -> AsyncIterator[Any]:
                raise CloseSpider("finished")
                yield

        return Driver
