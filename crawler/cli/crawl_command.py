"""What the commands that act on a crawl in Redis have in common."""

import argparse
import json
import sys
from abc import abstractmethod
from typing import Any

from crawler.cli.command import FleetCommand
from crawler.config.fleet import crawl_name, redis_address, seed_key
from crawler.errors import ConfigError
from crawler.frontier.connection import connected
from crawler.frontier.crawl import Crawl
from crawler.frontier.inspector import find_crawl


class CrawlCommand(FleetCommand):
    """A command that connects to Redis and runs ``act`` on the crawl that SPIDER names.

    To refuse bad arguments before Redis is started or reached, extend ``execute``.
    """

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--json", action="store_true", help="print JSON")

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        name = crawl_name(self.settings, args[self.positionals.index("SPIDER")])
        async with connected(redis_address(self.settings)) as redis:
            await self.act(await find_crawl(redis, name, seed_key(self.settings, name)), args, opts)

    @abstractmethod
    async def act(self, crawl: Crawl, args: list[str], opts: argparse.Namespace) -> None: ...


def show(opts: argparse.Namespace, data: Any, *lines: str) -> None:
    if opts.json:
        print(json.dumps(data, default=str))
    else:
        for line in lines:
            # URLs and error texts come from the web, and must not steer the terminal.
            print("".join(c if c.isprintable() else repr(c)[1:-1] for c in line))


def history_lines(view: dict[str, Any]) -> list[str]:
    return [
        f"  {one['at']}  {one['failure']}  {one['detail']}  (worker {one['worker']})"
        + (f"  evidence: {one['evidence']}" if one["evidence"] else "")
        for one in view.get("history", ())
    ]


def add_yes_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")


def confirm(opts: argparse.Namespace, question: str) -> None:
    if opts.yes:
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in {"y", "yes"}:
        raise ConfigError("\nNothing was changed. Answer y, or pass --yes.")
