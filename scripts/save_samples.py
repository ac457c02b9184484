"""Saves a small sample of each stored format, which the tests of every later version must open.

Run it for each release that changes a format. It only adds the files that the release's sample
lacks. Never edit or remove one:

    .venv/bin/python -m scripts.save_samples 0.2
"""

import asyncio
import gzip
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from bson import json_util
from scrapy import Request, Spider

from crawler.brokers import envelopes
from crawler.brokers.address import Purpose, parse
from crawler.brokers.base import DEAD, Message
from crawler.brokers.factory import connected_broker
from crawler.frontier.jobs import NewJob
from crawler.scheduling.codec import Codec
from crawler.stores.merge import MergeRule
from tests.brokers.test_kafka_faults import receive
from tests.release import sample
from tests.support import crawls
from tests.support.databases import MongoServer, PostgresServer, article, loose, opened
from tests.support.fleet import Fleet
from tests.support.kafka import FaultyKafka
from tests.support.servers import RedisServer, program

READ = {
    "string": lambda redis, key: redis.get(key),
    "list": lambda redis, key: redis.lrange(key, 0, -1),
    "set": lambda redis, key: sorted(redis.smembers(key)),
    "hash": lambda redis, key: list(redis.hgetall(key).items()),
    "zset": lambda redis, key: redis.zrange(key, 0, -1, withscores=True),
    "stream": lambda redis, key: [(at, list(fields.items())) for at, fields in redis.xrange(key)],
}


def dump(redis) -> list:
    """Plain values, since Redis and Valkey cannot read each other's snapshots."""
    kinds = {key: redis.type(key).decode() for key in sorted(redis.keys())}
    return [[key, kind, READ[kind](redis, key)] for key, kind in kinds.items() if kind in READ]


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
        sample.save(target / "redis.json.gz", dump(redis))
    files = sorted((fleet.directory / "data/evidence").rglob("*.warc.gz"))
    (target / "evidence.warc.gz").write_bytes(b"".join(file.read_bytes() for file in files))


def save_run(target: Path, scratch: Path) -> None:
    """A second run, killed with its visits in Redis and its feed's items in the store."""
    with (
        RedisServer(scratch / "redis") as server,
        server.client() as redis,
        Fleet(scratch / "fleet", REDIS_URL=server.url) as fleet,
    ):
        fleet.write_spider(sample.NIGHTLY, **sample.NIGHTLY_SETTINGS)
        fleet.crawl(NIGHT="first")
        redis.set("fleet:{0}:crawl:nightly:visits_turn", 1)
        worker = fleet.start_worker(NIGHT="saved")
        wanted = {"leased": 1, "skipped": 1, "done": 2}
        crawls.wait_for_status(fleet, lambda status: wanted.items() <= status.items())
        worker.kill()
        sample.save(target / "visits.json.gz", dump(redis))
    with closing(sqlite3.connect(fleet.directory / "data/records.db")) as db:
        db.execute("VACUUM INTO ?", [str(scratch / "feed.db")])
    (target / "feed.db.gz").write_bytes(gzip.compress((scratch / "feed.db").read_bytes()))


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


def save_messages(target: Path, scratch: Path) -> None:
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


async def read_and_purge(url: str) -> None:
    async def purged(page: list[Message]) -> list[Message]:
        return [letter for letter in page if letter.body == b"purged"]

    address = parse(url, Purpose.SEEDS, "FLEET_SEEDS")
    async with connected_broker(address) as broker:
        await broker.publish([Message(b"read", partition=1)])
        await receive(broker)
        await broker.settle()
    async with connected_broker(address) as broker:
        await broker.publish([Message(b"unread", partition=1)])
        await broker.publish([Message(body, "key", DEAD) for body in (b"purged", b"kept")])
        await broker.scan_dead(purged)


def save_offsets(target: Path, scratch: Path) -> None:
    """Kafka's ``TOPIC.offsets``, with the logs that its bookmarks are in."""
    with FaultyKafka(scratch) as kafka:
        asyncio.run(read_and_purge(kafka.url("seeds")))
        messages = [
            (topic, one.value(), one.key(), one.partition(), one.timestamp()[1])
            for topic in ("seeds", "seeds.dead", "seeds.offsets")
            for one in kafka.peek(topic)
        ]
    sample.save(target / "offsets.json.gz", messages)


#: By one of the files that each makes.
SAVERS = {
    "redis.json.gz": save_crawls,
    "visits.json.gz": save_run,
    "sqlite.db.gz": save_stores,
    "messages.json.gz": save_messages,
    "offsets.json.gz": save_offsets,
}


def main(version: str) -> None:
    target = sample.SAMPLES / version
    lacking = [save for file, save in SAVERS.items() if not (target / file).exists()]
    if not lacking or version == "0.1":
        sys.exit(f"There is a sample {version}, which must stay as it is. Name the new release.")
    for save in lacking:
        with tempfile.TemporaryDirectory(prefix="fleet-sample-") as folder:
            draft = Path(folder, "draft")
            draft.mkdir()
            save(draft, Path(folder))
            shutil.copytree(draft, target, dirs_exist_ok=True)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
