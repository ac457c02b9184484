"""Puts a feed into a local file so that a kill leaves no half of it, and a repeat no double."""

import hashlib
import io
import os
import shutil
import sys
from pathlib import Path
from typing import IO

from scrapy import Spider

_BLOCK = 1 << 20


class StagedFile:
    """A feed storage that writes a draft beside its file, which it then replaces or extends."""

    def __init__(self, path: Path, spool: str) -> None:
        self.path = path
        name = hashlib.sha256(os.fsencode(f"{spool}/{path.name}")).hexdigest()[:16]
        self.draft = path.with_name(f".feed-{name}.partial")
        self._opened: os.stat_result | None = None

    def open(self, spider: Spider) -> IO[bytes]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # A new file, since a writer that was only frozen may still have the old one open.
        self.draft.unlink(missing_ok=True)
        file = io.FileIO(self.draft, "x")
        self._opened = os.fstat(file.fileno())
        # gzip writes it into its header.
        file.name = str(self.path)
        return io.BufferedWriter(file)

    def store(self, file: IO[bytes]) -> None:
        file.close()
        if not self._has_draft():
            raise OSError("another worker has taken the writing over")
        with self.draft.open("ab") as draft:
            os.fsync(draft.fileno())

    def _has_draft(self) -> bool:
        opened = self._opened
        return bool(opened and self.draft.exists() and os.path.samestat(opened, self.draft.stat()))

    def discard(self) -> None:
        if self._has_draft():
            self.draft.unlink()

    def replace(self) -> None:
        if self.path.exists():
            shutil.copymode(self.path, self.draft)
        self.draft.replace(self.path)
        self._sync_folder()

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def append(self, offset: int) -> None:
        """Add the draft, less what an earlier try put at ``offset``. Safe to repeat."""
        with self.draft.open("rb") as draft, self.path.open("a+b") as file:
            if sys.platform != "win32":
                # Other crawls may append to the same file.
                os.lockf(file.fileno(), os.F_LOCK, 0)
            file.seek(offset)
            while block := draft.read(_BLOCK):
                if (found := file.read(len(block))) != block:
                    is_cut_short = block.startswith(found)
                    draft.seek(draft.tell() - len(block) + len(found) if is_cut_short else 0)
                    break
            file.seek(0, os.SEEK_END)
            shutil.copyfileobj(draft, file)
            file.flush()
            os.fsync(file.fileno())
        self._sync_folder()

    def _sync_folder(self) -> None:
        if os.name == "posix":
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
