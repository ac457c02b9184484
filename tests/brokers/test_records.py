import asyncio
import json
import signal

import pytest

from crawler.brokers.envelopes import record_message
from crawler.stores.merge import MergeRule
from crawler.stores.record import Rejected, WriteResult
from tests.brokers.helpers import dead_letters, replay
from tests.projects import project_file
from tests.support.databases import article, loose, opened
from tests.support.rabbitmq import LARGEST_MESSAGE
from tests.support.relay import Relay
from tests.support.wait import wait_for

pytestmark = pytest.mark.xdist_group("brokers")


def test_records_reach_a_database_through_the_broker(fleet, site, broker, name):
    url = broker.url()
    fleet.crawl(FLEET_CRAWL=name, FLEET_STORE=url)
    envelopes = [json.loads(body) for body in broker.bodies(f"{name}.records")]
    assert {one["item"]["url"] for one in envelopes} == site.urls
    assert {(one["fleet_record"], one["spider"]) for one in envelopes} == {(1, "walk")}

    unknown = envelopes[0] | {"schema_version": "shelf-v1"}
    newer = envelopes[1] | {"fleet_record": 2}
    broker.put(
        f"{name}.records", *map(json.dumps, (envelopes[0], unknown, newer)), b"\xff" * 1_100_000
    )
    etl = ("etl", name, "--from", url, "--until-empty")
    [counts] = fleet.json_lines(*etl)
    assert (counts["new"], counts["unchanged"], counts["dead"]) == (20, 1, 3)
    exported = fleet.run("export", "walk").stdout.splitlines()
    assert sorted(json.loads(line)["url"] for line in exported) == sorted(site.urls)

    wait_for(lambda: len(dead_letters(url, name)) == 3)
    [letter] = wait_for(lambda: dead_letters(url, name, failures=("invalid_item",)))
    assert letter["url"] == unknown["source_url"]
    assert "add it to FLEET_SCHEMAS" in letter["detail"]
    assert wait_for(lambda: replay(url, name, failures=("invalid_item",))) == 1
    schema = fleet.write("shelf.json", '{"type": "object", "x-key": "url"}')
    [counts] = fleet.json_lines(*etl, FLEET_SCHEMAS={"shelf-v1": str(schema)})
    assert (counts["new"], counts["dead"]) == (1, 0)


async def test_a_record_that_the_broker_cannot_hold_is_rejected_alone(broker, name):
    records = [article(1), loose({"text": "x" * LARGEST_MESSAGE}), article(1, at=5)]
    # The mock cluster has no limit of its own.
    limit = {"message.max.bytes": LARGEST_MESSAGE} if broker.url().startswith("kafka") else {}
    async with opened(broker.url(name, **limit)) as sink:
        first, huge, second = await sink.write("news", records, MergeRule())
    assert (first, type(huge), second) == (WriteResult.NEW, Rejected, WriteResult.NEW)
    keys = {json.loads(body)["key"] for body in await asyncio.to_thread(broker.bodies, name)}
    assert keys == {"1"}


async def test_kafka_keeps_a_records_versions_in_one_partition(kafka, name):
    async with opened(kafka.url(name)) as sink:
        await sink.write("news", [article(7, at) for at in range(20)], MergeRule())
    assert len({(one.key(), one.partition()) for one in kafka.peek(name)}) == 1


def test_an_invalid_item_goes_to_the_dead_letter_queue(fleet, site, rabbit, name):
    fleet.write_spider(project_file("brokers/sloppy"))
    fleet.crawl(FLEET_CRAWL=name, FLEET_STORE=rabbit.url())
    [letter] = dead_letters(rabbit.url(), name)
    assert (letter["url"], letter["failure"]) == (site.start_url, "invalid_item")
    assert rabbit.depth(f"{name}.records") == 0


def test_an_unroutable_record_holds_the_crawl_until_it_has_a_queue(fleet, site, rabbit, name):
    with rabbit.channel() as channel:
        channel.exchange_declare(name, "topic", durable=True)
    worker = fleet.start_worker(FLEET_STORE=rabbit.url(name, exchange=name, declare="false"))
    worker.wait_for_log("a message is unroutable")
    assert fleet.status()["done"] == 0
    with rabbit.channel() as channel:
        channel.queue_declare(f"{name}-theirs", durable=True)
        channel.queue_bind(f"{name}-theirs", name, "walk.#")
    assert worker.wait() == 0
    assert {
        json.loads(body)["item"]["url"] for body in rabbit.bodies(f"{name}-theirs")
    } == site.urls


def test_a_memory_alarm_holds_the_crawl_and_loses_nothing(fleet, site, rabbit, name):
    rabbit.control("set_vm_memory_high_watermark", "0")
    try:
        worker = fleet.start_worker(FLEET_STORE=rabbit.url(name))
        worker.wait_for_log("has a resource alarm (low on memory)")
        assert fleet.status()["done"] == 0
    finally:
        rabbit.control("set_vm_memory_high_watermark", "0.6")
    assert worker.wait() == 0
    urls = [json.loads(body)["item"]["url"] for body in rabbit.bodies(name)]
    assert sorted(urls) == sorted(site.urls)


def test_etl_acknowledges_nothing_that_its_store_has_not_committed(fleet, rabbit, name, postgres):
    database = postgres.new_database()
    with Relay(postgres.port) as relay:
        etl = fleet.start("etl", "--from", rabbit.url(name), FLEET_STORE=relay.through(database))
        etl.wait_for_log("Moving records")
        relay.refusing = True
        relay.cut()
        rabbit.put(name, *(record_message("news", article(n)).body for n in range(30)))
        etl.wait_for_log("Cannot use the store")
        etl.terminate()
        assert etl.wait() == 0
    wait_for(lambda: rabbit.depth(name) == 30)

    etl = fleet.start("etl", "--from", rabbit.url(name), FLEET_STORE=database)

    async def stored():
        async with opened(database) as store:
            return await store.known("news", map(str, range(30)))

    wait_for(lambda: len(asyncio.run(stored())) == 30)
    etl.process.send_signal(signal.SIGTERM)
    assert etl.wait() == 0
    assert "Took 30 records (30 new" in etl.log


@pytest.mark.parametrize(
    ("args", "settings", "advice"),
    [
        (["walk"], {}, "--from URL"),
        (["--from", "amqp://127.0.0.1:1"], {}, "Name a spider"),
        (
            ["walk", "--from", "amqp://127.0.0.1:1"],
            {"FLEET_STORE": "amqp://127.0.0.1:1"},
            "databases",
        ),
    ],
)
def test_etl_refuses_wrong_arguments(fleet, args, settings, advice):
    result = fleet.run("etl", *args, **settings)
    assert result.returncode == 2
    assert advice in result.stderr
