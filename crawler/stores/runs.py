"""The runs that a store knows: beginning one, ending it, and finding it again."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from crawler.policy.secrets import is_secret
from crawler.stores.base import Store
from crawler.stores.gone import Sweep
from crawler.stores.history import RUNS_KEPT, StoredRun, trail_of
from crawler.stores.record import RecordFilter, digest

COUNTED = ("new", "changed", "unchanged", "gone")
#: Over all of a spider's series, of which there is one for each run if its arguments hold a date.
_MOST_RUNS = 10_000
_KIND = "fleet_run"


def series_of(crawl: str, arguments: Mapping[str, Any]) -> str:
    return digest(json.dumps([crawl, arguments], sort_keys=True))[:10]


def _key(run: StoredRun) -> str:
    return f"{run.id:015}:{run.series}"


async def list_runs(store: Store, spider: str) -> list[StoredRun]:
    """Oldest first."""
    return [StoredRun(**note) for note in (await store.list_notes(spider, _KIND)).values()]


async def get_run(store: Store, spider: str, run_id: int, series: str) -> StoredRun | None:
    notes = await store.get_notes(spider, _KIND, [_key(StoredRun(run_id, series))])
    return next((StoredRun(**note) for note in notes.values()), None)


async def begin_run(
    store: Store,
    spider: str,
    run_id: int,
    crawl: str = "",
    arguments: dict[str, Any] | None = None,
    resolved: dict[str, Any] | None = None,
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
        arguments={name: "(hidden)" if is_secret(name) else arguments[name] for name in arguments},
        resolved=series_of(crawl, resolved or {}),
    )
    runs = await list_runs(store, spider)
    if earlier := [old for old in runs if old.series == series and old.id < run_id]:
        last = earlier[-1]
        alike_since = last.alike_since if last.resolved == run.resolved else run_id
        run = replace(run, previous=last.id, first=last.first, alike_since=alike_since)
    await store.put_notes(spider, _KIND, {_key(run): asdict(run)})
    return run


async def end_run(store: Store, spider: str, run: StoredRun, complete: bool) -> dict[str, int]:
    """Mark what is gone, and count the run's records. Safe to repeat, also after a kill.

    A run is ``complete`` if it followed every link that it met, and each of its jobs has ended.
    """
    # Seeds that came before the run had its arguments were visited as another series.
    unplanned = series_of(run.crawl, {})
    if unplanned != run.series and await get_run(store, spider, run.id, unplanned):
        complete = False
    if complete and run.previous:
        await Sweep(store, spider, run).mark()
    counts = Counter(dict.fromkeys(COUNTED, 0))
    async for records in store.records(spider, RecordFilter(noted_since=run.id, with_data=False)):
        for record in records:
            if trail := trail_of(record.history, run.series):
                if change := trail.change(run.previous, run.id):
                    counts[change] += 1
                elif trail.seen_by(run.id):
                    counts["unchanged"] += 1
    await store.put_notes(spider, _KIND, {_key(run): asdict(replace(run, counts=dict(counts)))})
    await _forget_old_runs(store, spider, run.series)
    return dict(counts)


async def _forget_old_runs(store: Store, spider: str, series: str) -> None:
    runs = await list_runs(store, spider)
    own = [run for run in runs if run.series == series]
    if old := own[:-RUNS_KEPT] + runs[:-_MOST_RUNS]:
        # A page that no kept run visited may have had a cursor or a token in its URL.
        for name, last in {run.series: run.id for run in sorted(old, key=_key)}.items():
            await store.forget_pages(spider, name, last)
        await store.delete_notes(spider, _KIND, map(_key, old))
