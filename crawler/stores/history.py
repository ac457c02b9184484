"""A record's history: which runs saw it, in which revision, and on which pages.

It is kept in the record's own row, so that it costs no further write and is as durable as the
record. Each series of runs has its own part, so that one shop's run says nothing of another's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

#: How many of a series' latest runs can be compared.
RUNS_KEPT = 100
#: Hexadecimal digits of a content hash that tell one record's versions apart.
HASH_DIGITS = 12
_MOST_SERIES = 200
_MOST_PLACES = 4


@dataclass(frozen=True, slots=True)
class StoredRun:
    """A run as a store knows it."""

    #: Its number: when it began, in milliseconds by Redis's clock. A reset does not reuse one.
    id: int
    #: Names the runs of a spider that have the same arguments and ``FLEET_CRAWL``.
    series: str
    #: The series' run before it, or 0.
    previous: int = 0
    #: The series' first run.
    first: int = 0
    #: The first run since which the arguments have resolved to the same values, such as days.
    alike_since: int = 0
    crawl: str = ""
    #: As they were given, without the values of secrets. Then a hash of what they resolved to.
    arguments: dict[str, Any] = field(default_factory=dict)
    resolved: str = ""
    #: Its records by what became of them. None until it has ended.
    counts: dict[str, int] | None = None
    #: It ran only replayed jobs, and so adds to the run before it.
    is_replay: bool = False
    #: Its verdict was ``failed``, or it was given up.
    has_failed: bool = False
    #: How many pages it could not read to which a record may have moved. None unless complete.
    unread: int | None = None


class Place(NamedTuple):
    """Where a record was found."""

    #: The id of the page's request, in hexadecimal.
    page: str
    #: That of the page that led to it, or nothing.
    parent: str = ""
    #: How many items came before it on the page, and how many requests before the page's own.
    position: int = 0
    link_position: int = 0


class Finding(Enum):
    """What a run found out about a record."""

    CAPTURED = auto()
    #: Its page answered 304.
    CONFIRMED = auto()
    #: Its page answered 404 or 410.
    GONE = auto()
    #: It is gone from the pages on which the run would have met it.
    ABSENT = auto()
    #: Release 0.1 stored it in this run.
    INHERITED = auto()


class Sighting(NamedTuple):
    """What a write adds to a record's history."""

    run: StoredRun
    place: Place | None = None
    finding: Finding = Finding.CAPTURED
    #: What an inherited record was before the run, if it was there.
    had: "Span | None" = None


class Span(NamedTuple):
    """Runs in a row that saw the same content, or the one run that found the record gone."""

    first: int
    last: int
    #: 0 for gone.
    revision: int = 0
    content_hash: str = ""


class Trail(NamedTuple):
    """One series' part of a record's history."""

    #: Where the latest run that captured the record found it.
    places: list[Place]
    #: Oldest first.
    spans: list[Span]
    #: Of the runs that found it gone, those that had no 404 or 410 to go by.
    absent: tuple[int, ...] = ()

    def at(self, run: int) -> Span | None:
        """What was known of the record after ``run``."""
        for span in reversed(self.spans):
            if span.first <= run:
                return span
        return None

    def seen_by(self, run: int, since: int = 0) -> Span | None:
        """With ``since``, it is enough that one of the runs from that to ``run`` saw it."""
        span = self.at(run)
        return span if span and span.revision and span.last >= (since or run) else None

    def change(self, before: int, after: int) -> str | None:
        """How the record differs between two runs: new, changed, gone, or not at all."""
        return change_between(self.at(before), self.at(after))


def change_between(old: Span | None, new: Span | None) -> str | None:
    was, now = old.content_hash if old else "", new.content_hash if new else ""
    if was == now:
        return None
    return "changed" if was and now else "new" if now else "gone"


def trail_of(history: str | None, series: str) -> Trail | None:
    trail: Trail | None = _reader(series)(history).trail if history else None
    return trail


@lru_cache(maxsize=64)
def _reader(series: str) -> Callable[[str], Any]:
    """It passes over the parts of other series, of which a shared store holds many."""
    fields: list[Any] = [("trail", Trail | None, None)]
    return msgspec.json.Decoder(msgspec.defstruct("Part", fields, rename={"trail": series})).decode


_read_all = msgspec.json.Decoder(dict[str, Trail]).decode


class Noted(NamedTuple):
    """A history after a sighting."""

    history: str
    #: Whether the sighting differs from the series' last.
    differs: bool
    #: Whether every series that knew the record has found it gone.
    is_gone: bool


def note(history: str | None, sighting: Sighting, now: Span, had: Span | None) -> Noted | None:
    """Add ``now``, a span of the sighting's run alone. None if a later run has had its say.

    ``had`` is what a series that has not met the record yet compares it with.
    """
    run = sighting.run
    if not (history or had):
        first = {run.series: ([sighting.place] if sighting.place else [], [now])}
        return Noted(msgspec.json.encode(first).decode(), True, not now.revision)
    trails = _read_all(history) if history else {}
    places, spans, absent = trails.pop(run.series, Trail([], [had] if had else []))
    if spans and spans[-1].last > run.id:
        return None
    is_again = bool(spans) and spans[-1].last == run.id
    if is_again and (latest := spans.pop()).first < run.id:
        spans.append(latest._replace(last=max(run.previous, latest.first)))
    if sighting.place:
        others = [place for place in places if is_again and place.page != sighting.place.page]
        places = [*others, sighting.place][-_MOST_PLACES:]
    differs = not spans or spans[-1].content_hash != now.content_hash
    if not differs and now.revision and spans[-1].first and spans[-1].last == run.previous:
        spans[-1] = spans[-1]._replace(last=run.id)
    elif differs or now.revision:
        spans.append(now)
    spans = spans[-RUNS_KEPT - 1 :]
    if absent or sighting.finding is Finding.ABSENT:
        runs = {*absent, run.id} if sighting.finding is Finding.ABSENT else {*absent} - {run.id}
        absent = tuple(span.first for span in spans if span.first in runs)
    trails[run.series] = Trail(places, spans, absent)
    if len(trails) > _MOST_SERIES:
        del trails[next(iter(trails))]
    is_gone = not now.revision and not any(t.spans[-1].revision for t in trails.values())
    parts = {series: trail if trail.absent else trail[:2] for series, trail in trails.items()}
    return Noted(msgspec.json.encode(parts).decode(), differs, is_gone)
