"""The base of the commands that run no spider."""

import argparse
import asyncio
import os
import sys
from abc import abstractmethod

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError
from scrapy.settings import Settings

from crawler.config.table import apply_environment
from crawler.config.unused import misspelt
from crawler.errors import FleetError


class FleetCommand(ScrapyCommand):
    """A command that runs ``execute``, and turns a ``FleetError`` into a message and exit code."""

    requires_crawler_process = False
    settings: Settings
    #: The positional arguments. One in square brackets may be left out.
    positionals: tuple[str, ...] = ("SPIDER",)
    warns_of_misspellings = True

    def syntax(self) -> str:
        return " ".join((*self.positionals, "[options]"))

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
            asyncio.run(self.execute(args, opts))
            sys.stdout.flush()
        except FleetError as error:
            print(error, file=sys.stderr)
            self.exitcode = error.exit_code
        except BrokenPipeError:
            # The reader, such as `head`, has what it wanted.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    @abstractmethod
    async def execute(self, args: list[str], opts: argparse.Namespace) -> None: ...
