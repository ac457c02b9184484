"""The runs that a store knows: beginning one, ending it, and finding it again."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from crawler.policy.secrets import without_secrets
from crawler.stores.base import Store
from crawler.stores.gone import Sweep
from crawler.stores.history import RUNS_KEPT, StoredRun, trail_of
from crawler.stores.record import digest

COUNTED = ("new", "changed", "unchanged", "gone")
#: Over all of a spider's series, of which there is one for each run if its arguments hold a date.
_MOST_RUNS = 10_000
_KIND = "fleet_run"
#: These fields have a note of their own, since release 0.2 refuses a run's note that has more.
_OUTCOME_KIND, _OUTCOME = "fleet_run_outcome", ("is_replay", "has_failed", "unread")


def series_of(crawl: str, arguments: Mapping[str, Any]) -> str:
    return digest(json.dumps([crawl, arguments], sort_keys=True))[:10]


def _key(run: StoredRun) -> str:
    return f"{run.id:015}:{run.series}"


async def list_runs(store: Store, spider: str) -> list[StoredRun]:
    """Oldest first."""
    notes, outcomes = [await store.list_notes(spider, kind) for kind in (_KIND, _OUTCOME_KIND)]
    return [_run_of(note, outcomes.get(key, {})) for key, note in notes.items()]


async def get_run(store: Store, spider: str, run_id: int, series: str) -> StoredRun | None:
    key = _key(StoredRun(run_id, series))
    if not (notes := await store.get_notes(spider, _KIND, [key])):
        return None
    return _run_of(notes[key], (await store.get_notes(spider, _OUTCOME_KIND, [key])).get(key, {}))


def _run_of(note: dict[str, Any], outcome: dict[str, Any]) -> StoredRun:
    return StoredRun(**note, **{name: outcome[name] for name in _OUTCOME if name in outcome})


async def put_run(store: Store, spider: str, run: StoredRun) -> None:
    note = asdict(run)
    await store.put_notes(spider, _OUTCOME_KIND, {_key(run): {n: note.pop(n) for n in _OUTCOME}})
    await store.put_notes(spider, _KIND, {_key(run): note})


def replayed_run(runs: Sequence[StoredRun], run: StoredRun) -> StoredRun:
    """The run to which a replay adds, or ``run`` itself if it is none."""
    for earlier in reversed(runs):
        if run.is_replay and (earlier.id, earlier.series) == (run.previous, run.series):
            run = earlier
    return run


def baseline_of(runs: Sequence[StoredRun], run: StoredRun) -> int:
    """The number of the run with which users would compare ``run``, or 0.

    A replay goes with its run, and a second try with the tries before it.
    """
    since = replayed_run(runs, run).previous
    for earlier in reversed(runs):
        is_good = earlier.counts is not None and not earlier.has_failed
        if (earlier.id, earlier.series) == (since, run.series) and not is_good:
            since = earlier.previous
    return since


async def begin_run(
    store: Store,
    spider: str,
    run_id: int,
    crawl: str = "",
    arguments: dict[str, Any] | None = None,
    resolved: dict[str, Any] | None = None,
    is_replay: bool = False,
) -> StoredRun:
    """Make the run known, unless another worker has. ``crawl`` is ``FLEET_CRAWL``, if it is set."""
    arguments = arguments or {}
    series = series_of(crawl, arguments)
    if known := await get_run(store, spider, run_id, series):
        return known
    run = StoredRun(
        run_id,
        series,
        first=run_id,
        alike_since=run_id,
        crawl=crawl,
        arguments=without_secrets(arguments),
        resolved=series_of(crawl, resolved or {}),
        is_replay=is_replay,
    )
    runs = await list_runs(store, spider)
    if earlier := [old for old in runs if old.series == series and old.id < run_id]:
        last = earlier[-1]
        alike_since = last.alike_since if last.resolved == run.resolved else run_id
        run = replace(run, previous=last.id, first=last.first, alike_since=alike_since)
    await put_run(store, spider, run)
    return run


async def end_run(
    store: Store, spider: str, run: StoredRun, complete: bool, has_dead_letters: bool = True
) -> dict[str, int]:
    """Mark what is gone, and count the run's records. Safe to repeat, also after a kill.

    A run is ``complete`` if it followed every link that it met, and each of its jobs has ended.
    Without dead letters, the pages that it did not read were skipped, and are no part of the crawl.
    """
    # Seeds that came before the run had its arguments were visited as another series.
    unplanned = series_of(run.crawl, {})
    if unplanned != run.series and await get_run(store, spider, run.id, unplanned):
        complete = False
    unread = None
    if complete and run.previous:
        await (sweep := Sweep(store, spider, run)).mark()
        unread = await sweep.count_unread() if has_dead_letters else 0
    counts = dict.fromkeys(COUNTED, 0)
    async for rows in store.columns(spider, ("history",), run.id):
        for (history,) in rows:
            if trail := trail_of(history, run.series):
                if change := trail.change(run.previous, run.id):
                    counts[change] += 1
                elif trail.seen_by(run.id):
                    counts["unchanged"] += 1
    await put_run(store, spider, replace(run, counts=counts, unread=unread))
    await _forget_old_runs(store, spider, run.series)
    return counts


async def _forget_old_runs(store: Store, spider: str, series: str) -> None:
    runs = await list_runs(store, spider)
    own = [run for run in runs if run.series == series]
    if old := own[:-RUNS_KEPT] + runs[:-_MOST_RUNS]:
        # A page that no kept run visited may have had a cursor or a token in its URL.
        for name, last in {run.series: run.id for run in sorted(old, key=_key)}.items():
            await store.forget_pages(spider, name, last)
        for kind in (_OUTCOME_KIND, _KIND):
            await store.delete_notes(spider, kind, map(_key, old))
