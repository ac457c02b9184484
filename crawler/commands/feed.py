"""``fleet feed``: write a run's feed from the items that were kept for it."""

import argparse
import sys

from scrapy import signals
from scrapy.commands import BaseRunSpiderCommand
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, UsageError

from crawler.cli.command import OfflineCommand, reporting


class Command(OfflineCommand, BaseRunSpiderCommand):
    """The command that writes feeds from a spool, in a crawler that crawls nothing."""

    summary = "Write a run's feed again, or one that could not be written"
    positionals = ("SPIDER", "[RUN]")

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        super().process_options(args, opts)
        if not 1 <= len(args) <= 2 or any(arg.startswith("-") for arg in args):
            raise UsageError("Expected: SPIDER [RUN] [-o FILE | -O FILE]", print_help=False)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        # Scrapy imports every command at each start, so the rest is loaded only here.
        from crawler.evidence.offline import OfflineAndIdle

        if args[0] not in self.crawler_process.spider_loader.list():
            raise UsageError(f"There is no spider {args[0]!r}. See `fleet list`.", print_help=False)
        self._run, self._arguments = args[1] if args[1:] else "last", opts.spargs
        # Exporters and storages are built from a crawler, and a feed's URI from its spider.
        crawler = self.crawler_process.create_crawler(args[0])
        crawler.signals.connect(self._write, signals.spider_opened)
        self.crawl(crawler, OfflineAndIdle, opts.spargs)

    async def _write(self, sender: Crawler) -> None:
        from crawler.pipelines.feeds.by_hand import write_by_hand

        with reporting(self):
            print(await write_by_hand(sender, self._run, self._arguments), file=sys.stderr)
            self.exitcode = 0
        raise CloseSpider("finished")
