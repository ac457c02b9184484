"""``fleet feed``: write a run's feed from the items that were kept for it."""

import argparse
import sys

from scrapy import signals
from scrapy.commands import BaseRunSpiderCommand
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, UsageError

from crawler.config.table import apply_environment
from crawler.errors import FleetError

_LAST = 10**9


class Command(BaseRunSpiderCommand):
    """The command that writes feeds from a spool, in a crawler that crawls nothing."""

    def syntax(self) -> str:
        return "SPIDER [RUN] [options]"

    def short_desc(self) -> str:
        return "Write a run's feed again, or one that could not be written"

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        super().process_options(args, opts)
        assert self.settings is not None
        apply_environment(self.settings)
        if not 1 <= len(args) <= 2 or any(arg.startswith("-") for arg in args):
            raise UsageError("Expected: SPIDER [RUN] [-o FILE | -O FILE]", print_help=False)
        if (self.settings.getpriority("LOG_LEVEL") or 0) < 30:
            self.settings.set("LOG_LEVEL", "WARNING", 35)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        # Scrapy imports every command at each start, so the rest is loaded only here.
        from crawler.evidence.offline import OfflineAndIdle

        assert self.crawler_process is not None
        if args[0] not in self.crawler_process.spider_loader.list():
            raise UsageError(f"There is no spider {args[0]!r}. See `fleet list`.", print_help=False)
        self._run, self._arguments = args[1] if args[1:] else "last", opts.spargs
        self.exitcode = 1
        # Exporters and storages are built from a crawler, and a feed's URI from its spider.
        crawler = self.crawler_process.create_crawler(args[0])
        addons = crawler.settings.getdict("ADDONS") | {OfflineAndIdle: _LAST}
        crawler.settings.set("ADDONS", addons, "cmdline")
        crawler.signals.connect(self._write, signals.spider_opened)
        self.crawler_process.crawl(crawler, **opts.spargs)
        self.crawler_process.start()

    async def _write(self, sender: Crawler) -> None:
        from crawler.pipelines.feeds.by_hand import write_by_hand

        try:
            print(await write_by_hand(sender, self._run, self._arguments), file=sys.stderr)
            self.exitcode = 0
        except FleetError as error:
            print(error, file=sys.stderr)
            self.exitcode = error.exit_code
        raise CloseSpider("finished")
