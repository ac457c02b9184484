"""``fleet export``: stream a spider's records out of the store."""

import argparse
import sys
from collections.abc import AsyncIterator
from datetime import date

from crawler.cli.command import FleetCommand
from crawler.cli.row_output import RowOutput, add_output_options
from crawler.cli.run_choice import add_arguments_option, choose_run, matching_runs
from crawler.dates import parse_day, today
from crawler.errors import ConfigError, FleetError
from crawler.stores import Record, RecordFilter, Store, open_store
from crawler.stores.changes import seen_by
from crawler.stores.export import Row, row_of
from crawler.stores.markdown_folder import MarkdownFolder
from crawler.stores.runs import replayed_run
from crawler.stores.schema import load_schemas


class Command(FleetCommand):
    """The command that writes a spider's records to a file."""

    summary = "Write a spider's records as JSON Lines, CSV, Parquet or Markdown"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add_output_options(parser, folders=True)
        add("--run", metavar="RUN", help="only what this run saw: its number, or last")
        add_arguments_option(parser)
        add("--start", metavar="DAY", help="first UTC day: 2025-01-31, yesterday or --start=-7d")
        add("--end", metavar="DAY", help="last UTC day, inclusive")
        add("--section", action="append", default=[], help="only these; repeat it or use commas")
        add("--revisions", action="store_true", help="also each record's earlier revisions")
        add("--quarantine", action="store_true", help="the refused items instead, with reasons")

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        spider, selection = args[0], _selection(opts)
        output = RowOutput(opts, self.settings, folders=True)
        if output.format == "markdown" and (not output.path or opts.revisions or opts.quarantine):
            raise ConfigError(
                "--format markdown needs -o FOLDER, and takes no --revisions or --quarantine."
            )
        async with open_store(self.settings) as store:
            run, since = None, 0
            if opts.run is not None:
                runs = await matching_runs(store, spider, opts.arguments)
                run = choose_run(runs, opts.run, "--run")
                # A replay's few records complete those of its run.
                since = replayed_run(runs, run).id if opts.run.lower() == "last" else 0
            stream = (
                seen_by(store, spider, run, selection, since)
                if run
                else store.records(spider, selection)
            )
            if output.format == "markdown" and output.path:
                return await self._write_folder(MarkdownFolder(output.path), spider, stream)
            if opts.quarantine:
                entries = store.quarantined(spider)
                count = await output.write([e.as_dict() for e in page] async for page in entries)
            else:
                count = await output.write(self._rows(store, spider, stream, opts.revisions))
        if not count:
            what = "quarantined items" if opts.quarantine else "records"
            which = "" if selection == RecordFilter() and not run else " that match"
            print(f"{store.description} has no {what} of {spider}{which}.", file=sys.stderr)

    async def _write_folder(
        self, folder: MarkdownFolder, spider: str, stream: AsyncIterator[list[Record]]
    ) -> None:
        async for records in stream:
            folder.add(records)
        print(f"Wrote {folder.written:,} files to {folder.path}.", file=sys.stderr)
        if folder.plain:
            advice = "For Markdown, crawl pages with -a format=markdown."
            print(f"{folder.plain:,} of them hold plain text. {advice}", file=sys.stderr)
        if folder.left_out:
            raise FleetError(
                f"{folder.left_out:,} records of {spider} have no markdown, body or text, and so "
                "no file. Export them with --format jsonl."
            )

    async def _rows(
        self, store: Store, spider: str, stream: AsyncIterator[list[Record]], revisions: bool
    ) -> AsyncIterator[list[Row]]:
        schemas = load_schemas(self.settings)
        async for records in stream:
            if revisions:
                records = await _with_revisions(store, spider, records)
            yield [row_of(record, schemas) for record in records]


async def _with_revisions(store: Store, spider: str, records: list[Record]) -> list[Record]:
    """Each record, preceded by its earlier revisions."""
    revised = [record for record in records if record.revision > 1]
    if not revised:
        return records
    place = {record.identity: index for index, record in enumerate(records)}
    versions = await store.revisions(spider, revised) + records
    return sorted(versions, key=lambda version: place[version.identity])


def _selection(opts: argparse.Namespace) -> RecordFilter:
    sections = [name.strip() for given in opts.section for name in given.split(",")]
    if not all(sections):
        raise ConfigError("--section has an empty name. Write it as --section world,business.")
    selection = RecordFilter(_day("--start", opts.start), _day("--end", opts.end), tuple(sections))
    if selection.first and selection.last and selection.first > selection.last:
        raise ConfigError(f"--start {selection.first} is after --end {selection.last}. Swap them.")
    if opts.quarantine and (opts.revisions or opts.run or selection != RecordFilter()):
        raise ConfigError("--quarantine takes no --start, --end, --section, --run or --revisions.")
    if opts.arguments and opts.run is None:
        raise ConfigError("-a chooses among runs. Add --run last.")
    return selection


def _day(option: str, given: str | None) -> date | None:
    return None if given is None else parse_day(given, option, today())
