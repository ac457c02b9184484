"""A MongoDB database: opening it, and the calls that every collection needs."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from pymongo import AsyncMongoClient, ReplaceOne
from pymongo.errors import BulkWriteError, PyMongoError

from crawler.stores.base import PAGE, Store, guarded
from crawler.stores.mongodb.collections import MIGRATIONS, Document
from crawler.stores.mongodb.connection import connect, with_journal_wait
from crawler.stores.urls import describe


class MongoDatabase(Store):
    """The base of the parts of ``MongoStore``."""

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
        self._db = await with_journal_wait(self._db)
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
        self, collection: str, key: list[Any], query: Document, **options: Any
    ) -> AsyncGenerator[list[Document], None]:
        """A cursor is no snapshot: in any index but the key's, a change could move past it."""
        try:
            found = self._db[collection].find(query, batch_size=PAGE, hint=key, **options)
            async with found as cursor:
                # The server reads the next page while the caller works on this one.
                ahead = asyncio.create_task(cursor.to_list(PAGE))
                try:
                    while documents := await ahead:
                        ahead = asyncio.create_task(cursor.to_list(PAGE))
                        yield documents
                finally:
                    ahead.cancel()
                    await asyncio.gather(ahead, return_exceptions=True)
        except self.driver_errors as error:
            raise self.unavailable(error) from None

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


def between(first: str, last: str) -> Document:
    return {"$gte": first, "$lte": last}
