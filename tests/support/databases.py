"""Real MongoDB and PostgreSQL servers, and records to put in them."""

import asyncio
import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pymongo
from scrapy.settings import Settings

from crawler.stores.items import Capture, to_record
from crawler.stores.record import RecordFilter, timestamp
from crawler.stores.schema import load_schemas
from crawler.stores.urls import build_stores
from tests.support.servers import Server, program

_NOBODY = 65534
_numbers = itertools.count()
SCHEMAS = load_schemas(Settings())


class MongoServer(Server):
    stop_signal = signal.SIGKILL

    def command(self) -> list:
        return [
            program("mongod"),
            *("--bind_ip", self.host, "--port", self.port, "--dbpath", self.directory),
            *("--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"),
            *("--setParameter", "diagnosticDataCollectionEnabled=false"),
        ]

    def client(self) -> pymongo.MongoClient:
        return pymongo.MongoClient(self.host, self.port, serverSelectionTimeoutMS=60_000)

    def new_database(self) -> str:
        """The URL of an empty database."""
        return f"mongodb://{self.host}:{self.port}/test{next(_numbers)}"


class PostgresServer(Server):
    """Lives in a folder of its own: it refuses to run as root, and only root can enter pytest's."""

    stop_signal = signal.SIGQUIT
    password = "s3cret-word"

    def __init__(self, *, fsync: bool = False):
        super().__init__(Path(tempfile.mkdtemp(prefix="fleet-postgres-")))
        self._fsync = "on" if fsync else "off"
        self._programs = Path(program("initdb")).resolve().parent
        self._as_user = []
        if os.geteuid() == 0:
            os.chown(self.directory, _NOBODY, _NOBODY)
            self._as_user = [
                "setpriv",
                f"--reuid={_NOBODY}",
                f"--regid={_NOBODY}",
                "--clear-groups",
            ]
            if not all(folder.stat().st_mode & 0o001 for folder in self._programs.parents):
                copy = shutil.copytree(self._programs.parent, self.directory / "own", symlinks=True)
                self._programs = copy / "bin"
        (self.directory / "password").write_text(self.password)
        options = "-D data -U fleet -A password --pwfile password -E UTF8 --no-locale --no-sync"
        command = [*self._as_user, self._programs / "initdb", *options.split()]
        done = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def command(self) -> list:
        return [
            *self._as_user,
            self._programs / "postgres",
            *("-D", "data", "-h", self.host, "-p", self.port, "-k", ""),
            *("-c", f"fsync={self._fsync}", "-c", "timezone=<+11>-11"),
        ]

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://fleet:{self.password}@{self.host}:{self.port}/{database}"

    def ready(self) -> bool:
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False

    def new_database(self) -> str:
        """The URL of an empty schema, which is much quicker to make than a database."""
        name = f"test{next(_numbers)}"
        with psycopg.connect(self.url()) as db:
            db.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def __exit__(self, *error) -> None:
        self.stop()
        shutil.rmtree(self.directory)


@contextlib.asynccontextmanager
async def opened(url: str):
    [store] = build_stores(Settings({"FLEET_STORE": url}))
    try:
        await store.open()
        yield store
    finally:
        await store.close()


def moment(seconds: float) -> str:
    return timestamp(datetime(2025, 3, 1, tzinfo=UTC) + timedelta(seconds=seconds))


def article(id, at=0, *, source_url=None, job_id=None, **fields):
    """The record of an article that was captured ``at`` seconds into March 2025."""
    url = f"https://news.test/{id}"
    item = {"id": str(id), "url": url, "title": "Tide tables change", "body": "The sea is late."}
    capture = Capture(moment(at), source_url or url, job_id=job_id, schema_version="article-v1")
    return to_record(item | fields, capture, SCHEMAS)


def loose(item, at=0, source_url="https://shop.test/"):
    """The record of an item that has no schema."""
    return to_record(item, Capture(moment(at), source_url), SCHEMAS)


async def everything(stream) -> list:
    return [each async for page in stream for each in page]


def stored(url: str, spider: str) -> list[dict]:
    """A spider's records as ``export`` gives them, without the cost of another process."""
    return _read(url, lambda store: store.records(spider, RecordFilter()))


def refused(url: str, spider: str) -> list[dict]:
    return _read(url, lambda store: store.quarantined(spider))


def _read(url: str, stream) -> list[dict]:
    async def read():
        async with opened(url) as store:
            return [each.as_dict() for each in await everything(stream(store))]

    return asyncio.run(read())


def default_store(fleet) -> str:
    return f"sqlite:///{fleet.directory}/data/records.db"
