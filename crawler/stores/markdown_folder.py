"""Writes records as a folder of Markdown files, one a record."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from crawler.errors import FleetError
from crawler.stores.record import Record

#: The fields that can be a file's content, the best first.
_CONTENT = ("markdown", "body", "text")
_FRONT_MATTER = ("url", "title", "published_at", "captured_at", "gone_at")
_LONGEST_SLUG_BYTES = 150


def file_name(record: Record) -> str:
    """The letters and digits of its key, so that no site can name a path, and a hash of it."""
    words = re.findall(r"[^\W_]+", re.sub(r"^https?://", "", record.key).lower())
    slug = "-".join(words).encode()[:_LONGEST_SLUG_BYTES].decode(errors="ignore")
    digest = hashlib.sha256(json.dumps(record.identity).encode()).hexdigest()[:16]
    return f"{slug or 'record'}-{digest}.md"


@dataclass
class MarkdownFolder:
    """An export to a folder. It replaces its records' files and leaves every other file alone."""

    path: Path
    written: int = 0
    #: How many of the written records had only plain text.
    plain: int = 0
    #: How many records had no content, and so have no file.
    left_out: int = 0

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            row = record.as_dict()
            name = next((name for name in _CONTENT if isinstance(row.get(name), str)), None)
            if name is None:
                self.left_out += 1
                continue
            # JSON is also YAML, and keeps a title with a colon or a line break in its place.
            front = [f"{key}: {_quoted(row[key])}\n" for key in _FRONT_MATTER if row.get(key)]
            self._write(file_name(record), f"---\n{''.join(front)}---\n\n{row[name]}\n")
            self.written += 1
            self.plain += name == "text"

    def _write(self, name: str, text: str) -> None:
        partial = self.path / f".{name}.{os.getpid()}.partial"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("xb") as file:
                    file.write(text.encode(errors="replace"))
                # This replaces a symbolic link, which writing in place would follow.
                partial.replace(self.path / name)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise FleetError(
                f"Cannot write {self.path / name} ({error.strerror}). "
                "Check that -o names a folder, and the free space there."
            ) from None


def _quoted(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)
