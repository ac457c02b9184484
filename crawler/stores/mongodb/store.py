"""The MongoDB store, and its reading of records."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from datetime import date
from typing import Any

from crawler.stores.base import by_day, earlier, guarded
from crawler.stores.mongodb.collections import (
    BY_RUN,
    BY_TIME,
    IDENTITY,
    Document,
    fields_in,
    from_document,
)
from crawler.stores.mongodb.database import between
from crawler.stores.mongodb.notes import MongoNotes
from crawler.stores.mongodb.pages import MongoPages
from crawler.stores.mongodb.quarantine import MongoQuarantine
from crawler.stores.mongodb.writes import MongoWrites
from crawler.stores.record import Position, Record, RecordFilter, Version

#: For a stream of more than one record in this many, reading the collection beats any index.
_MOST_BY_INDEX = 5
_AS_STORED = [("$natural", 1)]


class MongoStore(MongoWrites, MongoPages, MongoQuarantine, MongoNotes):
    """The store in a MongoDB database."""

    async def _known(self, spider: str, keys: Sequence[str]) -> Iterable[str]:
        query, wanted = {"spider": spider, "key": {"$in": keys}}, {"key": 1, "_id": 0}
        return [hit["key"] for hit in await self._find("fleet_records", query, wanted)]

    async def get(self, spider: str, keys: Sequence[str]) -> list[Record]:
        query = {"spider": spider, "key": {"$in": keys}}
        return [from_document(document) for document in await self._find("fleet_records", query)]

    @guarded
    async def daily_counts(
        self, spider: str, first: date, last: date
    ) -> dict[date, dict[str | None, int]]:
        query = {"spider": spider, "published_day": between(str(first), str(last))}
        group = {"_id": {"day": "$published_day", "section": "$section"}, "count": {"$sum": 1}}
        cursor = await self._db.fleet_records.aggregate([{"$match": query}, {"$group": group}])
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
                {"published_day": between(*days)},
                {"published_day": None, "captured_at": between(days[0], f"{days[1]}T24")},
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
        index = BY_RUN if selection.noted_since else IDENTITY
        if selection.noted_since and not selection.after:
            index = await self._way_to_noted(spider, selection.noted_since)
        async for documents in self._each_once(index, query, **options):
            yield [from_document(document) for document in documents]

    async def columns(
        self, spider: str, names: Sequence[str], noted_since: int
    ) -> AsyncGenerator[Sequence[Sequence[Any]], None]:
        query = {"spider": spider, "noted_run": {"$gte": noted_since}}
        index = await self._way_to_noted(spider, noted_since)
        async for documents in self._each_once(index, query, projection=dict.fromkeys(names, 1)):
            yield [[*map(document.get, names)] for document in documents]

    async def _each_once(
        self, index: list[Any], query: Document, **options: Any
    ) -> AsyncGenerator[list[Document], None]:
        """In ``BY_RUN``, a record that is noted again moves just ahead of itself."""
        last = None
        async for documents in self._stream("fleet_records", index, query, **options):
            new = []
            for document in documents:
                if document["_id"] != last:
                    new.append(document)
                    last = document["_id"]
            if new:
                yield new

    @guarded
    async def _way_to_noted(self, spider: str, run: int) -> list[Any]:
        """An index leads to and fro on the disk. A document that changes keeps its place there."""
        records = self._db.fleet_records
        many = await records.estimated_document_count() // _MOST_BY_INDEX + 1
        query = {"spider": spider, "noted_run": {"$gte": run}}
        noted = await records.count_documents(query, hint=BY_RUN, limit=many)
        return _AS_STORED if noted == many else BY_RUN

    @guarded
    async def count(self, spider: str) -> int:
        return await self._db.fleet_records.count_documents({"spider": spider})

    async def latest(self, spider: str, before: Position, limit: int) -> list[Record]:
        found = await self._before("fleet_records", BY_TIME, (spider, *before), limit)
        return [from_document(document) for document in found]

    async def revisions(self, spider: str, records: Sequence[Record]) -> list[Record]:
        query = {"spider": spider, "key": {"$in": [record.key for record in records]}}
        return earlier(records, map(from_document, await self._find("fleet_revisions", query)))

    async def versions(self, spider: str, names: Sequence[Version]) -> list[Record]:
        return list(map(from_document, await self._named_revisions(spider, names)))

    async def fields_of(
        self, spider: str, names: Sequence[Version]
    ) -> dict[Version, dict[str, Any]]:
        wanted = {"_id": 0, "key": 1, "kind": 1, "revision": 1, "data": 1}
        found = await self._named_revisions(spider, names, wanted)
        return {(one["key"], one["kind"], one["revision"]): fields_in(one) for one in found}

    async def _named_revisions(
        self, spider: str, names: Sequence[Version], projection: Document | None = None
    ) -> list[Document]:
        keys: dict[tuple[str, int], list[str]] = {}
        for key, kind, revision in names:
            keys.setdefault((kind, revision), []).append(key)
        alike = [
            {"spider": spider, "key": {"$in": own}, "kind": kind, "revision": revision}
            for (kind, revision), own in keys.items()
        ]
        if not alike:
            return []
        return await self._find("fleet_revisions", {"$or": alike}, projection=projection)
