"""``fleet reparse``: repair records from the evidence, with no request to any site."""

import argparse
import importlib
import json
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, UsageError
from scrapy.utils.conf import arglist_to_dict
from scrapy.utils.spider import iter_spider_classes

from crawler.cli.command import OfflineCommand, refuse_empty, reporting
from crawler.errors import ConfigError
from crawler.stores import describe_stores

if TYPE_CHECKING:
    from crawler.evidence.reparse import Reparse

_SUMMARY = (
    "Reparsed {responses:,} responses: {failed:,} failed and {empty:,} gave no record. "
    "{damaged:,} files could not be read.\n"
    "Records: {new:,} new, {changed:,} changed, {unchanged:,} unchanged, {outdated:,} outdated, "
    "{invalid:,} invalid.\n"
    "Quarantine: {recovered:,} recovered, {quarantined:,} left."
)
_DRY_SUMMARY = f"{_SUMMARY}\nThis was a dry run: nothing was written."


class Command(OfflineCommand):
    """The command that runs the callbacks and pipelines over the kept evidence."""

    summary = "Run today's callbacks and pipelines over the kept evidence"
    _reparse: "Reparse"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--dry-run", action="store_true", help="say what would change, and write nothing")
        add("--json", action="store_true", help="one object a change, then one with the totals")
        add("-a", default=[], action="append", metavar="NAME=VALUE", help="a spider argument")

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        super().process_options(args, opts)
        if len(args) != 1 or args[0].startswith("-") or not all("=" in one for one in opts.a):
            raise UsageError("Expected: SPIDER [--dry-run] [-a NAME=VALUE]", print_help=False)
        # It would take the place of the run's own argument, and rewrite the records without it.
        for name, value in arglist_to_dict(opts.a).items():
            refuse_empty(self.parser, f"-a {name}", value)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        # Scrapy imports every command at each start, so the rest is loaded only here.
        from crawler.evidence.offline import Offline, OfflineAndDry
        from crawler.evidence.storage import warc_storage

        self._opts, self._arguments = opts, arglist_to_dict(opts.a)
        with reporting(self):
            spider_class = self._reparsing(self._spider_class(args[0]))
            crawler = self.crawler_process.create_crawler(spider_class)
            # Found here, a bad setting is a message rather than a traceback from inside Scrapy.
            describe_stores(crawler.settings)
            warc_storage(crawler.settings, args[0])
            self.crawl(crawler, OfflineAndDry if opts.dry_run else Offline, self._arguments)

    def _spider_class(self, name: str) -> type[Spider]:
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

    def _reparsing(self, spider_class: Any) -> type[Spider]:
        """The same spider, except that it reparses where it would start."""
        from crawler.evidence.reparse import Reparse

        command = self

        class Reparsing(spider_class):
            @classmethod
            def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Any:
                crawler.spider = spider = super().from_crawler(crawler, *args, **kwargs)
                # Before the pipelines open, so that they write through it.
                dry_run = command._opts.dry_run
                command._reparse = Reparse(spider, command._arguments, dry_run, command._print)
                return spider

            async def start(self) -> AsyncIterator[Any]:
                with reporting(command):
                    await command._execute()
                # Never idle: a spider may answer that by taking seeds.
                raise CloseSpider("finished")
                yield

        return Reparsing

    async def _execute(self) -> None:
        totals = await self._reparse.run()
        self.exitcode = 0
        if self._opts.json:
            print(json.dumps({"dry_run": self._opts.dry_run, **totals}))
        elif not totals["responses"] + totals["damaged"]:
            print(f"There is no evidence to reparse in {self._reparse.storage.location}.")
        else:
            print((_DRY_SUMMARY if self._opts.dry_run else _SUMMARY).format_map(totals))

    def _print(self, event: dict[str, Any]) -> None:
        line = f"{event['outcome']:8} {event['url']}  {event['detail']}".rstrip()
        print(json.dumps(event) if self._opts.json else line)
