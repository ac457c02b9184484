"""The pages that runs visited."""

from collections.abc import AsyncGenerator, Sequence

from pymongo import UpdateOne
from pymongo.errors import BulkWriteError

from crawler.stores.base import guarded
from crawler.stores.mongodb.collections import Document
from crawler.stores.mongodb.database import MongoDatabase
from crawler.stores.visits import PAGE_FIELDS, POINTERS, RISING, Page


class MongoPages(MongoDatabase):
    """The part of ``MongoStore`` that keeps ``fleet_pages``."""

    @guarded
    async def put_pages(self, spider: str, series: str, visits: Sequence[Page]) -> None:
        if not visits:
            return
        own, write = {"spider": spider, "series": series}, self._db.fleet_pages.bulk_write
        try:
            await write([_put_if_latest(own, visit) for visit in visits], ordered=False)
        except BulkWriteError:
            # A worker that stalled may bring an old visit after a new one.
            await write([_put_in_any_order(own, visit) for visit in visits], ordered=False)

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


def _put_if_latest(series: Document, visit: Page) -> UpdateOne:
    """If the page has had a later visit, the filter misses it and the unique index refuses this."""
    page = {**series, "id": visit.id}
    change = {"$max": {name: getattr(visit, name) for name in RISING}}
    if visit.visited:
        page["visited"] = {"$lte": visit.visited}
        change["$set"] = {name: getattr(visit, name) for name in POINTERS}
        if visit.read_at:
            page["read_at"] = {"$lt": visit.read_at}
            change["$set"]["links"] = visit.links
    return UpdateOne(page, change, upsert=True)


def _put_in_any_order(series: Document, visit: Page) -> UpdateOne:
    """As ``visits.upsert_clause``. It takes twice as long as ``_put_if_latest``."""
    own = {name: {"$literal": getattr(visit, name)} for name in PAGE_FIELDS}
    is_latest = {"$gte": [own["visited"], "$visited"]}
    change: dict[str, Document] = {name: {"$max": [own[name], f"${name}"]} for name in RISING}
    change |= {name: {"$cond": [is_latest, own[name], f"${name}"]} for name in POINTERS}
    change["links"] = {"$cond": [{"$gt": [own["read_at"], "$read_at"]}, own["links"], "$links"]}
    return UpdateOne({**series, "id": visit.id}, [{"$set": change}], upsert=True)


def _page_of(document: Document) -> Page:
    return Page(**{name: document[name] for name in PAGE_FIELDS if name in document})
