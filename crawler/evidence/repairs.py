"""The stores as ``reparse`` uses them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from scrapy.crawler import Crawler

from crawler.evidence.redact import MARK
from crawler.outage import OutagePolicy
from crawler.stores.base import Sink, Store, pages, refuse_size
from crawler.stores.changes import changed_fields
from crawler.stores.merge import MergeRule, merge
from crawler.stores.record import Identity, Quarantined, Record, Rejected, WriteResult
from crawler.stores.shared import CrawlerStores
from crawler.stores.urls import build_stores

Event = dict[str, Any]


class _ReadOnlyNotes:
    """A store whose notes stay as they are: a callback must not mark work as planned or done."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        return self._ignore if name in {"put_notes", "delete_notes"} else getattr(self._store, name)

    async def _ignore(self, *args: Any, **kwargs: Any) -> None:
        pass


class ReparseStores(CrawlerStores):
    """A crawler's stores that report what each write changes, and write nothing in a dry run."""

    def __init__(self, crawler: Crawler, dry_run: bool, report: Callable[[Event], None]) -> None:
        super().__init__(crawler, build_stores(crawler.settings), MergeRule(reparsing=True))
        self.counts: Counter[str] = Counter()
        self._dry_run = dry_run
        self._report = report
        # What a dry run would have written so far, without the data.
        self._pretended: dict[Identity, Record] = {}
        if dry_run:
            self.stores = [store := super().reader()]
            store.create = False

    def reader(self) -> Store:
        return cast(Store, _ReadOnlyNotes(super().reader()))

    def _outage_policy_for(self, store: Sink) -> OutagePolicy:
        return OutagePolicy()

    async def _quarantine(self, entries: list[Quarantined]) -> Sequence[None]:
        """What is still invalid is reported. Its first entry stays in the quarantine."""
        return [None] * len(entries)

    async def _write(self, records: list[Record]) -> Sequence[WriteResult | Rejected]:
        held: dict[Identity, Record] = {}
        for page in pages([record.key for record in records]):
            held |= {old.identity: old for old in await self.reader().get(self._spider, page)}
        # Of two items with one key on one page, the first would make a revision at every reparse.
        last = {(record.identity, record.captured_at): record for record in records}
        results: list[WriteResult | Rejected] = []
        before: dict[int, Record | None] = {}
        for index, record in enumerate(records):
            old = self._pretended.get(record.identity) or held.get(record.identity)
            if old and MARK in (record.source_url or ""):
                record.source_url = old.source_url
            outcome, merged = merge(old, record, self._rule)
            if last[record.identity, record.captured_at] is not record:
                results.append(WriteResult.OUTDATED)
            elif refusal := refuse_size(record) or _refuse_redacted(record, outcome):
                results.append(refusal)
            else:
                results.append(outcome)
                before[index], held[record.identity] = old, merged
                if self._dry_run and merged is not old:
                    self._pretended[record.identity] = replace(merged, data="")
        if before and not self._dry_run:
            written = await super()._write([records[index] for index in before])
            for index, result in zip(before, written, strict=True):
                results[index] = result
        for index, old in before.items():
            if isinstance(result := results[index], WriteResult):
                self._count(result, old, records[index])
        return results

    def _count(self, outcome: WriteResult, old: Record | None, record: Record) -> None:
        self.counts[outcome] += 1
        if outcome in {WriteResult.NEW, WriteResult.CHANGED}:
            detail = ", ".join(changed_fields(old, record)) if old and old.data else ""
            if MARK in record.data:
                detail = "has redacted values"
            self._report({"outcome": outcome, "url": record.source_url, "detail": detail})


def _refuse_redacted(record: Record, outcome: WriteResult) -> Rejected | None:
    if MARK in record.key or (outcome is WriteResult.CHANGED and MARK in record.data):
        return Rejected("it would put redacted values in place of real ones; crawl the page again")
    return None
