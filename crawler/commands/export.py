"""``fleet export``: stream a spider's records out of the store."""

import argparse
import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import IO

from crawler.cli.command import FleetCommand
from crawler.dates import parse_day, today
from crawler.errors import ConfigError, FleetError
from crawler.stores import Record, RecordFilter, Store, open_store
from crawler.stores.export import EXPORTERS, Row, row_of
from crawler.stores.markdown_folder import MarkdownFolder
from crawler.stores.schema import load_schemas

_SUFFIXES = {
    **dict.fromkeys(("", ".jsonl", ".jl", ".ndjson"), "jsonl"),
    ".csv": "csv",
    ".parquet": "parquet",
}


class Command(FleetCommand):
    def short_desc(self) -> str:
        return "Write a spider's records as JSON Lines, CSV, Parquet or Markdown"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("-o", "--output", metavar="FILE", help="replace FILE (default: standard output)")
        add(
            "--format",
            choices=[*EXPORTERS, "markdown"],
            help="default: by FILE's suffix, else jsonl. For markdown, FILE is a folder",
        )
        add("--json", dest="format", action="store_const", const="jsonl", help="--format jsonl")
        add("--start", metavar="DAY", help="first UTC day: 2025-01-31, yesterday or --start=-7d")
        add("--end", metavar="DAY", help="last UTC day, inclusive")
        add("--section", action="append", default=[], help="only these; repeat it or use commas")
        add("--revisions", action="store_true", help="also each record's earlier revisions")
        add("--quarantine", action="store_true", help="the refused items instead, with reasons")

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        spider, selection = args[0], _selection(opts)
        path = None if opts.output in {None, "-"} else Path(opts.output).expanduser()
        format_ = opts.format or _SUFFIXES.get(path.suffix.lower() if path else "")
        if format_ is None:
            raise ConfigError(
                f"Cannot tell a format from {path}. Add --format jsonl, csv or parquet, "
                "or markdown for a folder."
            )
        if format_ == "markdown":
            if path is None or opts.revisions or opts.quarantine:
                raise ConfigError(
                    "--format markdown needs -o FOLDER, and takes no --revisions or --quarantine."
                )
            return await self._write_folder(MarkdownFolder(path), spider, selection)
        if format_ == "parquet" and path is None and sys.stdout.isatty():
            raise ConfigError("Parquet is binary. Add -o FILE.parquet, or redirect the output.")
        count = 0
        async with open_store(self.settings) as store:
            with _output(path) as output:
                exporter = EXPORTERS[format_](output)
                async for rows in self._rows(store, spider, selection, opts):
                    exporter.add(rows)
                    count += len(rows)
                exporter.finish()
        if not count:
            what = "quarantined items" if opts.quarantine else "records"
            which = "" if selection == RecordFilter() else " that match"
            print(f"{store.description} has no {what} of {spider}{which}.", file=sys.stderr)
        elif path:
            print(f"Wrote {count:,} rows to {path}.", file=sys.stderr)

    async def _write_folder(
        self, folder: MarkdownFolder, spider: str, selection: RecordFilter
    ) -> None:
        async with open_store(self.settings) as store:
            async for records in store.records(spider, selection):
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
        self, store: Store, spider: str, selection: RecordFilter, opts: argparse.Namespace
    ) -> AsyncIterator[list[Row]]:
        if opts.quarantine:
            async for entries in store.quarantined(spider):
                yield [entry.as_dict() for entry in entries]
            return
        schemas = load_schemas(self.settings)
        async for records in store.records(spider, selection):
            if opts.revisions:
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
    if opts.quarantine and (opts.revisions or selection != RecordFilter()):
        raise ConfigError("--quarantine takes no --start, --end, --section or --revisions.")
    return selection


def _day(option: str, given: str | None) -> date | None:
    return None if given is None else parse_day(given, option, today())


@contextmanager
def _output(path: Path | None) -> Iterator[IO[bytes]]:
    """A file is replaced only by a complete export."""
    try:
        if path is None:
            yield sys.stdout.buffer
        elif path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
        else:
            path = path.resolve()
            partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
            try:
                with partial.open("wb") as file:
                    yield file
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FleetError(
            f"Cannot write {path or 'the export'} ({error.strerror}). "
            "Check the folder, and the free space there and in TMPDIR."
        ) from None
