"""The one rule by which every store merges a capture into what it has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from w3lib.url import canonicalize_url

from crawler.stores.record import Identity, Record, WriteResult


@dataclass(frozen=True, slots=True)
class MergeRule:
    """The options of the rule that merges a capture into its record."""

    #: For how long a ``job_id`` names one job. After that, it may be used for a new one.
    job_id_seconds: float = 86400
    #: The records come from evidence: old captures, read by today's code.
    reparsing: bool = False


def merge(stored: Record | None, capture: Record, rule: MergeRule) -> tuple[WriteResult, Record]:
    """Decide what the store holds after ``capture``. It is ``stored`` itself if nothing moves."""
    if stored is None:
        return WriteResult.NEW, capture
    last_seen_at = max(stored.last_seen_at, capture.captured_at)
    if (capture.content_hash, capture.schema_version) == (
        stored.content_hash,
        stored.schema_version,
    ):
        moved = last_seen_at != stored.last_seen_at
        return WriteResult.UNCHANGED, replace(
            stored, last_seen_at=last_seen_at
        ) if moved else stored
    # Later sightings only vouch for what the old code read, so they do not outrank a repair.
    if capture.captured_at < (stored.captured_at if rule.reparsing else stored.last_seen_at):
        return WriteResult.OUTDATED, stored
    repeat = not rule.reparsing and _same_delivery(stored, capture, rule)
    revision = stored.revision if repeat else stored.revision + 1
    return WriteResult.CHANGED, replace(capture, revision=revision, last_seen_at=last_seen_at)


def _same_delivery(stored: Record, capture: Record, rule: MergeRule) -> bool:
    if stored.schema_version != capture.schema_version:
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
    #: Only ``last_seen_at`` moves.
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
        outcome, merged = merge(current, capture, rule)
        after[identity] = merged
        result.outcomes.append(outcome)
        if current is not None and outcome is WriteResult.CHANGED:
            changed.add(identity)
            if merged.revision != current.revision:
                result.superseded.append(current)
    for identity, record in after.items():
        if identity not in before:
            result.inserted.append(record)
        elif identity in changed:
            result.replaced.append(record)
        elif record is not before[identity]:
            result.seen.append(record)
    return result
