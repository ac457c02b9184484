"""The protocol of stores: a ``Sink`` is written to, and a ``Store`` can also be read."""

import functools
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncGenerator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from datetime import date
from typing import Any, Concatenate, ParamSpec, TypeVar

from crawler.errors import FleetError, StoreUnavailable
from crawler.outage import OutagePolicy, retry
from crawler.stores.merge import MergeRule
from crawler.stores.record import (
    MAX_RECORD_BYTES,
    Position,
    Quarantined,
    Record,
    RecordFilter,
    Rejected,
    Version,
    WriteResult,
    stored_key,
)
from crawler.stores.visits import Page

#: How many keys one query names, and how many records a stream holds at a time.
PAGE = 500

_P = ParamSpec("_P")
_S = TypeVar("_S", bound="Sink")
_T = TypeVar("_T")


class BatchRejected(Exception):
    """A transaction's failure: one of its records broke a constraint or a limit."""


def guarded(
    method: Callable[Concatenate[_S, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate[_S, _P], Coroutine[Any, Any, _T]]:
    """Treat the driver's errors as an outage. ``method`` must be safe to repeat."""

    @functools.wraps(method)
    async def call(self: _S, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        attempt = functools.partial(method, self, *args, **kwargs)
        return await retry(attempt, self.outage_policy, self.driver_errors, self.unavailable)

    return call


def pages(values: Sequence[_T], size: int = PAGE) -> Iterator[Sequence[_T]]:
    return (values[start : start + size] for start in range(0, len(values), size))


class Sink(ABC):
    """What records are written to. It is built from its URL, without I/O, and then opened."""

    #: Errors that are no record's fault: the network, a full disk, a revoked password.
    driver_errors: tuple[type[Exception], ...] = (OSError,)
    #: Whether only this machine can reach it.
    local = False
    #: When off, a missing file reads as an empty store and stays missing.
    create = True
    #: ``FLEET_CRAWL``, if it is set.
    crawl = ""

    def __init__(self, description: str) -> None:
        #: Where it is, without any password.
        self.description = description
        self.outage_policy = OutagePolicy()

    @abstractmethod
    async def open(self) -> None:
        """Connect, and create or migrate the tables. Several workers may do so at once."""

    @abstractmethod
    async def close(self) -> None:
        """Let go of the connections. Never fails, whatever state they are in."""

    @abstractmethod
    async def write(
        self, spider: str, records: Sequence[Record], rule: MergeRule
    ) -> Sequence[WriteResult | Rejected]:
        """Make ``records`` durable, and say what became of each. A repeat is harmless."""

    @abstractmethod
    async def quarantine(self, spider: str, entries: Sequence[Quarantined]) -> None:
        """Make ``entries`` durable. Each replaces any entry that has its ``id``."""

    def unavailable(self, error: Exception) -> StoreUnavailable:
        return StoreUnavailable(
            f"Cannot use the store {self.description} ({self.explain(error)}). "
            "Check that it is up, and check FLEET_STORE."
        )

    def explain(self, error: Exception) -> str:
        """The gist of a driver's error."""
        return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]


class Store(Sink):
    """A database of records. Everything in it is scoped by the name of a spider."""

    #: Whether workers on other machines were seen to fill files of their own.
    is_split = False

    async def write(
        self, spider: str, records: Sequence[Record], rule: MergeRule
    ) -> Sequence[WriteResult | Rejected]:
        if len(records) <= PAGE and sum([len(r.data) for r in records]) * 4 <= MAX_RECORD_BYTES:
            return await self._merge_or_split(spider, records, rule) if records else []
        refusals = [refuse_size(record) for record in records]
        fitting = [record for record, no in zip(records, refusals, strict=True) if no is None]
        results: list[WriteResult | Rejected] = []
        for batch in _batches(fitting):
            results += await self._merge_or_split(spider, batch, rule)
        remaining = iter(results)
        return [refusal or next(remaining) for refusal in refusals]

    async def _merge_or_split(
        self, spider: str, records: Sequence[Record], rule: MergeRule
    ) -> Sequence[WriteResult | Rejected]:
        try:
            return await self._merge(spider, records, rule)
        except BatchRejected as rejection:
            if len(records) == 1:
                return [Rejected(str(rejection))]
        half = len(records) // 2
        return [
            *await self._merge_or_split(spider, records[:half], rule),
            *await self._merge_or_split(spider, records[half:], rule),
        ]

    async def known(self, spider: str, keys: Iterable[str]) -> set[str]:
        """Those of ``keys`` that have a record."""
        given = {stored_key(key): key for key in keys}
        return {
            given[key] for page in pages(list(given)) for key in await self._known(spider, page)
        }

    def check_format(self, found: int, supported: int) -> None:
        if found > supported:
            raise FleetError(
                f"The store {self.description} has format {found}, and this release knows formats "
                f"up to {supported}. It was left as it is. Upgrade scrapy-fleet."
            )

    @abstractmethod
    async def _merge(
        self, spider: str, records: Sequence[Record], rule: MergeRule
    ) -> Sequence[WriteResult | Rejected]:
        """Apply ``merge.plan`` to at most ``PAGE`` records, whoever else is writing.

        Raises ``BatchRejected`` if it cannot tell which record is at fault.
        """

    @abstractmethod
    async def _known(self, spider: str, keys: Sequence[str]) -> Iterable[str]: ...

    @abstractmethod
    async def get(self, spider: str, keys: Sequence[str]) -> list[Record]:
        """The records whose ``Record.key`` is one of ``keys``, which are at most ``PAGE``."""

    @abstractmethod
    async def daily_counts(
        self, spider: str, first: date, last: date
    ) -> dict[date, dict[str | None, int]]:
        """Records by UTC day of ``published_at``, then by section. Empty days are left out."""

    async def records_from(self, spider: str, url: str) -> list[Record]:
        """The records whose ``source_url`` is ``url``."""
        return await self.records_at(spider, [url])

    @abstractmethod
    async def records_at(self, spider: str, urls: Sequence[str]) -> list[Record]:
        """The records whose ``source_url`` is one of ``urls``, which are at most ``PAGE``."""

    @abstractmethod
    def records(self, spider: str, selection: RecordFilter) -> AsyncGenerator[list[Record], None]:
        """Stream the current version of each selected record, at most ``PAGE`` at a time."""

    @abstractmethod
    def columns(
        self, spider: str, names: Sequence[str], noted_since: int
    ) -> AsyncGenerator[Sequence[Sequence[Any]], None]:
        """Stream a few columns, but not ``data``, of the records noted since a run."""

    @abstractmethod
    async def count(self, spider: str) -> int:
        """How many records there are."""

    @abstractmethod
    async def latest(self, spider: str, before: Position, limit: int) -> list[Record]:
        """The last ``limit`` records before a position, newest first."""

    async def candidates(
        self, spider: str, before: Position, word: str
    ) -> tuple[list[Record], Position | None]:
        """One step of a search back from a position, and where the next step begins, if anywhere.

        It may leave out the records whose data and URL lack ``word``, which is lowercase ASCII.
        """
        records = await self.latest(spider, before, PAGE)
        return records, records[-1].position if len(records) == PAGE else None

    @abstractmethod
    async def revisions(self, spider: str, records: Sequence[Record]) -> list[Record]:
        """The earlier revisions of at most ``PAGE`` records, oldest first."""

    @abstractmethod
    async def versions(self, spider: str, names: Sequence[Version]) -> list[Record]:
        """The named earlier revisions, in any order."""

    @abstractmethod
    async def fields_of(
        self, spider: str, names: Sequence[Version]
    ) -> dict[Version, dict[str, Any]]:
        """Only the items' fields of the named earlier revisions."""

    @abstractmethod
    async def put_pages(self, spider: str, series: str, visits: Sequence[Page]) -> None:
        """Durably merge visits, one for each page, into what is known of their pages."""

    @abstractmethod
    async def get_pages(self, spider: str, series: str, ids: Sequence[str]) -> list[Page]:
        """The known pages among ``ids``, which are at most ``PAGE``."""

    @abstractmethod
    def unread_pages(self, spider: str, series: str, run: int) -> AsyncGenerator[list[Page], None]:
        """Stream the pages that have links, which ``run`` may not have followed."""

    @abstractmethod
    async def cut_listings(self, spider: str, series: str, run: int) -> list[str]:
        """The ids of the pages whose next page failed in ``run``."""

    @abstractmethod
    async def count_failed(
        self, spider: str, series: str, run: int, parents: Sequence[str]
    ) -> dict[str, int]:
        """For at most ``PAGE`` pages, how many that they led to failed or were not found."""

    @abstractmethod
    async def count_unread(self, spider: str, series: str, run: int) -> int:
        """How many pages may hold records that ``run`` did not get. A 304 has no new ones."""

    @abstractmethod
    async def forget_pages(self, spider: str, series: str, run: int) -> None:
        """Delete the pages that no run after ``run`` has visited, unless a revisit is to come."""

    @abstractmethod
    async def quarantined_from(self, spider: str, url: str) -> list[Quarantined]:
        """The quarantine's entries whose ``source_url`` is ``url``."""

    @abstractmethod
    def quarantined(self, spider: str) -> AsyncGenerator[list[Quarantined], None]:
        """Stream the whole quarantine."""

    @abstractmethod
    async def latest_quarantined(
        self, spider: str, before: Position, limit: int
    ) -> list[Quarantined]:
        """The quarantine's last ``limit`` entries before a position, newest first."""

    @abstractmethod
    async def quarantine_reasons(self, spider: str, limit: int) -> tuple[int, dict[str, int]]:
        """The size of the quarantine, and how many entries its commonest reasons have."""

    @abstractmethod
    async def release(self, spider: str, ids: Sequence[str]) -> None:
        """Delete entries from the quarantine."""

    @abstractmethod
    async def put_notes(self, spider: str, kind: str, notes: Mapping[str, Any]) -> None:
        """Durably keep JSON values under short keys, replacing what those held."""

    @abstractmethod
    async def get_notes(self, spider: str, kind: str, keys: Iterable[str]) -> dict[str, Any]:
        """The notes that exist among ``keys``."""

    @abstractmethod
    async def list_notes(
        self, spider: str, kind: str, first: str = "", last: str | None = None
    ) -> dict[str, Any]:
        """The notes with keys from ``first`` to ``last`` inclusive, in order of key."""

    @abstractmethod
    async def notes_after(self, spider: str, kind: str, key: str, limit: int) -> dict[str, Any]:
        """The first ``limit`` notes whose keys follow ``key``, in order of key."""

    @abstractmethod
    async def delete_notes(self, spider: str, kind: str, keys: Iterable[str]) -> None: ...


def refuse_size(record: Record) -> Rejected | None:
    # Counting characters first saves encoding any record of an ordinary size.
    if len(record.data) * 4 > MAX_RECORD_BYTES:
        size = len(record.data.encode())
        if size > MAX_RECORD_BYTES:
            return Rejected(f"the record has {size:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
    return None


def _batches(records: Sequence[Record]) -> Iterator[list[Record]]:
    """Split by size as well as by count: a statement has a limit too."""
    batch: list[Record] = []
    size = 0
    for record in records:
        if batch and (len(batch) == PAGE or size + len(record.data) > MAX_RECORD_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(record)
        size += len(record.data)
    if batch:
        yield batch


def by_day(rows: Iterable[Sequence[Any]]) -> dict[date, dict[str | None, int]]:
    """Nest rows of day, section and count."""
    counts: dict[date, dict[str | None, int]] = {}
    for day, section, count in rows:
        counts.setdefault(date.fromisoformat(str(day)), {})[section] = count
    return counts


def earlier(records: Sequence[Record], revisions: Iterable[Record]) -> list[Record]:
    """Those of ``revisions`` that precede one of ``records``, oldest first."""
    current = {record.identity: record.revision for record in records}
    found = [old for old in revisions if old.revision < current.get(old.identity, 0)]
    return sorted(found, key=lambda old: old.revision)
