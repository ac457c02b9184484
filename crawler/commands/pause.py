"""``fleet pause SPIDER [--host HOST]``"""

import argparse

from crawler.cli.crawl_command import CrawlCommand, show
from crawler.config.fleet import host_name
from crawler.frontier import pausing
from crawler.frontier.crawl import Crawl
from crawler.frontier.keys import ALL_HOSTS


class Command(CrawlCommand):
    """The command that stops the leasing of a crawl's jobs, or of one host's."""

    summary = "Stop leasing a crawl's jobs, or one host's"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--host", help="only this host")

    async def act(self, crawl: Crawl, args: list[str], opts: argparse.Namespace) -> None:
        host = ALL_HOSTS if opts.host is None else host_name(opts.host, "--host")
        what = f"{host} in {crawl.name}" if opts.host else crawl.name
        await self.switch(crawl, host, what, opts)

    async def switch(self, crawl: Crawl, host: str, what: str, opts: argparse.Namespace) -> None:
        await pausing.pause(crawl, host)
        show(opts, {"paused": True}, f"Paused {what}. Jobs under way are finished.")
