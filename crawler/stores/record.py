"""The values that stores take and give back."""

import hashlib
from dataclasses import dataclass, field, fields
from datetime import UTC, date, datetime
from enum import StrEnum
from functools import lru_cache
from operator import attrgetter
from time import time_ns
from typing import Any

import msgspec

from crawler.stores.history import Sighting

#: What every stored record carries besides its item's fields.
PROVENANCE = (
    "source_url",
    "captured_at",
    "last_seen_at",
    "schema_version",
    "fetch_mode",
    "content_hash",
    "revision",
    "job_id",
    "first_run",
    "last_run",
    "gone_at",
)
from_json = msgspec.json.Decoder().decode
_provenance_of = attrgetter(*PROVENANCE)
#: Just under MongoDB's limit, and the same in every store so that they hold the same records.
MAX_RECORD_BYTES = 15 * 1024 * 1024
# PostgreSQL cannot index more than 2,704 bytes, and a character takes up to four.
_MAX_KEY_CHARACTERS = 400

#: A record's key and kind, which name it among its spider's records.
Identity = tuple[str, str]
#: A revision of a record: its key, kind and number.
Version = tuple[str, str, int]
#: A place in a listing by time: ``captured_at``, then a record's identity or an entry's id.
Position = tuple[str, str, str]
#: Follows every position.
END: Position = ("9999-01-01T00:00:00.000000Z", "", "")


@dataclass(slots=True)
class Record:
    """One version of a record. Times are ``timestamp()`` text, which sorts as time does."""

    key: str
    #: The schema's name without its version: a product and a review may share a key.
    kind: str
    #: The item's fields, as a JSON object.
    data: str
    content_hash: str
    schema_version: str | None
    source_url: str | None
    fetch_mode: str
    job_id: str | None
    captured_at: str
    last_seen_at: str
    published_day: str | None = None
    section: str | None = None
    revision: int = 1
    first_run: int | None = None
    last_run: int | None = None
    gone_at: str | None = None
    #: As ``history.py`` writes it. Then the last run that added to it, and that found a difference.
    history: str | None = None
    noted_run: int | None = None
    changed_run: int | None = None
    #: These two belong to a capture on its way to a store, and are not kept.
    sighting: Sighting | None = field(default=None, compare=False)
    has_volatile: bool = field(default=False, compare=False)

    @property
    def identity(self) -> Identity:
        return self.key, self.kind

    @property
    def position(self) -> Position:
        return self.captured_at, self.key, self.kind

    def copy(self) -> "Record":
        """In a quarter of the time of ``dataclasses.replace``."""
        return Record(*_all_of(self))

    def as_dict(self) -> dict[str, Any]:
        """The item's fields, then the provenance. A field that clashes becomes ``item_NAME``."""
        row: dict[str, Any] = from_json(self.data)
        if row.keys().isdisjoint(PROVENANCE):
            row.update(zip(PROVENANCE, _provenance_of(self), strict=True))
            return row
        for name in PROVENANCE:
            value = getattr(self, name)
            if (own := row.pop(name, value)) != value:
                spare = f"item_{name}"
                while spare in row:
                    spare = f"item_{spare}"
                row[spare] = own
            row[name] = value
        return row


#: What a store keeps of a record.
COLUMNS = [each.name for each in fields(Record) if each.compare]
_all_of = attrgetter(*(each.name for each in fields(Record)))


@dataclass(slots=True)
class Quarantined:
    """An item that did not become a record, and why."""

    #: The same for the same item from the same URL, so that a repeat is one entry.
    id: str
    source_url: str | None
    schema_version: str | None
    captured_at: str
    reason: str
    #: The item as JSON text. That of a huge item is cut short, and a bad message's is anything.
    item: str

    @property
    def position(self) -> Position:
        return self.captured_at, self.id, ""

    def as_dict(self) -> dict[str, Any]:
        try:
            item = from_json(self.item)
        except (msgspec.DecodeError, RecursionError):
            item = self.item
        return {
            "source_url": self.source_url,
            "captured_at": self.captured_at,
            "schema_version": self.schema_version,
            "reason": self.reason,
            "item": item,
        }


class WriteResult(StrEnum):
    """What a write did to a record. After each of these the record's job is done."""

    NEW = "new"
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    #: The store has a later capture.
    OUTDATED = "outdated"


@dataclass(frozen=True, slots=True)
class Rejected:
    """A store's answer for a record that it cannot hold, however often it is asked."""

    reason: str


@dataclass(frozen=True, slots=True)
class RecordFilter:
    """Which records to read. A record's day is that of ``published_at``, else ``captured_at``."""

    first: date | None = None
    last: date | None = None
    sections: tuple[str, ...] = ()
    #: Only those whose ``noted_run``, or ``changed_run``, is at least this.
    noted_since: int = 0
    changed_since: int = 0
    #: In order of identity, from the first that follows this one.
    after: Identity | None = None
    #: Without it, each record's ``data`` is an empty object.
    with_data: bool = True

    def days(self) -> tuple[str, str] | None:
        """The inclusive range, or None when any day will do."""
        if self.first is None and self.last is None:
            return None
        return (self.first or date.min).isoformat(), (self.last or date.max).isoformat()


def timestamp(moment: datetime | None = None) -> str:
    """``moment``, or now, in UTC and at a fixed width."""
    if moment is None:
        second, nanoseconds = divmod(time_ns(), 10**9)
        return f"{_second(second)}.{nanoseconds // 1000:06}Z"
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


@lru_cache(maxsize=1)
def _second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat()[:-6]


def run_start(run: int) -> str:
    """When the run of this number began."""
    return timestamp(datetime.fromtimestamp(run / 1000, UTC))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def storable(text: str) -> str:
    """``text`` with U+FFFD for each NUL and lone surrogate, which databases refuse."""
    text = text.replace("\0", "\ufffd")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def stored_key(key: str) -> str:
    """``key`` in a form that every store can index."""
    key = storable(key)
    return key if len(key) <= _MAX_KEY_CHARACTERS else f"{key[:300]}#{digest(key)}"
