"""Saves a small sample of each stored format, which the tests of every later version must open.

Run it once for each release that changes a format, and never edit or remove an earlier sample:

    .venv/bin/python -m scripts.save_samples 0.2
"""

import asyncio
import gzip
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bson import json_util
from scrapy import Request, Spider

from crawler.brokers import envelopes
from crawler.frontier.jobs import NewJob
from crawler.scheduling.codec import Codec
from crawler.stores.merge import MergeRule
from tests.release import sample
from tests.support import crawls
from tests.support.databases import MongoServer, PostgresServer, article, loose, opened
from tests.support.fleet import Fleet
from tests.support.servers import RedisServer, program

READ = {
    "string": lambda redis, key: redis.get(key),
    "list": lambda redis, key: redis.lrange(key, 0, -1),
    "set": lambda redis, key: sorted(redis.smembers(key)),
    "hash": lambda redis, key: list(redis.hgetall(key).items()),
    "zset": lambda redis, key: redis.zrange(key, 0, -1, withscores=True),
}


def interrupt_a_crawl(fleet: Fleet, seen: str) -> None:
    fleet.settings["FLEET_CRAWL"] = seen
    worker = fleet.start_worker(
        *("-a", "shop=corner"),
        SAVING=True,
        FLEET_SEEN=seen,
        FLEET_BLOOM_CAPACITY=1000,
        FLEET_POOLS="default",
        FLEET_BACKOFF=600,
        FLEET_STORE="sqlite:///",
    )
    wanted = {"queued": 2, "delayed": 1, "leased": 1, "dead": 1, "skipped": 1, "done": 3}
    crawls.wait_for_status(fleet, lambda status: wanted.items() <= status.items())
    worker.kill()


def save_crawls(target: Path, scratch: Path) -> None:
    with (
        RedisServer(scratch / "redis") as server,
        server.client() as redis,
        Fleet(scratch / "fleet", REDIS_URL=server.url, **sample.SETTINGS) as fleet,
    ):
        fleet.write_spider(sample.SPIDER)
        for seen in sample.SEEN_SETS:
            interrupt_a_crawl(fleet, seen)
            redis.lpush(f"{seen}:start_urls", '{"url": "http://shop.invalid/seed", "job_id": 7}')
        # Plain values, since Redis and Valkey cannot read each other's snapshots.
        kinds = {key: redis.type(key).decode() for key in sorted(redis.keys())}
        keys = [[key, kind, READ[kind](redis, key)] for key, kind in kinds.items() if kind in READ]
    sample.save(target / "redis.json.gz", keys)
    files = sorted((fleet.directory / "data/evidence").rglob("*.warc.gz"))
    (target / "evidence.warc.gz").write_bytes(b"".join(file.read_bytes() for file in files))


async def fill(url: str) -> dict:
    async with opened(url) as store:
        first = [article(1, section="world", published_at="2025-03-01T08:00:00Z"), article(2)]
        for records in (first, [article(2, at=60, title="Café reopens"), loose({"price": 4})]):
            await store.write("sample", records, MergeRule())
        await store.quarantine("sample", [article(3, title="")])
        await store.put_notes("sample", "day", sample.NOTES)
        return await sample.contents(store)


def save_stores(target: Path, scratch: Path) -> None:
    contents = asyncio.run(fill(f"sqlite:///{scratch}/records.db"))
    sample.save(target / "contents.json.gz", contents)
    (target / "sqlite.db.gz").write_bytes(gzip.compress((scratch / "records.db").read_bytes()))

    with MongoServer(scratch / "mongodb") as server, server.client() as client:
        url = server.new_database()
        assert asyncio.run(fill(url)) == contents
        db = client[url.rpartition("/")[2]]
        collections = {
            name: {"indexes": list(db[name].list_indexes()), "documents": list(db[name].find())}
            for name in sorted(db.list_collection_names())
        }
    text = json_util.dumps(collections, json_options=json_util.CANONICAL_JSON_OPTIONS)
    (target / "mongodb.json.gz").write_bytes(gzip.compress(text.encode()))

    with PostgresServer() as server:
        assert asyncio.run(fill(server.url())) == contents
        command = [program("pg_dump"), "--inserts", "--no-owner", server.url()]
        dump = subprocess.check_output(command)
    # Only statements, and none of the settings that depend on the server's version.
    statements = re.sub(rb"(?m)^(\\|--|SET |SELECT pg_catalog).*\n", b"", dump)
    (target / "postgresql.sql.gz").write_bytes(gzip.compress(statements))


def save_messages(target: Path) -> None:
    url = "http://shop.invalid/queued"
    payload = Codec(Spider("sample")).encode(Request(url, cb_kwargs=sample.VALUES))
    job = NewJob(b"12345678", "shop.invalid", payload, "later", 5)
    messages = {
        "record": envelopes.record_message("sample", article(2)).body,
        "quarantined": envelopes.quarantine_message("sample", article(3, title="")).body,
        "spilled": envelopes.spill_message(job, 0).body,
        "task": envelopes.job_as_seed("sample", payload, url=url, priority=5),
    }
    sample.save(target / "messages.json.gz", messages)


def main(version: str) -> None:
    if (sample.SAMPLES / version).exists():
        sys.exit(f"There is a sample {version}, which must stay as it is. Name the new release.")
    with tempfile.TemporaryDirectory(prefix="fleet-sample-") as folder:
        scratch, draft = Path(folder), Path(folder, "draft")
        draft.mkdir()
        save_crawls(draft, scratch)
        save_stores(draft, scratch)
        save_messages(draft)
        shutil.copytree(draft, sample.SAMPLES / version)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
