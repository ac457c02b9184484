"""What is remembered between runs."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from crawler.stores.base import pages
from crawler.stores.mongodb.collections import Document
from crawler.stores.mongodb.database import MongoDatabase, between


class MongoNotes(MongoDatabase):
    """The part of ``MongoStore`` that keeps ``fleet_notes``."""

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
        keys = {"$gte": first} if last is None else between(first, last)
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
            query = {"spider": spider, "kind": kind, "key": {"$in": page}}
            await self._delete("fleet_notes", query)
