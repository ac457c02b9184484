"""Reads what changed between runs, what a run saw, and a record's revisions, in flat memory."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from crawler.stores.base import PAGE, Store
from crawler.stores.doubts import Doubts
from crawler.stores.history import Span, StoredRun, change_between, trail_of
from crawler.stores.record import Identity, Record, RecordFilter, from_json
from crawler.stores.runs import list_runs


@dataclass(slots=True)
class Change:
    """How one record differs between two runs."""

    #: new, changed or gone.
    change: str
    #: As the later run saw it. For one that is gone, as it last was.
    record: Record
    #: For a changed one, each field that differs: ``{"price": {"from": 3, "to": 4}}``.
    fields: dict[str, dict[str, Any]]
    #: It is gone from where it was, but may have moved to a page that the run could not read.
    is_unsure: bool = False


async def changes(
    store: Store,
    spider: str,
    run: StoredRun,
    since: int | None = None,
    after: Identity | None = None,
    only_sure: bool = False,
) -> AsyncGenerator[list[Change], None]:
    """Stream the changes from the run ``since``, by default the series' previous one, to ``run``.

    With ``after``, they come in order of identity, from the first that follows it.
    With ``only_sure``, a record that may have moved is gone only once a run has confirmed that.
    """
    since = run.previous if since is None else since
    doubts = Doubts(run.series, await list_runs(store, spider))
    first = doubts.first_open_after(since) if only_sure else since + 1
    wanted = RecordFilter(noted_since=first, changed_since=first, after=after)
    async with aclosing(store.records(spider, wanted)) as stream:
        async for page in stream:
            found: list[tuple[Change, Span]] = []
            outdated = []
            for record in page:
                if not (trail := trail_of(record.history, run.series)):
                    continue
                sure_trail = doubts.without_doubts(trail)
                if only_sure:
                    trail = sure_trail
                old, new = trail.at(since), trail.at(run.id)
                if not (kind := change_between(old, new)):
                    continue
                change, shown = Change(kind, record, {}), old if kind == "gone" else new
                assert shown is not None
                if kind == "gone" and sure_trail is not trail:
                    change.is_unsure = sure_trail.change(since, run.id) != "gone"
                if not record.content_hash.startswith(shown.content_hash):
                    outdated.append((change, shown))
                found.append((change, old or shown))
            if found:
                yield await _filled_in(store, spider, found, outdated)


async def _filled_in(
    store: Store,
    spider: str,
    found: list[tuple[Change, Span]],
    outdated: list[tuple[Change, Span]],
) -> list[Change]:
    """Each change comes with its earlier span, and with its own if its record has changed since."""
    changed, names = [], []
    for change, old in found:
        if change.change == "changed":
            record = change.record
            changed.append((change, record, name := (record.key, record.kind, old.revision)))
            if not record.content_hash.startswith(old.content_hash):
                names.append(name)
    earlier = await store.fields_of(spider, names)
    versions = await _versions(store, spider, [(change.record, span) for change, span in outdated])
    for (change, _), version in zip(outdated, versions, strict=True):
        change.record = version
    for change, current, name in changed:
        # A revision that the user has deleted leaves only the current one to compare.
        was = earlier[name] if name in earlier else from_json(current.data)
        change.fields = _differences(was, from_json(change.record.data))
    return [change for change, _ in found]


def changed_fields(earlier: Record, later: Record) -> dict[str, dict[str, Any]]:
    return _differences(from_json(earlier.data), from_json(later.data))


def _differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, dict[str, Any]]:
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
    store: Store, spider: str, run: StoredRun, wanted: RecordFilter, since: int = 0
) -> AsyncGenerator[list[Record], None]:
    """Stream those of the wanted records that ``run`` saw, each in the revision that it saw.

    With ``since``, those that any run from that one to ``run`` saw.
    """
    async for records in store.records(spider, replace(wanted, noted_since=since or run.id)):
        trails = ((record, trail_of(record.history, run.series)) for record in records)
        seen = [
            (r, span) for r, trail in trails if trail and (span := trail.seen_by(run.id, since))
        ]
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
