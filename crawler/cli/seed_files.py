"""Reads a file of seeds as people save one: text, CSV, JSON or JSON Lines, in any encoding."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from crawler.dates import iso
from crawler.errors import ConfigError
from crawler.policy.seeds import ENVELOPE, LARGEST_SEED, BadSeed, parse_seed

#: A JSON array is read whole. JSON Lines has no such limit.
LARGEST_ARRAY = 64 * 1024 * 1024
_SAMPLE_LINES = 200
# A file's shape is judged by this much of each line.
_SAMPLE_WIDTH = 64 * 1024
_SEPARATORS = "\t,;|"
_URL_HEADINGS = ("url", "urls", "link", "links", "loc", "href", "uri", "address", "website")
_IS_URL = re.compile(r"\s*https?://", re.IGNORECASE)
# No header: a URL, JSON, or an address without its scheme, any of which may hold the word "url".
_IS_DATA = re.compile(r"://|^\s*(\{|[\w-]+(\.[\w-]+)+/)")
# As spreadsheets and data frames write one. 1.000 could be a thousand.
_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,15}(\.0{1,2}|(\.\d{1,15})?[eE]\+?\d\d?)?")
_TOO_LONG = f"it is longer than a seed's limit of {LARGEST_SEED:,} bytes"
_BLANKS = " \t\r\n\u00a0\u200b\ufeff\x1a"

Line = tuple[int, str]


class Entry(NamedTuple):
    #: Such as "line 7".
    place: str
    seed: bytes
    #: Why it is refused, if it is.
    problem: str = ""


def read_seeds(stream: IO[bytes], form: str, notes: set[str]) -> Iterator[Entry]:
    """``form`` is auto, text or raw. ``notes`` gains what the user should know of the reading."""
    try:
        lines = _lines(_text(stream))
        if form == "raw":
            yield from (Entry(f"line {n}", text.strip().encode()) for n, text in _content(lines))
        else:
            yield from _by_shape(lines, notes) if form == "auto" else _plain(lines, notes)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ConfigError(f"The gzip file is damaged or cut short ({error}).") from None
    except UnicodeError:
        raise ConfigError("The UTF-16 file is damaged or cut short. Save it as UTF-8.") from None


def _text(stream: Any) -> IO[str]:
    buffered = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    head = buffered.peek(4)[:4]
    if head[:2] == b"\x1f\x8b" and not isinstance(stream, gzip.GzipFile):
        return _text(gzip.GzipFile(fileobj=buffered))
    if head in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise ConfigError("This is a spreadsheet or a zip file. Save or unpack it as CSV.")
    if head in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return io.TextIOWrapper(buffered, "utf-32")
    if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return io.TextIOWrapper(buffered, "utf-16")
    if b"\0" in head[:2]:
        return io.TextIOWrapper(buffered, "utf-16-be" if head[0] == 0 else "utf-16-le")
    return io.TextIOWrapper(buffered, "utf-8-sig", "surrogateescape")


def _lines(text: IO[str]) -> Iterator[Line]:
    for number, line in enumerate(iter(lambda: text.readline(LARGEST_ARRAY), ""), 1):
        if len(line) == LARGEST_ARRAY:
            raise ConfigError(f"Line {number} is over 64 MiB long. Put one seed on each line.")
        if not line.isascii() and re.search("[\udc80-\udcff]", line):
            line = line.encode(errors="surrogateescape").decode("cp1252", "replace")
        yield number, line


def _is_content(text: str) -> bool:
    return bool(text.strip(_BLANKS + _SEPARATORS + '"')) and not text.lstrip(_BLANKS).startswith(
        ("#", "//", "```")
    )


def _content(lines: Iterator[Line]) -> Iterator[Line]:
    return (line for line in lines if _is_content(line[1]))


def _by_shape(lines: Iterator[Line], notes: set[str]) -> Iterator[Entry]:
    taken = _first_lines(lines)
    lines = chain(taken, lines)
    head = [(number, text[:_SAMPLE_WIDTH]) for number, text in taken]
    sample = [text.strip(_BLANKS) for _, text in head if _is_content(text)]
    if sample and (sample[0].startswith("[") or sample[0] == "{" or _holds_a_list(sample[0])):
        return _json_document(_content(lines), notes)
    for position, (_, text) in enumerate(head):
        if _IS_DATA.search(text) and _is_content(text):
            break
        if header := _header(text, [t for _, t in head[position + 1 :] if _is_content(t)]):
            return _table(islice(lines, position + 1, None), *header, notes)
    if separator := _headless_separator([text for text in sample if "://" in text]):
        return _table(lines, separator, None, notes)
    return _plain(lines, notes)


def _first_lines(lines: Iterator[Line]) -> list[Line]:
    taken, size = [], 0
    for line in islice(lines, _SAMPLE_LINES):
        taken.append(line)
        if (size := size + len(line[1])) > LARGEST_SEED:
            break
    return taken


def _holds_a_list(text: str) -> bool:
    return bool(re.match(r'\{\s*"(start_)?(urls|seeds|links)"\s*:\s*\[', text))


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


def _header(text: str, below: list[str]) -> tuple[str, list[str]] | None:
    """The separator and the columns' names, with "url" for the one that has the URLs."""
    separator = max(_SEPARATORS, key=lambda one: len(_cells(text, one)))
    names = [_heading(cell) for cell in _cells(text, separator)]
    exact = [names.index(name) for name in _URL_HEADINGS if name in names]
    loose = [i for i, name in enumerate(names) if "url" in name.split("_")]
    # A title can say "URL" too, but it does not stand right above them.
    first = _cells(below[0], separator) if below else []
    if below and not any(_IS_URL.match(cell) for cell in first) and not exact:
        return None
    if text.lstrip().startswith("#") and not (
        exact and len(names) > 1 and len(first) == len(names)
    ):
        return None
    if not exact and len(loose) > 1:
        raise ConfigError("Several columns could hold the URLs. Name the right one url.")
    if not (exact or loose):
        return None
    names[(exact or loose)[0]] = "url"
    return separator, names


def _headless_separator(sample: list[str]) -> str | None:
    if not sample or any(text.startswith("{") for text in sample):
        return None
    for separator in _SEPARATORS:
        rows = [_cells(text.rstrip(separator), separator) for text in sample]
        if all(len(row) > 1 for row in rows):
            is_clear = separator == "\t" or any(not _IS_URL.match(t) or " " in t for t in sample)
            if is_clear:
                return separator
            if len(rows) > 1 and len({len(row) for row in rows}) == 1:
                raise ConfigError(
                    f"Every line has a {separator!r}, as in {sample[0][:100]}. If these are "
                    "columns, add a header row that names one url. If they are whole URLs, pass "
                    "--format text."
                )
    return None


def _plain(lines: Iterator[Line], notes: set[str]) -> Iterator[Entry]:
    for number, text in _content(lines):
        if "{" not in text[:3]:
            text = re.split(r"\s#", text, maxsplit=1)[0].rstrip(_BLANKS + ",;")
        yield _entry(f"line {number}", text.strip(_BLANKS), notes)


def _table(
    lines: Iterator[Line], separator: str, names: list[str] | None, notes: set[str]
) -> Iterator[Entry]:
    if unused := [name for name in names or () if name and name not in ENVELOPE]:
        notes.add(f"These columns are not a seed's fields and were left out: {', '.join(unused)}.")
    for number, text in _content(lines):
        if len(text) > LARGEST_SEED:
            yield Entry(f"line {number}", b"", _TOO_LONG)
            continue
        if text.count('"') % 2 and re.search(f'(^|[{separator}]) *"', text):
            text += _rest_of_row(number, lines)
        cells = [cell.strip(_BLANKS) for cell in _cells(text, separator)]
        if names and len(names) == 1 and '"' not in text:
            cells = [text.strip(_BLANKS)]
        if not names or "url" not in map(_heading, cells):  # Joined files repeat their header.
            yield _row(f"line {number}", cells, names, notes)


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


def _row(place: str, cells: list[str], names: list[str] | None, notes: set[str]) -> Entry:
    if names is None:
        urls = [cell for cell in cells if _IS_URL.match(cell)]
        if len(urls) == 1:
            return _entry(place, urls[0], notes)
        return Entry(place, b"", f"it has {len(urls)} URLs. Add a header row that names one url")
    if any(cells[len(names) :]):
        return Entry(place, b"", "it has more cells than the header. Put quotes around the URL")
    fields: dict[str, Any] = {
        n: c for n, c in zip(names, cells, strict=False) if c and n in ENVELOPE
    }
    for name in fields.keys() & {"meta", "headers", "cookies"}:
        try:
            fields[name] = json.loads(fields[name])
        except (ValueError, RecursionError):
            return Entry(place, b"", f'"{name}" must be a JSON object')
    return _entry(place, fields, notes)


def _json_document(lines: Iterator[Line], notes: set[str]) -> Iterator[Entry]:
    whole, last = io.StringIO(), 0
    for number, text in lines:
        # Keeps the parser's line numbers those of the file.
        left_out, last = number - last - 1, number
        if whole.tell() + left_out + len(text) > LARGEST_ARRAY:
            raise ConfigError("The JSON array is over 64 MiB. Save it as JSON Lines.")
        whole.write("\n" * left_out + text)
    try:
        document = json.loads(whole.getvalue().strip("\x1a\u00a0"))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The file is not valid JSON: {error}.") from None
    if isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, list)]
        document = lists[0] if len(lists) == 1 and "url" not in document else [document]
    for number, value in enumerate(document, 1):
        yield _entry(f"element {number}", value, notes)


def _tidy(fields: dict[str, Any]) -> None:
    """Respell numbers and times as a seed has them. What could mean two things is left alone."""
    for name in fields.keys() & {"priority", "attempt", "max_attempts"}:
        text = str(fields[name]).replace("\u2212", "-")
        if _WHOLE_NUMBER.fullmatch(text) and float(text).is_integer():
            fields[name] = int(float(text))
    if isinstance(deadline := fields.get("deadline_at"), str):
        fields["deadline_at"] = iso(deadline) or deadline


def _entry(place: str, value: Any, notes: set[str]) -> Entry:
    if isinstance(value, str) and len(value) > LARGEST_SEED:
        return Entry(place, b"", _TOO_LONG)
    if isinstance(value, str) and value.startswith(("{", '"')):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError) as error:
            return Entry(place, b"", f"it is not valid JSON ({error})")
    if isinstance(value, dict):
        value = {
            n.strip().lower() if n.strip().lower() in ENVELOPE else n: v for n, v in value.items()
        }
        _tidy(value)
        if len(notes) < 20 and (unknown := sorted(value.keys() - ENVELOPE)):
            notes.add(
                f"As in scrapy-redis, these keys are sent as form data: {', '.join(unknown)}."
            )
        if value.keys() == {"url"} and isinstance(value["url"], str):
            value = value["url"]
    elif not isinstance(value, str):
        return Entry(place, b"", "it is neither a URL nor an object")
    seed = (value.strip() if isinstance(value, str) else json.dumps(value)).encode(errors="replace")
    try:
        parse_seed(seed)
    except BadSeed as error:
        return Entry(place, seed, str(error))
    return Entry(place, seed)
