"""``fleet resume SPIDER [--host HOST]``"""

import argparse

from crawler.cli.crawl_command import show
from crawler.commands import pause
from crawler.frontier import pausing
from crawler.frontier.crawl import Crawl
from crawler.frontier.inspector import Inspector


class Command(pause.Command):
    """The command that undoes a pause."""

    summary = "Undo a pause"

    async def switch(self, crawl: Crawl, host: str, what: str, opts: argparse.Namespace) -> None:
        was_paused = await pausing.resume(crawl, host)
        lines = [f"Resumed {what}." if was_paused else f"{what} was not paused."]
        if still := await Inspector(crawl).paused():
            lines.append(f"Still paused: {', '.join(still)} (* is the whole crawl).")
        show(opts, {"paused": False, "was_paused": was_paused}, *lines)
