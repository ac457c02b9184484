"""Credits a run that release 0.1 began with the records that it stored then.

That release kept no runs, so these records are known only by when they were last seen.
"""

from collections.abc import AsyncGenerator
from dataclasses import replace

from crawler.stores.base import Store
from crawler.stores.history import Finding, Sighting, StoredRun
from crawler.stores.merge import MergeRule, span_of
from crawler.stores.record import Record, RecordFilter, run_start


async def uncredited(store: Store, spider: str, run: int) -> AsyncGenerator[list[Record], None]:
    """Stream the records of no run that were seen after ``run`` began."""
    began = run_start(run)
    async for records in store.records(spider, RecordFilter(with_data=False)):
        if found := [one for one in records if not one.history and one.last_seen_at >= began]:
            yield found


async def credit(store: Store, spider: str, run: StoredRun, records: list[Record]) -> None:
    """Note that ``run`` saw ``records``, and which revision each had before. Safe to repeat."""
    began = run_start(run.id)
    changed = [record for record in records if record.captured_at >= began and record.revision > 1]
    versions = [*(await store.revisions(spider, changed) if changed else ()), *records]
    before = {one.identity: span_of(one, 0) for one in versions if one.captured_at < began}
    writes = [
        replace(
            one, data="", sighting=Sighting(run, None, Finding.INHERITED, before.get(one.identity))
        )
        for one in records
    ]
    await store.write(spider, writes, MergeRule())
