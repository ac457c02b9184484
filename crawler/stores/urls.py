"""From ``FLEET_STORE`` to stores."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import quote

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from crawler.config.table import FleetSettings
from crawler.errors import ConfigError
from crawler.stores.base import Sink, Store

#: A scheme's class, and the extra that installs its driver. Drivers load only when they are used.
SCHEMES: dict[str, tuple[str, str | None]] = {
    "sqlite": ("crawler.stores.sqlite.store.SQLiteStore", None),
    "mongodb": ("crawler.stores.mongodb.store.MongoStore", None),
    "mongodb+srv": ("crawler.stores.mongodb.store.MongoStore", None),
    "postgresql": ("crawler.stores.postgresql.store.PostgresStore", "postgresql"),
    "postgres": ("crawler.stores.postgresql.store.PostgresStore", "postgresql"),
    "amqp": ("crawler.brokers.sink.BrokerSink", None),
    "amqps": ("crawler.brokers.sink.BrokerSink", None),
    "kafka": ("crawler.brokers.sink.BrokerSink", None),
}
_DEFAULT = "sqlite:///"


def store_urls(settings: BaseSettings) -> list[str]:
    urls = FleetSettings(settings).FLEET_STORE or [_DEFAULT]
    default = _DEFAULT + quote(str(FleetSettings(settings).FLEET_DIR / "records.db"))
    return list(dict.fromkeys(default if url in {_DEFAULT, "sqlite://"} else url for url in urls))


def describe(url: str) -> str:
    """``url`` without its user, its password and its options, which may hold more secrets."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        scheme, rest = "", url
    # Whatever precedes an @ may be a password with a character that should have been escaped.
    rest = re.sub(r"[?&]\w*(password|secret|token|key)\w*=.*", "", rest, flags=re.I)
    return scheme + separator + re.split(r"[?\s]", rest.rpartition("@")[2])[0]


def build_stores(settings: BaseSettings) -> list[Sink]:
    """Every store that ``FLEET_STORE`` names, not yet open."""
    stores = [_build(url) for url in store_urls(settings)]
    for store in stores:
        store.crawl = FleetSettings(settings).FLEET_CRAWL
    return stores


def _build(url: str) -> Sink:
    scheme, separator, rest = url.partition("://")
    if not separator or scheme.lower() not in SCHEMES:
        raise ConfigError(
            f"FLEET_STORE has {describe(url)!r}. Give URLs that start with one of: "
            + ", ".join(f"{known}://" for known in SCHEMES)
        )
    path, extra = SCHEMES[scheme.lower()]
    try:
        store_class = load_object(path)
    except ImportError as error:
        if extra is None:
            raise
        raise ConfigError(
            f"FLEET_STORE has a {scheme}:// URL, whose driver is missing ({error}). "
            f"Run: pip install 'scrapy-fleet[{extra}]'"
        ) from None
    store: Sink = store_class(f"{scheme.lower()}://{rest}")
    return store


def readable(stores: list[Sink]) -> Store:
    """The first of ``stores`` that is a database."""
    for store in stores:
        if isinstance(store, Store):
            return store
    raise ConfigError(
        "FLEET_STORE names no store that can be read. Put a database first, such as sqlite:///."
    )


def describe_stores(settings: BaseSettings) -> str:
    """Where records go, fit to print. Connects to nothing."""
    return ", ".join(store.description for store in build_stores(settings))


@asynccontextmanager
async def open_store(settings: BaseSettings) -> AsyncIterator[Store]:
    """The store that is read, for a command. It raises ``StoreUnavailable`` and does not wait."""
    store = readable(build_stores(settings))
    store.create = False
    try:
        await store.open()
        yield store
    finally:
        await store.close()
