"""Reads a text file as numbered lines, however it was encoded or compressed."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import count
from typing import IO, Any

from charset_normalizer import from_bytes

from crawler.errors import ConfigError

LONGEST_LINE = 64 * 1024 * 1024
BLANKS = " \t\r\n\u00a0\u200b\ufeff\x1a"
SEPARATORS = "\t,;|"
_BLOCK_BYTES = 1024 * 1024
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
# //example.com/ is an address without its scheme, and deserves a refusal.
_COMMENT = re.compile(r"#|```|//(?![\w-]+\.\w)")

Line = tuple[int, str]


def read_lines(stream: IO[bytes], notes: set[str]) -> Iterator[Line]:
    """Every line ending becomes a newline. ``notes`` gains what the user should know."""
    newlines, rest, numbers = io.IncrementalNewlineDecoder(None, translate=True), "", count(1)
    try:
        for block in _blocks(_unpacked(stream)):
            *lines, rest = (rest + newlines.decode(_decode(block, notes))).split("\n")
            yield from ((next(numbers), f"{line}\n") for line in lines)
            if len(rest) >= LONGEST_LINE:
                advice = "Put one seed on each line."
                raise ConfigError(f"Line {next(numbers)} is over 64 MiB long. {advice}")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ConfigError(f"The gzip file is damaged or cut short ({error}).") from None
    yield next(numbers), rest


def _unpacked(stream: Any) -> io.BufferedIOBase:
    buffered = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    head = buffered.peek(4)[:4]
    if head[:2] == b"\x1f\x8b" and not isinstance(stream, gzip.GzipFile):
        return _unpacked(gzip.GzipFile(fileobj=buffered))
    if head in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise ConfigError("This is a spreadsheet or a zip file. Save or unpack it as CSV.")
    return buffered


def _blocks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """A file may be larger than memory. No block is tiny, or ends inside a character."""
    block = stream.read(_BLOCK_BYTES)
    while more := stream.read(_BLOCK_BYTES):
        if len(more) == _BLOCK_BYTES and block[-2:].isascii():
            yield block
            block = b""
        block += more
    yield block


def _decode(block: bytes, notes: set[str]) -> str:
    # The default threshold takes a list of URLs for noise.
    text = from_bytes(
        block, threshold=2, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if text is None:
        raise ConfigError("The file is damaged, cut short or not text. Save it as UTF-8.")
    if text.encoding == "cp1252":
        notes.add("The file was read as Windows-1252. If it is not, save it as UTF-8.")
    return str(text)


def is_content(text: str) -> bool:
    """False for a comment, a blank line and a table's empty row."""
    return bool(text.strip(BLANKS + SEPARATORS + '"')) and not _COMMENT.match(text.lstrip(BLANKS))


def content(lines: Iterator[Line]) -> Iterator[Line]:
    return (line for line in lines if is_content(line[1]))
