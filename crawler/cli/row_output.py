"""Where a command's rows go: the options ``-o`` and ``--format``, and writing by them."""

import argparse
import os
import sys
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from crawler.errors import ConfigError, FleetError
from crawler.stores.export import EXPORTERS, Row

_SUFFIXES = {
    **dict.fromkeys(("", ".jsonl", ".jl", ".ndjson"), "jsonl"),
    ".csv": "csv",
    ".parquet": "parquet",
}


def add_output_options(parser: argparse.ArgumentParser, folders: bool = False) -> None:
    """With ``folders``, the command itself writes the format ``markdown``."""
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="replace FILE (default: standard output)")
    add(
        "--format",
        choices=[*EXPORTERS, "markdown"] if folders else list(EXPORTERS),
        help="default: by FILE's suffix" + (". For markdown, FILE is a folder" if folders else ""),
    )
    add("--json", dest="format", action="store_const", const="jsonl", help="--format jsonl")


class RowOutput:
    """A file or standard output, with the format in which rows are written to it."""

    def __init__(self, opts: argparse.Namespace, folders: bool = False) -> None:
        self.path = path = None if opts.output in {None, "-"} else Path(opts.output).expanduser()
        format_ = opts.format or _SUFFIXES.get(path.suffix.lower() if path else "")
        if format_ is None:
            raise ConfigError(
                f"Cannot tell a format from {path}. Add --format jsonl, csv or parquet"
                + (", or markdown for a folder." if folders else ".")
            )
        if format_ == "parquet" and path is None and sys.stdout.isatty():
            raise ConfigError("Parquet is binary. Add -o FILE.parquet, or redirect the output.")
        self.format: str = format_

    async def write(self, pages: AsyncIterable[list[Row]]) -> int:
        """Returns the number of rows."""
        count = 0
        with _opened(self.path) as output:
            exporter = EXPORTERS[self.format](output)
            async for rows in pages:
                exporter.add(rows)
                count += len(rows)
            exporter.finish()
        if count and self.path:
            print(f"Wrote {count:,} rows to {self.path}.", file=sys.stderr)
        return count


@contextmanager
def _opened(path: Path | None) -> Iterator[IO[bytes]]:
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
