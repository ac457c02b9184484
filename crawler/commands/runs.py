"""``fleet runs SPIDER [RUN]``"""

import argparse
import sys
from collections.abc import Iterator
from datetime import timedelta

from crawler.cli.crawl_command import CrawlCommand, show
from crawler.errors import ConfigError, FleetError
from crawler.frontier.crawl import Crawl
from crawler.frontier.history import RUNS_KEPT, Report
from crawler.frontier.inspector import crawls_beside
from crawler.runs.report import read_runs
from crawler.runs.text import crawl_and_arguments, figure_lines


def _lines(run: Report, whole: bool) -> Iterator[str]:
    took = "" if run["seconds"] is None else timedelta(seconds=round(run["seconds"]))
    what = crawl_and_arguments(run)
    yield f"{run['run']}  {run['started_at']}  {took!s:>8}  {run['verdict']:<8}  {what}"
    yield from (f"  {line}" for line in figure_lines(run))
    if whole:
        yield f"  stats, over {run['workers']} workers:"
        yield from (f"    {name}: {value:,}" for name, value in run["stats"].items())


class Command(CrawlCommand):
    """The command that prints the runs of a spider's crawls."""

    summary = "Show a spider's runs and their verdicts, newest first"
    positionals = ("SPIDER", "[RUN]")

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        if args[1:] and not (args[1] == "last" or args[1].isdecimal()):
            raise ConfigError(f"RUN is {args[1]!r}. Give a run's number, or last.")
        await super().execute(args, opts)

    async def act(self, crawl: Crawl, args: list[str], opts: argparse.Namespace) -> None:
        crawls = [crawl, *await crawls_beside(crawl)]
        runs = [run for one in crawls for run in await read_runs(one)]
        runs.sort(key=lambda run: -run["run"])
        if args[1:]:
            runs = runs[:1] if args[1] == "last" else [r for r in runs if r["run"] == int(args[1])]
            if not runs:
                raise FleetError(
                    f"{crawl.name} has no run {args[1]}. `fleet runs {args[0]}` lists those that "
                    f"are kept, which are the last {RUNS_KEPT}."
                )
        if not runs:
            print(f"{crawl.name} has not run.", file=sys.stderr)
        for run in runs:
            show(opts, run, *_lines(run, whole=len(args) > 1))
