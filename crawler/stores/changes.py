"""Reads what changed between runs, what a run saw, and a record's revisions, in flat memory."""

import json
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from crawler.stores.base import PAGE, Store
from crawler.stores.history import Span, StoredRun, change_between, trail_of
from crawler.stores.record import Identity, Record, RecordFilter


@dataclass(slots=True)
class Change:
    """How one record differs between two runs."""

    #: new, changed or gone.
    change: str
    #: As the later run saw it. For one that is gone, as it last was.
    record: Record
    #: For a changed one, each field that differs: ``{"price": {"from": 3, "to": 4}}``.
    fields: dict[str, dict[str, Any]]


async def changes(
    store: Store,
    spider: str,
    run: StoredRun,
    since: int | None = None,
    after: Identity | None = None,
) -> AsyncGenerator[list[Change], None]:
    """Stream the changes from the run ``since``, by default the series' previous one, to ``run``.

    With ``after``, they come in order of identity, from the first that follows it.
    """
    since = run.previous if since is None else since
    wanted = RecordFilter(noted_since=since + 1, changed_since=since + 1, after=after)
    async with aclosing(store.records(spider, wanted)) as stream:
        async for records in stream:
            kinds, spans = [], []
            for record in records:
                if trail := trail_of(record.history, run.series):
                    old, new = trail.at(since), trail.at(run.id)
                    if kind := change_between(old, new):
                        kinds.append(kind)
                        spans += [(record, span) for span in (old, new) if span and span.revision]
            # A changed record has two versions, and any other has one.
            versions = iter(await _versions(store, spider, spans))
            if kinds:
                yield [_change(kind, versions) for kind in kinds]


def _change(kind: str, versions: Iterator[Record]) -> Change:
    if kind != "changed":
        return Change(kind, next(versions), {})
    earlier, record = next(versions), next(versions)
    return Change(kind, record, changed_fields(earlier, record))


def changed_fields(earlier: Record, later: Record) -> dict[str, dict[str, Any]]:
    old, new = json.loads(earlier.data), json.loads(later.data)
    fields = {}
    for name in sorted(old | new):
        was, now = old.get(name, ...), new.get(name, ...)
        # To Python, 1, 1.0 and True are equal. To the content hash they are not.
        if was != now or type(was) is not type(now):
            fields[name] = {"from": old.get(name), "to": new.get(name)}
    return fields


async def page_of_revisions(
    store: Store, spider: str, identity: Identity, before: int | None = None, limit: int = 20
) -> list[Record]:
    """A record's revisions, newest first. Pass the last one's ``revision`` for more."""
    records = [r for r in await store.get(spider, identity[:1]) if r.identity == identity]
    if not records:
        return []
    [current] = records
    newest = current.revision if before is None else min(before - 1, current.revision)
    numbers = range(newest, max(newest - min(limit, PAGE), 0), -1)
    earlier = [(*identity, number) for number in numbers if number != current.revision]
    found = await store.versions(spider, earlier) + [current] * (current.revision in numbers)
    return sorted(found, key=lambda version: -version.revision)


async def seen_by(
    store: Store, spider: str, run: StoredRun, wanted: RecordFilter
) -> AsyncGenerator[list[Record], None]:
    """Stream those of the wanted records that ``run`` saw, each in the revision that it saw."""
    async for records in store.records(spider, replace(wanted, noted_since=run.id)):
        trails = ((record, trail_of(record.history, run.series)) for record in records)
        seen = [(r, span) for r, trail in trails if trail and (span := trail.seen_by(run.id))]
        if seen:
            yield await _versions(store, spider, seen)


async def _versions(
    store: Store, spider: str, wanted: Sequence[tuple[Record, Span]]
) -> list[Record]:
    """Each record as it was during its span, with what is known today of its runs."""
    names = [
        None
        if record.content_hash.startswith(span.content_hash)
        else (*record.identity, span.revision)
        for record, span in wanted
    ]
    earlier = await store.versions(spider, [name for name in names if name])
    held = {(*version.identity, version.revision): version for version in earlier}
    versions = []
    for (record, _), name in zip(wanted, names, strict=True):
        # A revision that the user has deleted leaves only the current one to show.
        version = held.get(name, record) if name else record
        version.first_run, version.last_run = record.first_run, record.last_run
        version.gone_at = record.gone_at
        versions.append(version)
    return versions
