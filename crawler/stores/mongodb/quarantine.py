"""The items that did not become records."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import asdict

from crawler.stores.base import guarded, pages
from crawler.stores.mongodb.collections import ENTRIES_BY_TIME, Document, entry_of
from crawler.stores.mongodb.database import MongoDatabase
from crawler.stores.record import Position, Quarantined


class MongoQuarantine(MongoDatabase):
    """The part of ``MongoStore`` that keeps ``fleet_quarantine``."""

    async def quarantine(self, spider: str, entries: Sequence[Quarantined]) -> None:
        documents: list[Document] = [{"spider": spider, **asdict(entry)} for entry in entries]
        await self._replace("fleet_quarantine", ["spider", "id"], documents)

    async def quarantined_from(self, spider: str, url: str) -> list[Quarantined]:
        query = {"spider": spider, "source_url": url}
        return [entry_of(document) for document in await self._find("fleet_quarantine", query)]

    async def quarantined(self, spider: str) -> AsyncGenerator[list[Quarantined], None]:
        own = {"spider": spider}
        async for documents in self._stream("fleet_quarantine", ["spider", "id"], own):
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
        steps: list[Document] = [{"$match": own}, {"$sortByCount": "$reason"}]
        steps += [{"$sort": {"count": -1, "_id": 1}}, {"$limit": limit}]
        cursor = await entries.aggregate(steps, allowDiskUse=True)
        reasons = {row["_id"]: row["count"] async for row in cursor}
        return await entries.count_documents(own), reasons

    async def release(self, spider: str, ids: Sequence[str]) -> None:
        for page in pages(ids):
            await self._delete("fleet_quarantine", {"spider": spider, "id": {"$in": page}})
