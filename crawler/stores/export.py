"""Writes rows as JSON Lines, CSV or Parquet, a page at a time."""

import csv
import io
import re
import tempfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import IO, Any

import msgspec

from crawler.errors import ConfigError
from crawler.stores.formats import is_utc_time
from crawler.stores.record import Record, from_json
from crawler.stores.schema import Schema

Row = dict[str, Any]
_encode = msgspec.json.Encoder().encode
# Some readers of JSON Lines split on these, though JSON allows them in a string.
_LINE_BREAKS = {"\x85": "\\u0085", "\u2028": "\\u2028", "\u2029": "\\u2029"}
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)
_ROW_GROUP_BYTES = 4 * 1024 * 1024


def _json(value: Any) -> bytes:
    """On one line, with a space after each colon and comma."""
    return msgspec.json.format(_encode(value), indent=0)


def row_of(record: Record, schemas: Mapping[str, Schema]) -> Row:
    """The record's fields in its schema's order, then any others, then its provenance."""
    row = record.as_dict()
    if schema := schemas.get(record.schema_version or ""):
        return {name: row[name] for name in schema.fields if name in row} | row
    return row


class Exporter(ABC):
    """A writer of rows in one file format."""

    def __init__(self, output: IO[bytes]) -> None:
        self.output = output

    @abstractmethod
    def add(self, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...


class JsonLines(Exporter):
    """The exporter of JSON Lines."""

    def add(self, rows: Sequence[Row]) -> None:
        text = b"\n".join([*map(_json, rows), b""])
        if not text.isascii():
            for character, escaped in _LINE_BREAKS.items():
                text = text.replace(character.encode(), escaped.encode())
        self.output.write(text)

    def finish(self) -> None:
        self.output.flush()


class _Table(Exporter):
    """A table's columns come first, yet the last row may add one. So rows wait on disk."""

    def __init__(self, output: IO[bytes]) -> None:
        super().__init__(output)
        #: The kinds of value that each column has.
        self.columns: dict[str, set[str]] = defaultdict(set)
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, rows: Sequence[Row]) -> None:
        for row in rows:
            for name, value in row.items():
                self.note(self.columns[name], value)
        self._spool.write(_encode(rows) + b"\n")

    def note(self, kinds: set[str], value: Any) -> None:
        """Only a format with types needs to."""

    def groups(self) -> Iterator[list[Row]]:
        with self._spool as spool:
            spool.seek(0)
            while lines := spool.readlines(_ROW_GROUP_BYTES):
                yield [row for line in lines for row in from_json(line)]


class Csv(_Table):
    """The exporter of CSV that is safe to open in a spreadsheet."""

    def finish(self) -> None:
        if not self.columns:
            return
        # Without the byte order mark, Excel reads UTF-8 as the local code page.
        self.output.write("\ufeff".encode())
        self._write([[csv_cell(name) for name in self.columns]])
        for rows in self.groups():
            self._write([[csv_cell(row.get(name)) for name in self.columns] for row in rows])

    def _write(self, lines: list[list[Any]]) -> None:
        text = io.StringIO()
        # All text is quoted, or a spreadsheet that splits at ";" would find formulas inside it.
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(lines)
        self.output.write(text.getvalue().encode())


def csv_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str):
        risky = _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value)
        return f"'{value}" if risky else value
    return _json(value).decode() if isinstance(value, list | dict | bool) else value


class Parquet(_Table):
    """The exporter of Parquet, whose columns get the narrowest type that holds their values."""

    def __init__(self, output: IO[bytes]) -> None:
        try:
            import pyarrow.parquet  # noqa: F401
        except ImportError:
            raise ConfigError(
                "Parquet needs pyarrow. Run: pip install 'scrapy-fleet[parquet]'"
            ) from None
        super().__init__(output)

    def note(self, kinds: set[str], value: Any) -> None:
        if value is not None and "text" not in kinds:
            kinds.add(_kind(value))

    def finish(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        types = {
            "bool": pa.bool_(),
            "float": pa.float64(),
            "int": pa.int64(),
            "text": pa.string(),
            "texts": pa.list_(pa.string()),
            "time": pa.timestamp("us", "UTC"),
        }
        kinds = {name: _common_kind(found) for name, found in self.columns.items()}
        schema = pa.schema([(name, types[kind]) for name, kind in kinds.items()])
        with pq.ParquetWriter(self.output, schema, compression="zstd") as writer:
            for rows in self.groups():
                columns = {
                    name: [_convert(row.get(name), kind) for row in rows]
                    for name, kind in kinds.items()
                }
                writer.write_table(pa.table(columns, schema=schema))


def _kind(value: Any) -> str:
    match value:
        case str():
            return "time" if is_utc_time(value) else "text"
        case bool():
            return "bool"
        case int() if abs(value) <= 2**53:
            return "int"
        case int() if abs(value) < 2**63:
            return "long"
        case float():
            return "float"
        case list() if all(isinstance(each, str) for each in value):
            return "texts"
    return "text"


def _common_kind(kinds: set[str]) -> str:
    """The one type that holds every value exactly."""
    if kinds and kinds <= {"int", "long"}:
        return "int"
    if kinds == {"int", "float"}:
        return "float"
    return next(iter(kinds)) if len(kinds) == 1 else "text"


def _convert(value: Any, kind: str) -> Any:
    if value is None:
        return None
    if kind == "time":
        return datetime.fromisoformat(value)
    return _json(value).decode() if kind == "text" and not isinstance(value, str) else value


EXPORTERS: dict[str, type[Exporter]] = {"jsonl": JsonLines, "csv": Csv, "parquet": Parquet}
