"""From a URL to a MongoDB database whose answers are durable."""

from typing import Any
from urllib.parse import parse_qsl

from pymongo import AsyncMongoClient, ReadPreference, WriteConcern
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.errors import PyMongoError

from crawler.errors import ConfigError
from crawler.stores.urls import describe

#: The URL's own options win over these.
_OPTIONS: dict[str, Any] = {
    "appname": "scrapy-fleet",
    "connectTimeoutMS": 5000,
    "serverSelectionTimeoutMS": 5000,
    "socketTimeoutMS": 60000,
    # A job is acknowledged for a write, or for finding its record there. Neither may roll back.
    "journal": True,
    "w": "majority",
    "readConcernLevel": "majority",
}


def connect(url: str) -> AsyncDatabase[Any]:
    """The caller closes its ``client``, which does no I/O until it is used."""
    given = {name.lower(): value for name, value in parse_qsl(url.partition("?")[2])}
    defaults = dict(_OPTIONS)
    if given.get("w") == "1":
        # A read of the majority would miss such a write, whose record could then never be merged.
        defaults["readConcernLevel"] = "local"
    options = {name: value for name, value in defaults.items() if name.lower() not in given}
    try:
        client: AsyncMongoClient[Any] = AsyncMongoClient(url, **options)
        if not client.write_concern.acknowledged:
            raise ValueError("w=0 does not wait for writes")
        return client.get_default_database("fleet", read_preference=ReadPreference.PRIMARY)
    except (PyMongoError, ValueError):
        # The driver's message may quote a part of the password.
        raise ConfigError(
            f"FLEET_STORE's URL for {describe(url)} is not valid. Write mongodb://"
            "USER:PASSWORD@HOST:PORT/DATABASE, percent-encode the password, and use no w=0."
        ) from None


async def with_journal_wait(database: AsyncDatabase[Any]) -> AsyncDatabase[Any]:
    """``database``, with ``w=1`` on a standalone server.

    MongoDB leaves a majority write's wait for the journal to replication. A server that has none
    answers at once, and a crash then loses what it has confirmed.
    """
    hello = await database.command("hello")
    if "setName" in hello or hello.get("msg") == "isdbgrid":
        return database
    concern = database.write_concern.document
    if concern.get("w") != "majority":
        return database
    concern["w"] = 1
    return database.with_options(write_concern=WriteConcern(**concern))
