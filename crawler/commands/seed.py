"""``fleet seed SPIDER FILE``"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from typing import IO

from crawler.brokers.operations import publish_seeds
from crawler.cli.crawl_command import CrawlCommand, show
from crawler.cli.seed_files import read_seeds
from crawler.config.fleet import crawl_name
from crawler.config.table import FleetSettings
from crawler.errors import ConfigError
from crawler.frontier import seeds
from crawler.frontier.crawl import Crawl

BATCH = 5000
REFUSALS_SHOWN = 20


class Command(CrawlCommand):
    """The command that adds the seeds of a file."""

    summary = "Add the seeds in a file, or with - in standard input"
    positionals = ("SPIDER", "FILE")

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument(
            "--format",
            choices=("auto", "text", "raw"),
            default="auto",
            help="text: one seed a line; raw: the same, unchecked, for make_request_from_data",
        )
        parser.add_argument(
            "--to", action="store", metavar="URL", help="publish to this broker instead of Redis"
        )

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        try:
            source = nullcontext(sys.stdin.buffer) if args[1] == "-" else open(args[1], "rb")  # noqa: SIM115
        except OSError as error:
            advice = " To add one URL: echo URL | fleet seed SPIDER -" if "://" in args[1] else ""
            raise ConfigError(f"Cannot read {args[1]}: {error.strerror}.{advice}") from None
        self._added = self._refused = 0
        notes: set[str] = set()
        with source as stream:
            self._seeds = self._accepted(stream, opts.format, notes)
            try:
                if opts.to:
                    name = crawl_name(self.settings, args[0])
                    self._added = await publish_seeds(opts.to, name, self._seeds)
                else:
                    await super().execute(args, opts)
            except ConfigError as error:
                done = f" {self._added:,} seeds before that were added." if self._added else ""
                raise ConfigError(f"{args[1]}: {error}{done}") from None
        for note in sorted(notes):
            print(note, file=sys.stderr)
        counts = {"added": self._added, "refused": self._refused}
        show(opts, counts, f"Added {self._added:,} seeds and refused {self._refused:,}.")
        if not self._added:
            raise ConfigError(f"{args[1]} has no seeds. Each is a URL that begins with https://")

    def _accepted(self, stream: IO[bytes], form: str, notes: set[str]) -> Iterator[bytes]:
        for count, entry in enumerate(read_seeds(stream, form, notes), 1):
            if count % BATCH == 0 and sys.stderr.isatty():
                print(f"Read {count:,} seeds", end="\r", file=sys.stderr)
            if not entry.problem:
                yield entry.seed
                continue
            self._refused += 1
            if self._refused <= REFUSALS_SHOWN:
                shown = f": {entry.seed[:100].decode(errors='replace')!r}" if entry.seed else ""
                print(f"Refused {entry.place}: {entry.problem}{shown}", file=sys.stderr)

    async def act(self, crawl: Crawl, args: list[str], opts: argparse.Namespace) -> None:
        values = FleetSettings(self.settings)
        as_set, as_zset = values.REDIS_START_URLS_AS_SET, values.REDIS_START_URLS_AS_ZSET
        kind = "set" if as_set else "zset" if as_zset else "list"
        while batch := list(islice(self._seeds, BATCH)):
            await seeds.push(crawl, batch, kind)
            self._added += len(batch)
