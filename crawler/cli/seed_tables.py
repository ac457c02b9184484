"""Finds the separator, the header and the rows of a table of seeds."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from crawler.cli.text_files import BLANKS, SEPARATORS, Line, is_content
from crawler.errors import ConfigError
from crawler.policy.seeds import ENVELOPE, LARGEST_SEED

IS_URL = re.compile(r"\s*https?://", re.IGNORECASE)
#: The likeliest first.
_URL_HEADINGS = ("url", "urls", "link", "links", "loc", "href", "uri", "address", "website")
# A cell that is a URL, JSON, or an address without its scheme. Any of them may hold the word "url".
_IS_DATA = re.compile(rf"""(^|[{SEPARATORS}])[ "']*\w+://|^\s*(\{{|[\w-]+(\.[\w-]+)+/)""")
_ROWS_CONSULTED = 10


class Table(NamedTuple):
    """The layout of a CSV or TSV file of seeds."""

    separator: str
    #: The columns' names, with "url" for the one that has the URLs. Empty without a header.
    names: tuple[str, ...] = ()
    #: The header's line number, and its own names, which joined files repeat.
    header_at: int = 0
    headings: tuple[str, ...] = ()

    def cells(self, number: int, text: str, lines: Iterator[Line]) -> list[str]:
        """Of the row that begins with ``text``. Any further lines of it come from ``lines``."""
        if text.count('"') % 2 and re.search(f'(^|[{self.separator}]) *"', text):
            text += _rest_of_row(number, lines)
        if len(self.names) == 1 and '"' not in text:
            return [text.strip(BLANKS)]
        return [cell.strip(BLANKS) for cell in _cells(text, self.separator)]

    def is_header(self, cells: list[str]) -> bool:
        return len(cells) == len(self.headings) and tuple(map(_heading, cells)) == self.headings


def find_table(head: list[Line]) -> Table | None:
    """Judges a file by its first lines. None if they are no table."""
    rows = [line for line in head if is_content(line[1])]
    data = [line for line in rows if _IS_DATA.search(line[1])]
    sample = [text for _, text in data[:_ROWS_CONSULTED]]
    above = [line for line in head if not data or line[0] < data[0][0]]
    if headers := [table for line in above if (table := _header(*line, sample))]:
        return max(headers, key=_likelihood)
    for number, text in rows:
        late = not _IS_DATA.search(text) and _header(number, text, sample)
        if late and len(ENVELOPE.intersection(late.names)) > 1:
            raise ConfigError(
                f"Line {number} looks like the header, but line {data[0][0]} above it holds an "
                "address. Remove the lines above the header, or begin them with #."
            )
    return _headless([text.strip(BLANKS) for _, text in rows if "://" in text])


def _likelihood(table: Table) -> tuple[int, int, bool]:
    """A title can say "URL" too, but it names fewer fields and columns, and less exactly."""
    is_exact = table.headings[table.names.index("url")] in _URL_HEADINGS
    return len(ENVELOPE.intersection(table.names)), sum(map(bool, table.names)), is_exact


def _cells(text: str, separator: str) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LARGEST_SEED))
    try:
        return next(
            csv.reader([text.strip("\r\n")], delimiter=separator, skipinitialspace=True), []
        )
    except csv.Error:
        return [text]


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def _header(number: int, text: str, sample: list[str]) -> Table | None:
    separator = max(SEPARATORS, key=lambda one: len(_cells(text, one)))
    headings = [_heading(cell) for cell in _cells(text, separator)]
    rows = [_cells(row, separator) for row in sample]
    filled = {at for row in rows for at, cell in enumerate(row) if IS_URL.match(cell)}
    exact = [headings.index(name) for name in _URL_HEADINGS if name in headings]
    loose = [at for at, name in enumerate(headings) if "url" in name.split("_")]
    if text.lstrip().startswith("#") and not (
        exact and len(headings) > 1 and rows and len(rows[0]) == len(headings)
    ):
        return None
    # An "address" may be a street's, so what a column holds counts for more than its name.
    columns = [at for at in exact if at in filled or headings[at] == "url"][:1]
    columns = columns or [at for at in loose if at in filled] or exact[:1]
    if not columns and any(row.count('"') % 2 for row in sample):
        # A row that begins with a cell of several lines shows its URL in the wrong column.
        columns = loose
    if not columns:
        return None
    if len(columns) > 1:
        raise ConfigError(
            f"Several columns of line {number} could hold the URLs. Name the right one url."
        )
    names = tuple("url" if at == columns[0] else name for at, name in enumerate(headings))
    if twice := sorted(name for name in ENVELOPE if names.count(name) > 1):
        raise ConfigError(f"Line {number} names two columns {twice[0]}. Rename one of them.")
    return Table(separator, names, number, tuple(headings))


def _headless(sample: list[str]) -> Table | None:
    if not sample or any(text.startswith("{") for text in sample):
        return None
    for separator in SEPARATORS:
        rows = [_cells(text.rstrip(separator), separator) for text in sample]
        if all(len(row) > 1 for row in rows):
            if separator == "\t" or any(not IS_URL.match(t) or " " in t for t in sample):
                return Table(separator)
            if len(rows) > 1 and len({len(row) for row in rows}) == 1:
                raise ConfigError(
                    f"Every line has a {separator!r}, as in {sample[0][:100]}. If these are "
                    "columns, add a header row that names one url. If they are whole URLs, pass "
                    "--format text."
                )
    return None


def _rest_of_row(number: int, lines: Iterator[Line]) -> str:
    """A quoted cell may hold line breaks."""
    rest = io.StringIO()
    for _, text in lines:
        rest.write(text)
        if rest.tell() > LARGEST_SEED:
            break
        if text.count('"') % 2:
            return rest.getvalue()
    raise ConfigError(f"Line {number} opens a quote that is never closed.")
