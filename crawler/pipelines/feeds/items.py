"""A run's items, each once, from a spool that may hold several attempts of a job."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

import msgpack
from itemadapter import ItemAdapter
from scrapy import Spider

from crawler.errors import FleetError
from crawler.pipelines.feeds.spool import Output, Spool
from crawler.scheduling.enqueuer import START
from crawler.scheduling.values import ITEM, Values

_TABLE = """
    PRAGMA temp_store = FILE;
    PRAGMA journal_mode = OFF;
    CREATE TABLE items (
        number INTEGER PRIMARY KEY, source BLOB, position INT, part INT, queued_at REAL,
        visits INT DEFAULT 1, mark BLOB, item BLOB, UNIQUE (source, position, part));
    CREATE INDEX marks ON items (mark) WHERE mark IS NOT NULL;"""
# An item that a later attempt did not pass keeps its place: a pipeline may have known it by then.
_PUT = """
    INSERT INTO items (source, queued_at, position, part, mark, item) VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (source, position, part) DO UPDATE SET
        visits = visits + (queued_at != excluded.queued_at), queued_at = excluded.queued_at,
        mark = excluded.mark, item = excluded.item
    WHERE ? AND excluded.item != x''"""
_CUT = "UPDATE items SET item = x'', mark = NULL WHERE source = ? AND position >= ?"
_COUNT = "SELECT total(visits * (queued_at > 0)), max(source = ?) FROM items"
_READ = """
    SELECT number, item FROM items AS this WHERE number > ? AND item != x'' AND NOT EXISTS (
        SELECT 1 FROM items WHERE mark = this.mark AND number < this.number)
    ORDER BY number"""


class ItemValues(Values):
    """Msgpack for items. One whose class cannot be found again comes back as a dict."""

    def __init__(self, spider: Spider) -> None:
        super().__init__(spider)
        #: The names of such classes.
        self.lost_classes: set[str] = set()

    def _write(self, value: Any) -> Any:
        kind = type(value)
        if "<locals>" in kind.__qualname__ and ItemAdapter.is_item(value):
            parts = [f"{kind.__module__}:{kind.__qualname__}", dict(ItemAdapter(value))]
            return msgpack.ExtType(ITEM, self.pack(parts))
        return super()._write(value)

    def _read(self, code: int, packed: bytes) -> Any:
        try:
            return super()._read(code, packed)
        except (KeyError, ValueError):
            if code != ITEM:
                raise
        name, fields = self.unpack(packed)
        self.lost_classes.add(name)
        return fields


class RunItems:
    """A spool's items, sorted out in a temporary file so that memory stays flat."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(_TABLE)

    def add(self, output: Output) -> None:
        source, wins = output.source, not output.is_stale
        self._db.executemany(_PUT, [(source, output.queued_at, *e, wins) for e in output.entries])
        if output.total is not None and wins:
            # The page has become shorter since an earlier attempt.
            self._db.execute(_CUT, (source, output.total))

    def count_missing(self, of_jobs: int, of_start: int) -> int:
        """How many of the items that the run counted never came to this spool, at least."""
        [(kept, any_of_start)] = self._db.execute(_COUNT, (START,))
        # A start() that ran twice is counted twice.
        return max(of_jobs - int(kept), 0) + (0 if any_of_start else of_start)

    async def after(self, number: int) -> AsyncIterator[tuple[int, bytes]]:
        """Numbered and packed. An item keeps its number when the spool grows."""
        for count, row in enumerate(self._db.execute(_READ, (number,))):
            yield row
            if count % 200 == 0:
                # Heartbeats go on meanwhile.
                await asyncio.sleep(0)


@asynccontextmanager
async def items_of(spool: Spool) -> AsyncIterator[RunItems]:
    try:
        # With no name, SQLite makes a file that is gone even after a kill.
        with closing(sqlite3.connect("")) as db:
            items = RunItems(db)
            async for outputs in spool.read():
                for output in outputs:
                    items.add(output)
                await asyncio.sleep(0)
            yield items
    except sqlite3.OperationalError as error:
        raise FleetError(
            f"Cannot sort the feed's items ({error}). Check the free space in TMPDIR."
        ) from None
