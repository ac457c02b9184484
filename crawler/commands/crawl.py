"""``fleet crawl``: Scrapy's own, or with ``--workers`` a supervisor of several."""

import argparse
import asyncio
import sys

from scrapy.crawler import Crawler
from scrapy.exceptions import UsageError
from scrapy.settings import Settings

from crawler.addon import is_fleet
from crawler.cli.command import reporting
from crawler.cli.supervised import LEAVING, Supervised
from crawler.cli.supervisor import Supervisor
from crawler.cli.worker_command import crawl_command
from crawler.compat.commands import CrawlCommand
from crawler.config.feeds import gathers_feed, has_feeds
from crawler.config.fleet import redis_address
from crawler.config.startup import Startup
from crawler.config.table import apply_environment
from crawler.errors import ConfigError

_WORKER_SETTINGS = ("LOG_FILE_APPEND=1", "FLEET_FEEDS=run")


class Command(CrawlCommand):
    """The command that runs a spider as one worker, or supervises several."""

    _supervised: Supervised | None = None

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument(
            "--workers", metavar="N", type=int, help="run N workers, and restart any that dies"
        )
        parser.add_argument(
            "--fresh", action="store_true", help="give up an unfinished run, and begin a new one"
        )
        # From ``dead replay --now`` to its worker.
        parser.add_argument("--run-replay", default="", help=argparse.SUPPRESS)
        # From a supervisor to its workers.
        parser.add_argument("--supervisor-socket", type=int, help=argparse.SUPPRESS)
        parser.add_argument("--follow-run", action="store_true", help=argparse.SUPPRESS)

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        if opts.fresh:
            opts.set.append("FLEET_FRESH=1")
        Startup.replays = opts.run_replay
        super().process_options(args, opts)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        self._opts = opts
        if unknown := [arg for arg in args if arg.startswith("-")]:
            raise UsageError(f"Unknown option {unknown[0]}.", print_help=False)
        with reporting(self):
            if len(args) == 1:
                self._check_spider(args[0])
            if opts.workers is None or len(args) != 1:
                super().run(args, opts)
            else:
                self.exitcode = self._supervise(args[0], opts)
        if self._supervised:
            self._supervised.tell(LEAVING)

    def _check_spider(self, name: str) -> None:
        assert self.crawler_process is not None
        loader = self.crawler_process.spider_loader
        try:
            loader.load(name)
        except KeyError:
            known = ", ".join(sorted(loader.list())) or "none"
            raise ConfigError(f"Spider not found: {name}. This project has: {known}.") from None

    def crawler_created(self, crawler: Crawler) -> None:
        if (descriptor := self._opts.supervisor_socket) is not None:
            self._supervised = Supervised(crawler, descriptor, self._opts.follow_run)

    def _supervise(self, spider: str, opts: argparse.Namespace) -> int:
        assert self.crawler_process is not None
        # Never started: it is made for its settings, which include the spider's own.
        settings = self.crawler_process.create_crawler(spider).settings
        apply_environment(settings)
        _check_supervisable(settings, opts)
        supervisor = Supervisor(
            _worker_command(spider, opts), opts.workers, redis_address(settings)
        )
        return asyncio.run(supervisor.run(progress=settings.getbool("LOG_ENABLED")))


def _check_supervisable(settings: Settings, opts: argparse.Namespace) -> None:
    if opts.workers < 1:
        raise ConfigError(f"--workers is {opts.workers}. Give at least 1, such as one a core.")
    if sys.platform == "win32":
        raise ConfigError("--workers needs Linux or macOS. Start the command several times.")
    if opts.pdb or opts.profile:
        raise ConfigError("--pdb and --profile act on one process. Leave out --workers.")
    if has_feeds(settings) and settings.get("FLEET_FEEDS") and not gathers_feed(settings):
        raise ConfigError(
            "With FLEET_FEEDS=worker, each worker would write to the same file. Unset it, and the "
            "run's end writes one whole feed."
        )
    if not is_fleet(settings):
        raise ConfigError(
            '--workers needs ADDONS = {"crawler.Fleet": 0} in the settings. '
            "Without it each worker would crawl everything."
        )


def _worker_command(spider: str, opts: argparse.Namespace) -> list[str]:
    command = crawl_command(spider, opts, *_WORKER_SETTINGS)
    command += [f"-a{name}={value}" for name, value in opts.spargs.items()]
    command += [f"--output={feed}" for feed in opts.output or ()]
    return command + [f"--overwrite-output={feed}" for feed in opts.overwrite_output or ()]
