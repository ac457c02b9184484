"""Reads a file of seeds as people save one: text, a table, JSON or JSON Lines."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from crawler.cli.seed_tables import IS_URL, Table, find_table
from crawler.cli.text_files import BLANKS, LONGEST_LINE, Line, content, is_content, read_lines
from crawler.dates import iso
from crawler.errors import ConfigError
from crawler.policy.seeds import ENVELOPE, LARGEST_SEED, BadSeed, parse_seed

#: A JSON array is read whole. JSON Lines has no such limit.
LARGEST_ARRAY = LONGEST_LINE
_SAMPLE_LINES = 200
# A file's shape is judged by this much of each line.
_SAMPLE_WIDTH = 64 * 1024
_JSON_DOCUMENT = re.compile(r'\[|\{$|\{\s*"(start_)?(urls|seeds|links)"\s*:\s*\[')
# As spreadsheets and data frames write one. 1.000 could be a thousand.
_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,15}(\.0{1,2}|(\.\d{1,15})?[eE]\+?\d\d?)?")
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d\d")
# A query may hold a list of URLs.
_SECOND_URL = re.compile(r"://(.*\s|[^?]*[,;|])https?://")
_JSON_ADVICE = 'Look there for a comma after the last entry, or for other quotes than ".'
_TOO_LONG = f"it is longer than a seed's limit of {LARGEST_SEED:,} bytes"


class Entry(NamedTuple):
    """A seed as it was read from a file, accepted or refused."""

    #: Such as "line 7".
    place: str
    seed: bytes
    #: Why it is refused, if it is.
    problem: str = ""


def read_seeds(stream: IO[bytes], form: str, notes: set[str]) -> Iterator[Entry]:
    """``form`` is auto, text or raw. ``notes`` gains what the user should know of the reading."""
    lines = read_lines(stream, notes)
    if form == "raw":
        return (Entry(f"line {n}", text.strip().encode()) for n, text in content(lines))
    return _by_shape(lines, notes) if form == "auto" else _plain(lines, notes, on_trust=True)


def _by_shape(lines: Iterator[Line], notes: set[str]) -> Iterator[Entry]:
    taken = _first_lines(lines)
    lines = chain(taken, lines)
    head = [(number, text[:_SAMPLE_WIDTH]) for number, text in taken]
    if _JSON_DOCUMENT.match(next((text.strip(BLANKS) for _, text in head if is_content(text)), "")):
        yield from _json_document(content(lines), notes)
    elif table := find_table(head):
        yield from _table(islice(lines, table.header_at, None), table, notes)
    else:
        yield from _plain(lines, notes)


def _first_lines(lines: Iterator[Line]) -> list[Line]:
    taken, size = [], 0
    for line in islice(lines, _SAMPLE_LINES):
        taken.append(line)
        if (size := size + len(line[1])) > LARGEST_SEED:
            break
    return taken


def _note_once(notes: set[str], note: str, number: int) -> None:
    if not any(known.startswith(note) for known in notes):
        notes.add(f"{note} The first is line {number}.")


def _plain(lines: Iterator[Line], notes: set[str], on_trust: bool = False) -> Iterator[Entry]:
    for number, text in content(lines):
        if "{" not in text[:3]:
            text = re.split(r"\s#", text, maxsplit=1)[0].rstrip(BLANKS + ",;").lstrip(BLANKS)
        if not on_trust and (scheme := IS_URL.match(text)):
            if _SECOND_URL.match(text, scheme.end() - 3):
                yield Entry(f"line {number}", b"", "it has several URLs. Put each on its own line")
                continue
            if " " in text:
                _note_once(notes, "What follows a space was taken as part of the URL.", number)
        yield _entry(f"line {number}", text.strip(BLANKS), notes)


def _table(lines: Iterator[Line], table: Table, notes: set[str]) -> Iterator[Entry]:
    if unused := [name for name in table.names if name and name not in ENVELOPE]:
        notes.add(f"These columns are not a seed's fields and were left out: {', '.join(unused)}.")
    elif not table.names:
        notes.add("No header row names a column url, so only the URLs were used.")
    for number, text in lines:
        if not is_content(text):
            # It may be a first cell such as #7 or #N/A.
            if "://" in text:
                _note_once(notes, "Rows that begin like a comment were left out.", number)
        elif len(text) > LARGEST_SEED:
            yield Entry(f"line {number}", b"", _TOO_LONG)
        elif not table.is_header(cells := table.cells(number, text, lines)):
            yield _row(f"line {number}", cells, table.names, notes)


def _row(place: str, cells: list[str], names: tuple[str, ...], notes: set[str]) -> Entry:
    if not names:
        urls = [cell for cell in cells if IS_URL.match(cell)]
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
    if job_id := fields.get("job_id"):
        # Ids that were rounded alike would be one job.
        if _ROUNDED_NUMBER.fullmatch(job_id):
            return Entry(place, b"", f'"job_id" was rounded to {job_id}. Save that column as text')
        fields["job_id"] = re.sub(r"^(\d+)\.0$", r"\1", job_id)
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
        raise ConfigError(f"The file is not valid JSON: {error}. {_JSON_ADVICE}") from None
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
            # The parser counts lines from this one.
            why = str(error).replace("line 1 column", "column")
            return Entry(place, b"", f"it is not valid JSON ({why})")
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
