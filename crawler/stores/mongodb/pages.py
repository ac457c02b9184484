"""The pages that runs visited."""

from collections.abc import AsyncGenerator, Sequence

from pymongo import UpdateOne

from crawler.stores.base import guarded
from crawler.stores.mongodb.collections import (
    Document,
)
from crawler.stores.mongodb.database import MongoDatabase
from crawler.stores.visits import PAGE_FIELDS, POINTERS, RISING, Page


class MongoPages(MongoDatabase):
    """The part of ``MongoStore`` that keeps ``fleet_pages``."""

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

    @guarded
    async def count_unread(self, spider: str, series: str, run: int) -> int:
        unread = {"records_unsure": {"$gte": run}, "unchanged": {"$lt": run}}
        query = {"spider": spider, "series": series, **unread}
        return await self._db.fleet_pages.count_documents(query)

    async def forget_pages(self, spider: str, series: str, run: int) -> None:
        query = {"spider": spider, "series": series, "visited": {"$lte": run}}
        await self._delete("fleet_pages", query | {"$expr": {"$lt": ["$kept", "$visited"]}})


def _page_of(document: Document) -> Page:
    return Page(**{name: document[name] for name in PAGE_FIELDS if name in document})
