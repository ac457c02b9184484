"""What any release stored, this one opens whole. scripts/save_samples.py makes the samples."""

import gzip

import psycopg
import pytest
from bson import json_util
from scrapy import Spider
from scrapy.utils.test import get_crawler

from crawler.brokers import envelopes
from crawler.evidence.responses import to_response
from crawler.evidence.warc import read_warc
from crawler.frontier import keys
from crawler.scheduling.codec import Codec
from crawler.stores import WriteResult, runs
from crawler.stores.changes import changes
from crawler.stores.gone import note_answers
from crawler.stores.history import Sighting
from crawler.stores.merge import MergeRule
from crawler.stores.visits import Page
from tests.release import sample
from tests.support import crawls
from tests.support.databases import (
    SCHEMAS,
    MongoServer,
    PostgresServer,
    article,
    everything,
    loose,
    moment,
    opened,
)
from tests.support.servers import RedisServer

SITE = "http://shop.invalid"


@pytest.fixture(params=sorted(sample.SAMPLES.iterdir()), ids=lambda folder: folder.name)
def saved(request):
    return request.param


@pytest.fixture
def redis_server(tmp_path, saved):
    with RedisServer(tmp_path / "redis") as server, server.client() as redis:
        sample.restore(redis, saved / "redis.json.gz")
        yield server


@pytest.mark.parametrize("seen", sample.SEEN_SETS)
def test_a_saved_crawl_goes_on_where_it_stopped(saved, fleet, seen):
    fleet.write_spider(sample.SPIDER, FLEET_CRAWL=seen, **sample.SETTINGS)
    counts = {"queued": 2, "delayed": 1, "leased": 1, "dead": 1, "skipped": 1, "done": 3}
    assert (counts | {"seeds": 1, "run": "running"}).items() <= crawls.status(fleet).items()
    assert crawls.why(fleet, f"{SITE}/skipped")["reason"] == "not_found"
    [letter] = crawls.letters(fleet)
    assert (letter["url"], letter["failure"], letter["status"]) == (
        f"{SITE}/dead",
        "forbidden",
        403,
    )
    assert fleet.run("dead", "replay", "sample", "--class", "forbidden").returncode == 0

    fleet.crawl(FLEET_SEEN=seen)
    items = {item["url"].removeprefix(f"{SITE}/"): item for item in fleet.items()}
    fetched = ["account", "dead", "delayed", "leased", "new", "queued", "revisited", "seed"]
    assert sorted(items) == fetched
    assert {item["shop"] for item in items.values()} == {"corner"}
    assert items["queued"]["sent"] == repr(("POST", b"a=1", sample.VALUES))
    assert items["account"]["cookie"] == "from=/login"
    assert items["revisited"]["etag"] == '"1"'
    assert crawls.letters(fleet) == []
    [run] = fleet.json_lines("runs", "sample")
    assert (run["verdict"], run["arguments"]) == ("ok", {"shop": "corner"})
    assert (run["jobs"]["done"], run["jobs"]["dead"]) == (crawls.status(fleet)["done"], 0)


def test_a_worker_raises_the_format_of_redis_and_a_command_does_not(saved, fleet, redis_server):
    fleet.write_spider(sample.SPIDER, FLEET_CRAWL="exact", **sample.SETTINGS)
    with redis_server.client() as redis:
        before = redis.hget(keys.META, "format")
        fleet.status()
        assert redis.hget(keys.META, "format") == before
        fleet.crawl(FLEET_ROLE="plan")
        assert int(redis.hget(keys.META, "format")) == keys.FORMAT


def test_a_run_that_a_release_finished_stays_in_the_history(saved, fleet, redis_server):
    fleet.write_spider(sample.SPIDER, FLEET_CRAWL="exact", **sample.SETTINGS)
    with redis_server.client() as redis:
        [key] = redis.keys("*:exact:run")
        # All that 0.1 writes to finish a run.
        ended = int(redis.hget(key, "id")) + 5000
        redis.hset(key, mapping={"state": "finished", "ended": ended, "closed_by": "a worker"})
    [old] = fleet.json_lines("runs", "sample")
    assert (old["verdict"], old["seconds"], old["jobs"]["done"]) == ("degraded", 5, 3)
    fleet.crawl(FLEET_ROLE="plan")
    new, kept = fleet.json_lines("runs", "sample")
    assert (new["verdict"], kept) == ("running", old)


def unpacked(file):
    return gzip.decompress(file.read_bytes())


@pytest.fixture
def sqlite(saved, tmp_path):
    (tmp_path / "records.db").write_bytes(unpacked(saved / "sqlite.db.gz"))
    return f"sqlite:///{tmp_path}/records.db"


@pytest.fixture
def mongodb(saved, tmp_path):
    with MongoServer(tmp_path) as server, server.client() as client:
        url = server.new_database()
        db = client[url.rpartition("/")[2]]
        for name, held in json_util.loads(unpacked(saved / "mongodb.json.gz")).items():
            if held["documents"]:
                db[name].insert_many(held["documents"])
            db.command("createIndexes", name, indexes=held["indexes"])
        yield url


@pytest.fixture
def postgresql(saved):
    with PostgresServer() as server:
        with psycopg.connect(server.url()) as db:
            db.execute(unpacked(saved / "postgresql.sql.gz"))
        yield server.url()


@pytest.fixture(params=["sqlite", "mongodb", "postgresql"])
def store_url(request, saved):
    return request.getfixturevalue(request.param)


async def test_a_saved_store_is_read_whole_and_knows_its_records_again(saved, store_url):
    async with opened(store_url) as store:
        found = await sample.contents(store)
        for part, rows in sample.load(saved / "contents.json.gz").items():
            assert rows
            for row, read in zip(rows, found[part], strict=True):
                # A later release may add fields.
                assert {name: read[name] for name in row} == row
        again = [article(2, at=90, title="Café reopens"), loose({"price": 4}, at=90)]
        assert await store.write("sample", again, MergeRule()) == [WriteResult.UNCHANGED] * 2
        assert await store.write("sample", [article(2, at=99)], MergeRule()) == [
            WriteResult.CHANGED
        ]


async def test_the_first_run_is_compared_with_what_a_saved_store_holds(saved, store_url):
    async with opened(store_url) as store:
        run = await runs.begin_run(store, "sample", 2 * 10**12)
        captures = [article(2, at=99), article(4, at=99), loose({"price": 4}, at=99)]
        for capture in captures:
            capture.sighting = Sighting(run)
        await store.write("sample", captures, MergeRule())
        missing = Page("one", answered_at=moment(99), visited=run.id, not_found=run.id)
        await store.put_pages("sample", run.series, [missing])
        await note_answers(store, "sample", run, {"one": "https://news.test/1"})

        counts = await runs.end_run(store, "sample", run, complete=True)
        assert counts == {"new": 1, "changed": 1, "unchanged": 1, "gone": 1}
        found = {one.record.key: one for one in await everything(changes(store, "sample", run))}
        assert found["2"].fields == {"title": {"from": "Café reopens", "to": "Tide tables change"}}
        assert (found["1"].change, found["1"].record.gone_at) == ("gone", moment(99))


def test_saved_evidence_gives_its_responses_back(saved):
    spider = Spider.from_crawler(get_crawler(), "sample")
    found = set()
    for exchange in read_warc((saved / "evidence.warc.gz").read_bytes(), "the sample"):
        response = to_response(exchange, spider, exchange.url)
        found.add((response.url, response.status, response.meta["note"]))
        assert response.css("p::text").get() == "A page of the café."
    assert found >= {(f"{SITE}/dead", 403, "/dead"), (f"{SITE}/delayed", 500, "/delayed")}


def test_saved_broker_messages_are_read(saved):
    texts = sample.load(saved / "messages.json.gz")
    bodies = {kind: text.encode("latin-1") for kind, text in texts.items()}
    assert envelopes.read_record(bodies["record"], SCHEMAS) == ("sample", article(2))
    assert envelopes.read_record(bodies["quarantined"], SCHEMAS) == ("sample", article(3, title=""))
    spilled = envelopes.read_spilled(bodies["spilled"])
    assert (spilled.host, spilled.pool) == ("shop.invalid", "later")
    for job in (spilled, envelopes.job_in_seed(bodies["task"], "sample")):
        assert job.priority == 5
        request, _ = Codec(Spider("sample")).decode(job.payload)
        assert (request.url, request.cb_kwargs) == (f"{SITE}/queued", sample.VALUES)
