"""The samples of formats that 0.1 did not have: feed items, visits and Kafka's bookmarks."""

import gzip
import pickle
import re
from decimal import Decimal

import pytest
from confluent_kafka import Producer

from crawler.brokers.address import Purpose, parse
from crawler.brokers.factory import connected_broker
from tests.brokers.test_kafka_faults import receive
from tests.release import sample
from tests.support.kafka import FaultyKafka
from tests.support.servers import RedisServer


@pytest.fixture(
    params=sorted(folder for folder in sample.SAMPLES.iterdir() if folder.name != "0.1"),
    ids=lambda folder: folder.name,
)
def saved(request):
    return request.param


@pytest.fixture
def redis_server(tmp_path, saved):
    with RedisServer(tmp_path / "redis") as server, server.client() as redis:
        sample.restore(redis, saved / "visits.json.gz")
        assert redis.xlen("fleet:{0}:crawl:nightly:visits")
        yield server


def test_a_saved_run_ends_with_its_whole_feed_and_finds_what_is_gone(saved, fleet):
    """Only the visits in Redis show that two records are gone, and only the store has one item."""
    fleet.write_spider(sample.NIGHTLY, **sample.NIGHTLY_SETTINGS)
    (fleet.directory / "data").mkdir()
    store = gzip.decompress((saved / "feed.db.gz").read_bytes())
    (fleet.directory / "data/records.db").write_bytes(store)

    worker = fleet.crawl(NIGHT="resumed")
    assert worker.stat("downloader/request_count") == 1
    # An item whose class is not found again would degrade the run.
    worker.wait_for_log(re.compile(r"The verdict on run \d+: ok"))
    with (fleet.directory / "offers.pickle").open("rb") as feed:
        offers = [pickle.load(feed) for _ in range(2)]
        assert not feed.read()
    alike = {"price": Decimal("4.20"), "sizes": (1, 2.5)}
    assert offers == [{"path": path, **alike} for path in ("/caf%C3%A9", "/slow")]
    changes = {row["record"]["path"]: row["change"] for row in fleet.json_lines("diff", "nightly")}
    assert changes == {"/missing": "gone", "/dropped": "gone"}


async def test_saved_bookmarks_keep_seeds_read_and_letters_purged(saved, tmp_path):
    with FaultyKafka(tmp_path) as kafka:
        producer = Producer({"bootstrap.servers": kafka.brokers})
        for topic, value, key, partition, time in sample.load(saved / "offsets.json.gz"):
            producer.produce(topic, value, key, partition=partition, timestamp=time)
        assert producer.flush(60) == 0
        async with connected_broker(
            parse(kafka.url("seeds"), Purpose.SEEDS, "FLEET_SEEDS")
        ) as broker:
            assert (len(kafka.bodies("seeds.dead")), await broker.count_dead()) == (3, 1)
            [first] = await receive(broker, most=1)
            assert first.body == b"unread"
