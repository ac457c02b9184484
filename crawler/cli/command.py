"""The bases of the commands that fetch nothing."""

import argparse
import asyncio
import os
import sys
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from scrapy.commands import ScrapyCommand
from scrapy.crawler import Crawler, CrawlerProcessBase
from scrapy.exceptions import UsageError
from scrapy.settings import Settings

from crawler.config.table import apply_environment
from crawler.config.unused import misspelt
from crawler.errors import FleetError

_LAST = 10**9


@contextmanager
def reporting(command: ScrapyCommand) -> Iterator[None]:
    """Turn a ``FleetError`` into a message and the command's exit code."""
    try:
        yield
    except FleetError as error:
        print(error, file=sys.stderr)
        command.exitcode = error.exit_code


def refuse_empty(parser: argparse.ArgumentParser, name: str | None, value: object) -> None:
    """A shell variable that is not set must not pass for "all", or for a default."""
    if not str(value).replace(",", "").strip():
        parser.error(f"{name} is empty. Give it a value.")


class _NotEmpty(argparse.Action):
    def __call__(self, parser: Any, opts: Any, value: Any, option: str | None = None) -> None:
        refuse_empty(parser, option, value)
        setattr(opts, self.dest, value)


class _Described(ScrapyCommand):
    settings: Settings
    #: Its line in the list of commands.
    summary: str
    #: The positional arguments. One in square brackets may be left out.
    positionals: tuple[str, ...] = ("SPIDER",)

    def short_desc(self) -> str:
        return self.summary

    def syntax(self) -> str:
        return " ".join((*self.positionals, "[options]"))

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        self.parser = parser
        # For our options, not Scrapy's. An explicit action="store" allows an empty value.
        parser.register("action", None, _NotEmpty)

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        super().process_options(args, opts)
        for name, value in zip(self.positionals, args, strict=False):
            refuse_empty(self.parser, name.strip("[]"), value)


class FleetCommand(_Described):
    """A command that has no crawler, and runs ``execute`` in an event loop."""

    requires_crawler_process = False
    warns_of_misspellings = True

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        if unknown := [arg for arg in args if arg.startswith("-") and arg != "-"]:
            raise UsageError(f"Unknown option {unknown[0]}.", print_help=False)
        required = [name for name in self.positionals if not name.startswith("[")]
        if not len(required) <= len(args) <= len(self.positionals):
            raise UsageError(f"Expected: {self.syntax()}", print_help=False)
        apply_environment(self.settings)
        for warning in misspelt(self.settings) if self.warns_of_misspellings else ():
            print(warning, file=sys.stderr)
        try:
            with reporting(self):
                asyncio.run(self.execute(args, opts))
                sys.stdout.flush()
        except BrokenPipeError:
            # The reader, such as `head`, has what it wanted.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    @abstractmethod
    async def execute(self, args: list[str], opts: argparse.Namespace) -> None: ...


class OfflineCommand(_Described):
    """A command that runs a crawler under one of the add-ons of ``evidence/offline.py``."""

    crawler_process: CrawlerProcessBase

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        super().process_options(args, opts)
        apply_environment(self.settings)
        # The report is the output. A project's own level would bury it under a crawl's log.
        if (self.settings.getpriority("LOG_LEVEL") or 0) < 30:
            self.settings.set("LOG_LEVEL", "WARNING", 35)

    def crawl(self, crawler: Crawler, addon: type, arguments: dict[str, str]) -> None:
        """The exit code is 1 unless the crawler gets far enough to set another."""
        self.exitcode = 1
        addons = crawler.settings.getdict("ADDONS") | {addon: _LAST}
        crawler.settings.set("ADDONS", addons, "cmdline")
        self.crawler_process.crawl(crawler, **arguments)
        self.crawler_process.start()
