"""MongoDB, with no need for transactions: every write is conditional on what was read."""

import asyncio
import json
import random
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import date
from typing import Any

from pymongo import AsyncMongoClient, InsertOne, ReplaceOne, UpdateOne
from pymongo.errors import BulkWriteError, PyMongoError

from crawler.stores.base import PAGE, Store, by_day, earlier, guarded, pages
from crawler.stores.merge import MergeRule, plan
from crawler.stores.mongodb.collections import (
    BY_RUN,
    BY_TIME,
    ENTRIES_BY_TIME,
    IDENTITY,
    MIGRATIONS,
    Document,
    encode,
    entry_of,
    from_document,
    to_document,
)
from crawler.stores.mongodb.connection import connect
from crawler.stores.record import (
    Identity,
    Position,
    Quarantined,
    Record,
    RecordFilter,
    Rejected,
    WriteResult,
)
from crawler.stores.urls import describe
from crawler.stores.visits import PAGE_FIELDS, POINTERS, RISING, Page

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
_VERSION_FIELDS = (
    "key",
    "kind",
    "revision",
    "content_hash",
    "captured_at",
    "last_seen_at",
    "history",
)


class MongoStore(Store):
    """The store in a MongoDB database."""

    driver_errors = (PyMongoError, OSError)

    def __init__(self, url: str) -> None:
        super().__init__(describe(url))
        self._url = url
        self._client: AsyncMongoClient[Any] | None = None

    def explain(self, error: Exception) -> str:
        if isinstance(error, BulkWriteError):
            causes = error.details["writeConcernErrors"] or error.details["writeErrors"]
            return str(causes[0].get("errmsg"))[:300]
        gist = super().explain(error)
        for tail in (" (configured timeouts", ", Timeout: ", ", full error: "):
            gist = gist.partition(tail)[0]
        return gist

    @guarded
    async def open(self) -> None:
        if self._client is None:
            self._db = connect(self._url)
            self._client = self._db.client
        marker = await self._db.fleet_format.find_one({"_id": "format"})
        found = marker["version"] if marker else 0
        self.check_format(found, len(MIGRATIONS))
        for version in range(found, len(MIGRATIONS)):
            for collection, indexes in MIGRATIONS[version].items():
                await self._db[collection].create_indexes(indexes)
            await self._db.fleet_format.update_one(
                {"_id": "format"}, {"$max": {"version": version + 1}}, upsert=True
            )

    async def close(self) -> None:
        if self._client is not None:
            client, self._client = self._client, None
            await client.close()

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
        stored = {
            old.identity: old for old in await self.get(spider, [each.key for each in records])
        }
        writes = plan(stored.values(), records, rule)
        # The old version goes first. If we die here, its copy is ignored while it is current.
        await self._replace(
            "fleet_revisions",
            [*IDENTITY, "revision"],
            [to_document(spider, old) for old in writes.superseded],
        )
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
                as_read = {name: getattr(old, name) for name in _VERSION_FIELDS}
                operations.append(
                    ReplaceOne({"spider": spider, **as_read}, document, upsert=True, hint=IDENTITY)
                )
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

    @guarded
    async def _replace(self, collection: str, key: list[str], documents: list[Document]) -> None:
        if documents:
            await self._db[collection].bulk_write(
                [ReplaceOne({n: each[n] for n in key}, each, upsert=True) for each in documents],
                ordered=False,
            )

    @guarded
    async def _find(self, collection: str, *query: Document, **options: Any) -> list[Document]:
        return await self._db[collection].find(*query, batch_size=PAGE + 1, **options).to_list()

    @guarded
    async def _delete(self, collection: str, query: Document) -> None:
        await self._db[collection].delete_many(query)

    async def _stream(
        self, collection: str, key: list[str], query: Document, **options: Any
    ) -> AsyncGenerator[list[Document], None]:
        """A cursor is no snapshot: in any index but the key's, a change could move past it."""
        try:
            found = self._db[collection].find(query, batch_size=PAGE, hint=key, **options)
            async with found as cursor:
                while documents := await cursor.to_list(PAGE):
                    yield documents
        except self.driver_errors as error:
            raise self.unavailable(error) from None

    async def _known(self, spider: str, keys: Sequence[str]) -> Iterable[str]:
        query = {"spider": spider, "key": {"$in": keys}}
        return [
            hit["key"] for hit in await self._find("fleet_records", query, {"key": 1, "_id": 0})
        ]

    async def get(self, spider: str, keys: Sequence[str]) -> list[Record]:
        query = {"spider": spider, "key": {"$in": keys}}
        return [from_document(document) for document in await self._find("fleet_records", query)]

    @guarded
    async def daily_counts(
        self, spider: str, first: date, last: date
    ) -> dict[date, dict[str | None, int]]:
        group = {"_id": {"day": "$published_day", "section": "$section"}, "count": {"$sum": 1}}
        cursor = await self._db.fleet_records.aggregate(
            [
                {"$match": {"spider": spider, "published_day": _between(str(first), str(last))}},
                {"$group": group},
            ]
        )
        rows = await cursor.to_list()
        return by_day((row["_id"]["day"], row["_id"].get("section"), row["count"]) for row in rows)

    async def records_at(self, spider: str, urls: Sequence[str]) -> list[Record]:
        query = {"spider": spider, "source_url": {"$in": urls}}
        return [from_document(document) for document in await self._find("fleet_records", query)]

    async def records(
        self, spider: str, selection: RecordFilter
    ) -> AsyncGenerator[list[Record], None]:
        query: dict[str, Any] = {"spider": spider}
        if selection.sections:
            query["section"] = {"$in": list(selection.sections)}
        if days := selection.days():
            query["$or"] = [
                {"published_day": _between(*days)},
                {"published_day": None, "captured_at": _between(days[0], f"{days[1]}T24")},
            ]
        if selection.noted_since:
            query["noted_run"] = {"$gte": selection.noted_since}
        if selection.changed_since:
            query["changed_run"] = {"$gte": selection.changed_since}
        options: dict[str, Any] = {} if selection.with_data else {"projection": {"data": 0}}
        if selection.after:
            key, kind = selection.after
            query |= {"key": {"$gte": key}, "$nor": [{"key": key, "kind": {"$lte": kind}}]}
            options["sort"] = IDENTITY
        index, last = BY_RUN if selection.noted_since else IDENTITY, None
        async for documents in self._stream("fleet_records", index, query, **options):
            records = []
            for record in map(from_document, documents):
                # In ``BY_RUN``, a record that is noted again moves just ahead of itself.
                if record.identity != last:
                    records.append(record)
                    last = record.identity
            if records:
                yield records

    @guarded
    async def count(self, spider: str) -> int:
        return await self._db.fleet_records.count_documents({"spider": spider})

    async def latest(self, spider: str, before: Position, limit: int) -> list[Record]:
        found = await self._before("fleet_records", BY_TIME, (spider, *before), limit)
        return [from_document(document) for document in found]

    async def _before(
        self, collection: str, index: list[str], position: Sequence[str], limit: int
    ) -> list[Document]:
        """Walk an index backwards, from just before ``position``."""
        return await self._find(
            collection,
            {"spider": position[0]},
            hint=index,
            min=dict(zip(index, [position[0], *[""] * (len(index) - 1)], strict=True)),
            max=dict(zip(index, position, strict=True)),
            sort=[(name, -1) for name in index],
            limit=limit,
        )

    async def revisions(self, spider: str, records: Sequence[Record]) -> list[Record]:
        query = {"spider": spider, "key": {"$in": [record.key for record in records]}}
        return earlier(records, map(from_document, await self._find("fleet_revisions", query)))

    async def versions(self, spider: str, names: Sequence[tuple[str, str, int]]) -> list[Record]:
        keys: dict[tuple[str, int], list[str]] = {}
        for key, kind, revision in names:
            keys.setdefault((kind, revision), []).append(key)
        alike = [
            {"spider": spider, "key": {"$in": own}, "kind": kind, "revision": revision}
            for (kind, revision), own in keys.items()
        ]
        found = await self._find("fleet_revisions", {"$or": alike}) if alike else []
        return [from_document(document) for document in found]

    @guarded
    async def put_pages(self, spider: str, series: str, visits: Sequence[Page]) -> None:
        operations = []
        for visit in visits:
            change = {"$max": {name: getattr(visit, name) for name in RISING}}
            if visit.visited:
                replaced = [*POINTERS, "links"] if visit.read_at else POINTERS
                change["$set"] = {name: getattr(visit, name) for name in replaced}
            page = {"spider": spider, "series": series, "id": visit.id}
            operations.append(UpdateOne(page, change, upsert=True))
        if operations:
            await self._db.fleet_pages.bulk_write(operations, ordered=False)

    async def get_pages(self, spider: str, series: str, ids: Sequence[str]) -> list[Page]:
        query = {"spider": spider, "series": series, "id": {"$in": ids}}
        found = await self._find("fleet_pages", query)
        return [_page_of(document) for document in found]

    async def unread_pages(
        self, spider: str, series: str, run: int
    ) -> AsyncGenerator[list[Page], None]:
        unread = [{"visited": {"$lt": run}}, {"links_unsure": {"$gte": run}}]
        query = {"spider": spider, "series": series, "links": {"$gt": ""}, "$or": unread}
        async for documents in self._stream("fleet_pages", ["spider", "series", "id"], query):
            yield [_page_of(document) for document in documents]

    async def cut_listings(self, spider: str, series: str, run: int) -> list[str]:
        query = {"spider": spider, "series": series, "next_failed": {"$gte": run}}
        return [page["id"] for page in await self._find("fleet_pages", query, {"id": 1})]

    @guarded
    async def count_failed(
        self, spider: str, series: str, run: int, parents: Sequence[str]
    ) -> dict[str, int]:
        failed = [{name: {"$gte": run}} for name in ("records_unsure", "not_found")]
        query = {"spider": spider, "series": series, "parent": {"$in": parents}, "$or": failed}
        cursor = await self._db.fleet_pages.aggregate(
            [{"$match": query}, {"$group": {"_id": "$parent", "count": {"$sum": 1}}}]
        )
        return {row["_id"]: row["count"] async for row in cursor}

    async def forget_pages(self, spider: str, series: str, run: int) -> None:
        query = {"spider": spider, "series": series, "visited": {"$lte": run}}
        await self._delete("fleet_pages", query | {"$expr": {"$lt": ["$kept", "$visited"]}})

    async def quarantine(self, spider: str, entries: Sequence[Quarantined]) -> None:
        documents: list[Document] = [{"spider": spider, **asdict(entry)} for entry in entries]
        await self._replace("fleet_quarantine", ["spider", "id"], documents)

    async def quarantined_from(self, spider: str, url: str) -> list[Quarantined]:
        query = {"spider": spider, "source_url": url}
        return [entry_of(document) for document in await self._find("fleet_quarantine", query)]

    async def quarantined(self, spider: str) -> AsyncGenerator[list[Quarantined], None]:
        async for documents in self._stream(
            "fleet_quarantine", ["spider", "id"], {"spider": spider}
        ):
            yield [entry_of(document) for document in documents]

    async def latest_quarantined(
        self, spider: str, before: Position, limit: int
    ) -> list[Quarantined]:
        position = spider, *before[:2]
        found = await self._before("fleet_quarantine", ENTRIES_BY_TIME, position, limit)
        return [entry_of(document) for document in found]

    @guarded
    async def quarantine_reasons(self, spider: str, limit: int) -> tuple[int, dict[str, int]]:
        entries, own = self._db.fleet_quarantine, {"spider": spider}
        steps: list[Document] = [{"$match": own}, {"$sortByCount": "$reason"}, {"$limit": limit}]
        cursor = await entries.aggregate(steps, allowDiskUse=True)
        reasons = {row["_id"]: row["count"] async for row in cursor}
        return await entries.count_documents(own), reasons

    async def release(self, spider: str, ids: Sequence[str]) -> None:
        for page in pages(ids):
            await self._delete("fleet_quarantine", {"spider": spider, "id": {"$in": page}})

    async def put_notes(self, spider: str, kind: str, notes: Mapping[str, Any]) -> None:
        documents: list[Document] = [
            {"spider": spider, "kind": kind, "key": key, "value": json.dumps(value)}
            for key, value in notes.items()
        ]
        await self._replace("fleet_notes", ["spider", "kind", "key"], documents)

    async def get_notes(self, spider: str, kind: str, keys: Iterable[str]) -> dict[str, Any]:
        notes: dict[str, Any] = {}
        for page in pages(list(keys)):
            notes |= await self._notes(spider, kind, {"$in": page})
        return notes

    async def list_notes(
        self, spider: str, kind: str, first: str = "", last: str | None = None
    ) -> dict[str, Any]:
        keys = {"$gte": first} if last is None else _between(first, last)
        return await self._notes(spider, kind, keys)

    async def notes_after(self, spider: str, kind: str, key: str, limit: int) -> dict[str, Any]:
        return await self._notes(spider, kind, {"$gt": key}, sort=[("key", 1)], limit=limit)

    async def _notes(
        self, spider: str, kind: str, keys: Document, **options: Any
    ) -> dict[str, Any]:
        query = {"spider": spider, "kind": kind, "key": keys}
        found = await self._find("fleet_notes", query, **options)
        return {n["key"]: json.loads(n["value"]) for n in sorted(found, key=lambda n: n["key"])}

    async def delete_notes(self, spider: str, kind: str, keys: Iterable[str]) -> None:
        for page in pages(list(keys)):
            await self._delete(
                "fleet_notes", {"spider": spider, "kind": kind, "key": {"$in": page}}
            )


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


def _page_of(document: Document) -> Page:
    return Page(**{name: document[name] for name in PAGE_FIELDS if name in document})


def _between(first: str, last: str) -> Document:
    return {"$gte": first, "$lte": last}
