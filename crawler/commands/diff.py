"""``fleet diff``: the records that are new, changed or gone between two runs."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from typing import Any

from crawler.cli.command import FleetCommand
from crawler.cli.row_output import RowOutput, add_output_options
from crawler.cli.run_choice import add_arguments_option, choose_run, describe_series, matching_runs
from crawler.errors import ConfigError
from crawler.scheduling.tuning import settle_garbage_collector
from crawler.stores import open_store
from crawler.stores.changes import Change, changes
from crawler.stores.export import Row, row_of
from crawler.stores.history import StoredRun
from crawler.stores.runs import baseline_of
from crawler.stores.schema import Schema, load_schemas

_LONGEST_VALUE = 60
_UNSURE = (
    "may have moved to a page that failed, and are marked unsure. Replay the dead letters, or "
    "add --sure to leave them out until a run confirms them."
)


class Command(FleetCommand):
    """The command that compares two runs of a spider."""

    summary = "Show the records that are new, changed or gone since an earlier run"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--from", dest="since", metavar="RUN", help="default: the last good run before --to")
        add("--to", metavar="RUN", default="last", help="a run's number (default: last)")
        add("--sure", action="store_true", help="what may have moved is gone only once confirmed")
        add_arguments_option(parser)
        add_output_options(parser)

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        spider, schemas = args[0], load_schemas(self.settings)
        output = RowOutput(opts, self.settings)
        counts: Counter[str] = Counter()
        settle_garbage_collector()
        async with open_store(self.settings) as store:
            since, run = _span(await matching_runs(store, spider, opts.arguments), opts)

            async def pages() -> AsyncIterator[list[Change]]:
                async for page in changes(store, spider, run, since, only_sure=opts.sure):
                    counts.update([change.change for change in page])
                    counts["unsure"] += sum([change.is_unsure for change in page])
                    yield page

            if opts.format or opts.output:
                to_row = _nested if output.format == "jsonl" else _flat
                await output.write([to_row(c, schemas) for c in page] async for page in pages())
            else:
                async for page in pages():
                    print("\n".join(map(_line, page)))
        which = f"From run {since} to run {run.id}" if since else f"Up to run {run.id}"
        if not run.previous:
            which = f"In the first run, {run.id}"
        summary = ", ".join(f"{counts[name]:,} {name}" for name in ("new", "changed", "gone"))
        print(f"{which}: {summary}.", file=sys.stderr)
        if counts["unsure"]:
            print(f"{counts['unsure']:,} of those gone {_UNSURE}", file=sys.stderr)


def _span(runs: list[StoredRun], opts: argparse.Namespace) -> tuple[int, StoredRun]:
    """The number of the run to compare with, and the run."""
    if opts.since is None:
        run = choose_run(runs, opts.to, "--to")
        return baseline_of(runs, run), run
    since = choose_run(runs, opts.since, "--from")
    if opts.to.lower() == "last":
        runs = [run for run in runs if run.series == since.series]
    run = choose_run(runs, opts.to, "--to")
    if run.series != since.series:
        raise ConfigError(
            f"Run {since.id} had {describe_series(since)} and run {run.id} had "
            f"{describe_series(run)}. Only runs with the same arguments can be compared."
        )
    if since.id > run.id:
        raise ConfigError(f"--from {since.id} is after --to {run.id}. Swap them.")
    return since.id, run


def _nested(change: Change, schemas: Mapping[str, Schema]) -> Row:
    record = change.record
    row: Row = {"change": change.change, "key": record.key, "fields": change.fields}
    if change.is_unsure:
        row["unsure"] = True
    row["record"] = row_of(record, schemas)
    return row


def _flat(change: Change, schemas: Mapping[str, Schema]) -> Row:
    """A table gives each of the record's fields a column."""
    row: Row = {"change": change.change, "key": change.record.key, "fields": change.fields or None}
    if change.is_unsure:
        row["unsure"] = True
    own = row_of(change.record, schemas)
    for name, value in own.items():
        if name in row or name == "unsure":
            while name in row or name in own:
                name = f"item_{name}"
        row[name] = value
    return row


def _line(change: Change) -> str:
    record = change.record
    detail = "; ".join(
        f"{name}: {_short(values['from'])} -> {_short(values['to'])}"
        for name, values in change.fields.items()
    )
    kind = "gone?" if change.is_unsure else change.change
    line = f"{kind:7}  {record.key}  {detail or record.source_url or ''}"
    # A site's text must not reach the terminal as a line break or an escape sequence.
    return line if line.isprintable() else repr(line)[1:-1]


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
