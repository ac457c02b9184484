"""``fleet dead list|show|replay|purge SPIDER [URL]``"""

import argparse
import json
import sys

from crawler.cli.crawl_command import CrawlCommand, add_yes_option, confirm, history_lines, show
from crawler.config import host_name
from crawler.errors import ConfigError
from crawler.frontier import dead
from crawler.frontier.crawl import Crawl
from crawler.observe.views import letter_view
from crawler.options import parse_duration

_ACTIONS = ("list", "show", "replay", "purge")


class Command(CrawlCommand):
    positionals = ("|".join(_ACTIONS), "SPIDER", "[URL]")

    def short_desc(self) -> str:
        return "List, show, replay or purge a crawl's dead letters"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--class", "--failure", dest="failures", metavar="A,B", help="only these classes")
        add("--host", help="only this host, or this domain's hosts")
        add("--older-than", metavar="AGE", help="only those that died before, such as 7d")
        add("--newer-than", metavar="AGE", help="only those that died within, such as 2h")
        add_yes_option(parser)

    def check(self, args: list[str], opts: argparse.Namespace) -> None:
        if args[0] not in _ACTIONS:
            raise ConfigError(f"Unknown action {args[0]!r}. Expected: dead {self.syntax()}")

    async def act(self, crawl: Crawl, args: list[str], opts: argparse.Namespace) -> None:
        await crawl.figures()  # Sets the clock by Redis's.
        selection = _selection(args, opts, crawl.link.now())
        if args[0] == "replay":
            count = await dead.replay(crawl, selection)
            text = f"Queued {count:,} jobs again. They run in the current or the next run."
            show(opts, {"replayed": count}, text)
        elif args[0] == "purge":
            if count := sum([1 async for _ in dead.read(crawl, selection)]):
                confirm(opts, f"Delete {count:,} dead letters of {crawl.name} for good?")
                count = await dead.purge(crawl, selection)
            show(opts, {"purged": count}, f"Deleted {count:,} dead letters.")
        else:
            await _print(crawl, selection, opts, whole=args[0] == "show")


def _selection(args: list[str], opts: argparse.Namespace, now: float) -> dead.Selection:
    newer = parse_duration(opts.newer_than, "--newer-than") if opts.newer_than else now
    return dead.Selection(
        failures=tuple(filter(None, (opts.failures or "").replace(" ", "").split(","))),
        host=host_name(opts.host, "--host") if opts.host else "",
        url=args[2] if len(args) > 2 else "",
        died_after=now - newer,
        # Also keeps a replay from taking a job again that dies while it runs.
        died_before=now - parse_duration(opts.older_than or 0, "--older-than"),
    )


async def _print(
    crawl: Crawl, selection: dead.Selection, opts: argparse.Namespace, whole: bool
) -> None:
    count = 0
    async for letter in dead.read(crawl, selection):
        count += 1
        view = letter_view(letter, whole)
        lines = ["{at}  {failure:<14} {attempts} attempts  {url}  {detail}".format(**view)]
        if whole:
            lines += history_lines(view)
            lines += [f"  {name}: {json.dumps(part)}" for name, part in view["request"].items()]
        show(opts, view, *lines)
    if not count and not opts.json:
        print(f"{crawl.name} has no such dead letters.", file=sys.stderr)
