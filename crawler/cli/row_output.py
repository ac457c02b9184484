"""Where a command's rows go: the options ``-o`` and ``--format``, and writing by them."""

import argparse
import os
import re
import sys
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from scrapy.settings import BaseSettings

from crawler.errors import ConfigError, FleetError
from crawler.stores import s3
from crawler.stores.export import EXPORTERS, Row
from crawler.stores.urls import describe

_SUFFIXES = {
    **dict.fromkeys(("", ".jsonl", ".jl", ".ndjson"), "jsonl"),
    ".csv": "csv",
    ".parquet": "parquet",
}


def add_output_options(parser: argparse.ArgumentParser, folders: bool = False) -> None:
    """With ``folders``, the command itself writes the format ``markdown``."""
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="replace FILE or s3://BUCKET/KEY (default: stdout)")
    add(
        "--format",
        choices=[*EXPORTERS, "markdown"] if folders else list(EXPORTERS),
        help="default: by FILE's suffix" + (". For markdown, FILE is a folder" if folders else ""),
    )
    add("--json", dest="format", action="store_const", const="jsonl", help="--format jsonl")


class RowOutput:
    """A file, an S3 object or standard output, with the format in which rows are written to it."""

    def __init__(
        self, opts: argparse.Namespace, settings: BaseSettings, folders: bool = False
    ) -> None:
        path = None if opts.output in {None, "-"} else Path(opts.output).expanduser()
        self._object = _S3Object(opts.output, settings) if path and "://" in opts.output else None
        #: Only of a local file or folder.
        self.path = None if self._object else path
        self._name = self._object.url if self._object else path
        format_ = opts.format or _SUFFIXES.get(path.suffix.lower() if path else "")
        if format_ is None:
            raise ConfigError(
                f"Cannot tell a format from {self._name}. Add --format jsonl, csv or parquet"
                + (", or markdown for a folder." if folders else ".")
            )
        if format_ == "parquet" and path is None and sys.stdout.isatty():
            raise ConfigError("Parquet is binary. Add -o FILE.parquet, or redirect the output.")
        self.format: str = format_

    async def write(self, pages: AsyncIterable[list[Row]]) -> int:
        """Returns the number of rows."""
        count = 0
        with self._object.opened() if self._object else _opened(self.path) as output:
            exporter = EXPORTERS[self.format](output)
            async for rows in pages:
                exporter.add(rows)
                count += len(rows)
            exporter.finish()
        if count and self._name:
            print(f"Wrote {count:,} rows to {self._name}.", file=sys.stderr)
        return count


class _S3Object:
    """An object in a bucket, which only a complete export replaces."""

    def __init__(self, url: str, settings: BaseSettings) -> None:
        if not (match := re.fullmatch(r"s3://([\w.-]+)/(.*[^/])", url, re.IGNORECASE)):
            raise ConfigError(
                f"-o is {describe(url)!r}. Give a file or s3://BUCKET/KEY, with any login in "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        self.url, self._bucket, self._key = url, match[1], match[2]
        self._client = s3.client(settings, "The output")
        acl = settings["FEED_STORAGE_S3_ACL"]
        self._extra = {"ACL": acl} if acl else {}

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        errors: tuple[type[Exception], ...] = (OSError, *s3.errors())
        try:
            with TemporaryFile() as file:
                yield file
                file.seek(0)
                self._client.upload_fileobj(file, self._bucket, self._key, self._extra)
        except errors as error:
            raise FleetError(
                f"Cannot write {self.url} ({error}). "
                "Check the bucket, the AWS_* settings, and the free space in TMPDIR."
            ) from None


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
