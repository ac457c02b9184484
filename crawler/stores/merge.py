"""The one rule by which every store merges a capture into what it has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from w3lib.url import canonicalize_url

from crawler.stores.history import HASH_DIGITS, Finding, Sighting, Span, StoredRun, note, trail_of
from crawler.stores.record import Identity, Record, WriteResult, from_json, run_start

_OF_RUNS = ("first_run", "last_run", "history", "noted_run", "changed_run")
#: All that can move when a record's data does not.
SEEN_COLUMNS = ("last_seen_at", "gone_at", *_OF_RUNS)


@dataclass(frozen=True, slots=True)
class MergeRule:
    """The options of the rule that merges a capture into its record."""

    #: For how long a ``job_id`` names one job. After that, it may be used for a new one.
    job_id_seconds: float = 86400
    #: The records come from evidence: old captures, read by today's code.
    reparsing: bool = False


def merge(stored: Record | None, capture: Record, rule: MergeRule) -> tuple[WriteResult, Record]:
    """Decide what the store holds after ``capture``. It is ``stored`` itself if nothing moves."""
    sighting = capture.sighting
    if stored and sighting and sighting.finding is not Finding.CAPTURED:
        return WriteResult.UNCHANGED, _amend(stored, capture, sighting)
    result, merged = _merge_content(stored, capture, rule)
    return result, _sighted(merged, stored, sighting) if sighting else merged


def _merge_content(
    stored: Record | None, capture: Record, rule: MergeRule
) -> tuple[WriteResult, Record]:
    if stored is None:
        return WriteResult.NEW, capture
    last_seen_at = max(stored.last_seen_at, capture.captured_at)
    # A capture from before it went, as a reparse makes, does not bring a record back.
    gone_at = stored.gone_at if capture.captured_at <= (stored.gone_at or "") else None
    is_same = capture.content_hash == stored.content_hash
    if is_same and capture.schema_version == stored.schema_version:
        if last_seen_at == stored.last_seen_at:
            return WriteResult.UNCHANGED, stored
        seen = stored.copy()
        seen.last_seen_at, seen.gone_at = last_seen_at, gone_at
        # A store may give the same fields back as other text.
        if capture.has_volatile and from_json(capture.data) != from_json(stored.data):
            seen.data, seen.section = capture.data, capture.section
            seen.published_day = capture.published_day
        return WriteResult.UNCHANGED, seen
    # Later sightings only vouch for what the old code read, so they do not outrank a repair.
    if capture.captured_at < (stored.captured_at if rule.reparsing else stored.last_seen_at):
        return WriteResult.OUTDATED, stored
    repeat = not rule.reparsing and _same_delivery(stored, capture, rule)
    changed = capture.copy()
    changed.revision = stored.revision if repeat else stored.revision + 1
    changed.last_seen_at, changed.gone_at = last_seen_at, gone_at
    for name in _OF_RUNS:
        setattr(changed, name, getattr(stored, name))
    return WriteResult.CHANGED, changed


def _amend(stored: Record, as_read: Record, sighting: Sighting) -> Record:
    """Apply a finding about ``as_read``, unless its series has had more to say of it since."""
    series = sighting.run.series
    now, then = stored.history, as_read.history
    if now != then and trail_of(now, series) != trail_of(then, series):
        return stored
    if sighting.finding in (Finding.GONE, Finding.ABSENT):
        return _sighted(stored, stored, sighting, gone_at=as_read.captured_at)
    seen = stored.copy()
    seen.last_seen_at = max(stored.last_seen_at, as_read.captured_at)
    return _sighted(seen, stored, sighting)


def _sighted(
    record: Record, stored: Record | None, sighting: Sighting, gone_at: str = ""
) -> Record:
    """``record`` with the sighting in its history."""
    run = sighting.run.id
    now = Span(run, run) if gone_at else span_of(record, run)
    if sighting.finding is Finding.CONFIRMED and (
        (trail := trail_of(record.history, sighting.run.series)) and trail.spans[-1].revision
    ):
        # The current revision may be another series' own.
        now = trail.spans[-1]._replace(first=run, last=run)
    had = span_of(stored, 0) if stored and _was_there(stored, sighting.run) else None
    if sighting.finding is Finding.INHERITED:
        had = sighting.had
    noted = note(record.history, sighting, now, had)
    if noted is None or noted.history == record.history:
        return record
    record = record.copy()
    record.history, record.noted_run = noted.history, max(record.noted_run or 0, run)
    record.gone_at = record.gone_at or gone_at if noted.is_gone else None
    if noted.differs:
        record.changed_run = max(record.changed_run or 0, run)
    if not gone_at:
        record.first_run = min(record.first_run or run, run)
        record.last_run = max(record.last_run or 0, run)
    return record


def _was_there(stored: Record, run: StoredRun) -> bool:
    """Whether the record is older than the run's series, and so is not new to it."""
    if stored.gone_at or not run.previous:
        return not stored.gone_at
    # One that another series found may well be new to this one, and so is one from a reparse.
    return stored.history is None and stored.captured_at < run_start(run.first)


def span_of(record: Record, run: int) -> Span:
    return Span(run, run, record.revision, record.content_hash[:HASH_DIGITS])


def _same_delivery(stored: Record, capture: Record, rule: MergeRule) -> bool:
    if stored.schema_version != capture.schema_version:
        return False
    # What an earlier run saw stays a revision, so that runs can be compared.
    if capture.sighting and stored.changed_run != capture.sighting.run.id:
        return False
    if (stored.captured_at, stored.source_url) == (capture.captured_at, capture.source_url):
        return True
    if capture.job_id is None or capture.job_id != stored.job_id:
        return False
    age = datetime.fromisoformat(capture.captured_at) - datetime.fromisoformat(stored.captured_at)
    return age.total_seconds() < rule.job_id_seconds and (
        canonicalize_url(stored.source_url or "") == canonicalize_url(capture.source_url or "")
    )


@dataclass(slots=True)
class WritePlan:
    """The writes that merge a batch. A record is in at most one of the first three lists."""

    inserted: list[Record] = field(default_factory=list)
    replaced: list[Record] = field(default_factory=list)
    #: Only ``SEEN_COLUMNS`` move.
    seen: list[Record] = field(default_factory=list)
    #: Versions that become earlier revisions.
    superseded: list[Record] = field(default_factory=list)
    #: One for each capture, in order.
    outcomes: list[WriteResult] = field(default_factory=list)


def plan(stored: Iterable[Record], captures: Sequence[Record], rule: MergeRule) -> WritePlan:
    """Merge ``captures`` in order. Several may be of one record."""
    before = {record.identity: record for record in stored}
    after: dict[Identity, Record] = {}
    changed: set[Identity] = set()
    result = WritePlan()
    for capture in captures:
        identity = capture.identity
        current = after.get(identity) or before.get(identity)
        sighting = capture.sighting
        if current is None and sighting and sighting.finding is not Finding.CAPTURED:
            # Somebody has deleted the record that this finding is about.
            result.outcomes.append(WriteResult.OUTDATED)
            continue
        outcome, merged = merge(current, capture, rule)
        after[identity] = merged
        result.outcomes.append(outcome)
        if current is not None and (outcome is WriteResult.CHANGED or merged.data != current.data):
            changed.add(identity)
            if merged.revision != current.revision:
                result.superseded.append(old := current.copy())
                old.history = None
    for identity, record in after.items():
        if identity not in before:
            result.inserted.append(record)
        elif identity in changed:
            result.replaced.append(record)
        elif record is not before[identity]:
            result.seen.append(record)
    return result
