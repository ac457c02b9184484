"""Where a run's items wait for its feed: among the notes of a store."""

import base64
import secrets
import zlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import msgpack
from scrapy.settings import BaseSettings

from crawler.config.table import FleetSettings
from crawler.errors import FleetError
from crawler.stores.base import Store
from crawler.stores.sqlite.store import SQLiteStore
from crawler.stores.urls import build_stores

FORMAT = 1
#: In a spool's state once its run is over: the ids of the feeds that were written from it.
WRITTEN = "written"
_CATALOGUE = "fleet_feed"
#: A note's size, and the notes in one read, which together bound the reader's memory.
_PART_BYTES, _PAGE = 192 * 1024, 40


class Entry(NamedTuple):
    """An item that has left the pipelines."""

    #: Among its job's items, which tells the same item when the job runs again.
    position: int
    #: Above 0 if a pipeline made several items of one.
    part: int
    #: Shared by items that ``Dedupe`` takes for the same.
    mark: bytes | None
    #: Empty for a repeat that is only counted.
    item: bytes


class Output(NamedTuple):
    """Items from one attempt of a job, or of ``start()``. Stored as a msgpack array."""

    source: bytes
    queued_at: float
    entries: Sequence[Entry]
    #: How many items the attempt yielded, if it ran to its end and these are its last.
    total: int | None = None
    #: The attempt had lost its lease, so any other attempt knows better.
    is_stale: bool = False


def spool_store(settings: BaseSettings, create: bool = True) -> Store:
    """A database of ``FLEET_STORE``, by choice one that other machines reach, or else a file."""
    values = FleetSettings(settings)
    named = build_stores(settings) if values.FLEET_STORE else []
    own = SQLiteStore("sqlite:///" + quote(str(values.FLEET_DIR / "feeds.db")))
    store = min([*(one for one in named if isinstance(one, Store)), own], key=lambda s: s.local)
    store.create = create
    return store


class Spool:
    """One run's items, in the order in which they came, and how far its feeds are written."""

    def __init__(self, store: Store, spider: str, crawl: str, run: int) -> None:
        self.store, self.spider, self.crawl, self.run = store, spider, crawl, run
        self.name = f"{run:015}:{crawl}"
        self._items = f"{_CATALOGUE}:items:{self.name}"
        self._state = f"{_CATALOGUE}:state:{self.name}"

    @classmethod
    async def all(cls, store: Store, spider: str) -> list[tuple["Spool", dict[str, Any]]]:
        """A spider's spools, oldest first, each with the arguments of its run."""
        notes = (await store.list_notes(spider, _CATALOGUE)).values()
        if any(note["format"] > FORMAT for note in notes):
            raise FleetError(
                f"{store.description} has a feed's items in a newer format. They were left as "
                "they are. Upgrade scrapy-fleet."
            )
        return [(cls(store, spider, n["crawl"], n["run"]), n["arguments"]) for n in notes]

    async def register(self, arguments: Mapping[str, Any]) -> None:
        note = {"format": FORMAT, "crawl": self.crawl, "run": self.run, "arguments": arguments}
        await self.store.put_notes(self.spider, _CATALOGUE, {self.name: note})

    async def get(self, name: str) -> Any:
        """What was last ``put`` under ``name``, or None."""
        return (await self.store.get_notes(self.spider, self._state, [name])).get(name)

    async def put(self, name: str, value: Any) -> None:
        await self.store.put_notes(self.spider, self._state, {name: value})

    async def add(self, outputs: Sequence[Output], now: float) -> None:
        """Returns once they are durable. ``now`` is by Redis's clock, and gives the order."""
        packed = zlib.compress(msgpack.packb(outputs), 1)
        batch, starts = f"{now:017.6f}:{secrets.token_hex(4)}", range(0, len(packed), _PART_BYTES)
        notes = {
            f"{batch}:{number:06}": [len(starts), _text(packed[start : start + _PART_BYTES])]
            for number, start in enumerate(starts)
        }
        await self.store.put_notes(self.spider, self._items, notes)

    async def read(self) -> AsyncIterator[list[Output]]:
        """A batch that a kill cut short is passed over: its jobs were never acknowledged."""
        batch = ""
        parts: list[bytes] = []
        async for page in self._pages(self._items):
            for key, (count, text) in page.items():
                if not key.startswith(f"{batch}:"):
                    batch, parts = key.rpartition(":")[0], []
                parts.append(base64.b64decode(text))
                if len(parts) == count:
                    rows = msgpack.unpackb(zlib.decompress(b"".join(parts)))
                    yield [Output(*row) for row in rows]

    async def delete(self) -> None:
        for kind in (self._items, self._state):
            async for page in self._pages(kind):
                await self.store.delete_notes(self.spider, kind, page)
        await self.store.delete_notes(self.spider, _CATALOGUE, [self.name])

    async def _pages(self, kind: str) -> AsyncIterator[dict[str, Any]]:
        after = ""
        while page := await self.store.notes_after(self.spider, kind, after, _PAGE):
            yield page
            after = max(page)


def _text(part: bytes) -> str:
    return base64.b64encode(part).decode()
