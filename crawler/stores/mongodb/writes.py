"""Merges records with no need for transactions: every write is conditional on what was read."""

import asyncio
import random
from collections.abc import Sequence
from typing import Any

from pymongo import InsertOne, ReplaceOne
from pymongo.errors import BulkWriteError

from crawler.stores.base import guarded
from crawler.stores.merge import MergeRule, plan
from crawler.stores.mongodb.collections import IDENTITY, Document, encode, to_document
from crawler.stores.mongodb.database import MongoDatabase
from crawler.stores.record import Identity, Record, Rejected, WriteResult

_DUPLICATE_KEY = 11000
# Any other error on a write is the server's, which gains new ways to be busy with each release.
_THE_RECORDS_FAULT = frozenset(
    {_DUPLICATE_KEY, 121}  # A unique index or a validator.
    | {15, 388, 10334, 17280, 17419, 17420}  # Too deep or too large.
    | {52, 55, 56, 57}  # A field's name, before MongoDB 5.
    | {171, 201, 16746, 16766}  # An array that an index cannot hold.
    | {17261, 17262}  # A language that a text index does not know.
    | {13026, 13027, 13068, 16755, 16756, 16804}  # Not a place, under a geospatial index.
)
_VERSION_FIELDS = ("revision", "content_hash", "captured_at", "last_seen_at", "history")


class MongoWrites(MongoDatabase):
    """The part of ``MongoStore`` that writes records."""

    @guarded
    async def _merge(
        self, spider: str, records: Sequence[Record], rule: MergeRule
    ) -> Sequence[WriteResult | Rejected]:
        results: dict[int, WriteResult | Rejected] = {}
        while pending := [index for index in range(len(records)) if index not in results]:
            turn = _one_change_a_record(records, pending)
            answers = await self._try_merge(spider, [records[index] for index in turn], rule)
            results |= {i: got for i, got in zip(turn, answers, strict=True) if got is not None}
            if None in answers:
                await asyncio.sleep(random.uniform(0, 0.02))
        return [results[index] for index in range(len(records))]

    async def _try_merge(
        self, spider: str, records: Sequence[Record], rule: MergeRule
    ) -> list[WriteResult | Rejected | None]:
        """None stands for a record that another writer changed in the meantime."""
        keys = [record.key for record in records]
        stored = {old.identity: old for old in await self.get(spider, keys)}
        writes = plan(stored.values(), records, rule)
        # The old version goes first. If we die here, its copy is ignored while it is current.
        if writes.superseded:
            await self._keep_revisions(spider, writes.superseded, stored)
        failures: dict[Identity, Rejected | None] = {}
        operations: list[Any] = []
        sent: list[Identity] = []
        for record in writes.inserted + writes.replaced + writes.seen:
            document = encode(spider, record)
            if isinstance(document, Rejected):
                failures[record.identity] = document
                continue
            sent.append(record.identity)
            if old := stored.get(record.identity):
                # When the filter no longer matches, the upsert runs into the unique index.
                as_read = {"spider": spider, "key": old.key, "kind": old.kind}
                as_read |= {name: getattr(old, name) for name in _VERSION_FIELDS}
                operations.append(ReplaceOne(as_read, document, upsert=True, hint=IDENTITY))
            else:
                operations.append(InsertOne(document))
        try:
            if operations:
                await self._db.fleet_records.bulk_write(operations, ordered=False)
        except BulkWriteError as error:
            faults = error.details["writeErrors"]
            if error.details["writeConcernErrors"] or any(
                fault["code"] not in _THE_RECORDS_FAULT for fault in faults
            ):
                raise
            for fault in faults:
                rejected = None if _lost_race(fault) else Rejected(fault["errmsg"][:300])
                failures[sent[fault["index"]]] = rejected
        return [
            failures.get(record.identity, outcome)
            for record, outcome in zip(records, writes.outcomes, strict=True)
        ]

    async def _keep_revisions(
        self, spider: str, olds: list[Record], as_read: dict[Identity, Record]
    ) -> None:
        try:
            copies = [to_document(spider, old) for old in olds]
            await self._db.fleet_revisions.insert_many(copies, ordered=False)
        except BulkWriteError:
            # If the record has moved on since we read it, the copy that is there may be newer.
            now = {one.identity: one for one in await self.get(spider, [old.key for old in olds])}
            olds = [old for old in olds if now.get(old.identity) == as_read[old.identity]]
            copies = [to_document(spider, old) for old in olds]
            await self._replace("fleet_revisions", [*IDENTITY, "revision"], copies)


def _one_change_a_record(records: Sequence[Record], pending: list[int]) -> list[int]:
    """Leave a record's second change for a later turn: only what was stored may be a revision."""
    first: dict[Identity, tuple[str, str | None] | None] = {}
    turn = []
    for index in pending:
        record = records[index]
        content = record.content_hash, record.schema_version
        if first.setdefault(record.identity, content) == content:
            turn.append(index)
        else:
            first[record.identity] = None
    return turn


def _lost_race(fault: Document) -> bool:
    """Whether our unique index refused the write, rather than one that the user added."""
    return fault["code"] == _DUPLICATE_KEY and (list(fault.get("keyPattern", IDENTITY)) == IDENTITY)
