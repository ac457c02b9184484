"""Reads a text file as numbered lines, however it was encoded or compressed."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any

from w3lib.encoding import read_bom

from crawler.errors import ConfigError

LONGEST_LINE = 64 * 1024 * 1024
BLANKS = " \t\r\n\u00a0\u200b\ufeff\x1a"
SEPARATORS = "\t,;|"
# //example.com/ is an address without its scheme, and deserves a refusal.
_COMMENT = re.compile(r"#|```|//(?![\w-]+\.\w)")

Line = tuple[int, str]


def read_lines(stream: IO[bytes]) -> Iterator[Line]:
    try:
        text = _text(stream)
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
            if len(line) == LONGEST_LINE:
                raise ConfigError(f"Line {number} is over 64 MiB long. Put one seed on each line.")
            if not line.isascii() and re.search("[\udc80-\udcff]", line):
                line = line.encode(errors="surrogateescape").decode("cp1252", "replace")
            yield number, line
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
    encoding, mark = read_bom(head)
    buffered.read(len(mark or b""))
    if not encoding and b"\0" in head[:2]:
        encoding = "utf-16-be" if head[0] == 0 else "utf-16-le"
    if encoding in (None, "utf-8"):
        return io.TextIOWrapper(buffered, "utf-8", "surrogateescape")
    return io.TextIOWrapper(buffered, encoding)


def is_content(text: str) -> bool:
    """False for a comment, a blank line and a table's empty row."""
    return bool(text.strip(BLANKS + SEPARATORS + '"')) and not _COMMENT.match(text.lstrip(BLANKS))


def content(lines: Iterator[Line]) -> Iterator[Line]:
    return (line for line in lines if is_content(line[1]))
