"""What a Kafka client meets on a bad day, played by the mock cluster."""

import asyncio

import psutil
import pytest
from confluent_kafka import KafkaError

from crawler.brokers.address import Purpose, parse
from crawler.brokers.base import DEAD, MAIN, BrokerDown, Message
from crawler.brokers.factory import connected_broker
from crawler.stores.merge import MergeRule
from crawler.stores.record import Rejected, WriteResult
from tests.brokers.helpers import publish
from tests.support.databases import article, opened
from tests.support.kafka import FaultyKafka
from tests.support.wait import wait_for

WHY = {"fleet-failure": "bad_seed"}


@pytest.fixture
def kafka(tmp_path):
    with FaultyKafka(tmp_path / "kafka") as server:
        yield server


def consumer(kafka, **options):
    return connected_broker(parse(kafka.url("seeds", **options), Purpose.SEEDS, "FLEET_SEEDS"))


async def receive(broker, most=100):
    await broker.listen([MAIN], most)
    async with asyncio.timeout(60):
        while not (messages := await broker.receive(0.1)):
            pass
    return messages


async def reject(broker, count, most=100):
    while count > 0:
        messages = await receive(broker, most)
        await broker.settle([(message, WHY) for message in messages])
        count -= len(messages)


async def test_a_message_whose_commit_was_lost_gets_no_second_dead_letter(kafka):
    poison = [b"poison %d" % number for number in range(12)]
    kafka.put("seeds", *poison)
    kafka.fail(kafka.OFFSET_COMMIT, *[KafkaError.UNKNOWN_MEMBER_ID] * 1000)
    async with consumer(kafka) as first:
        await reject(first, 1, most=5)
    assert 0 < len(kafka.bodies("seeds.dead")) < len(poison)
    kafka.mend(kafka.OFFSET_COMMIT)
    async with consumer(kafka) as second:
        assert (await second.depths())[0].ready == len(poison)
        await reject(second, len(poison), most=5)
        assert await second.is_empty()
    assert sorted(kafka.bodies("seeds.dead")) == sorted(poison)


async def test_a_consumer_sees_the_letters_that_another_wrote_while_it_held_their_messages(kafka):
    early, late = (Message(body, partition=1) for body in (b"early", b"late"))
    async with consumer(kafka) as frozen, consumer(kafka) as heir:
        for broker, message in ((frozen, early), (heir, early), (heir, late), (frozen, late)):
            await broker.settle([(message, WHY)])
    assert kafka.bodies("seeds.dead") == [b"early", b"late"]


async def test_each_group_that_rejects_a_message_writes_its_own_letter(kafka):
    poison = Message(b"poison", partition=1)
    for group in ("ours", "theirs", "ours"):
        async with consumer(kafka, group=group) as broker:
            await broker.settle([(poison, WHY)])
    groups = [dict(letter.headers())["fleet-group"] for letter in kafka.peek("seeds.dead")]
    assert groups == [b"ours", b"theirs"]


async def test_a_dead_letter_topic_that_is_gone_is_declared_again(kafka):
    async with consumer(kafka, declare="false") as broker:
        kafka.put("seeds.dead", b"made by hand")
        await broker.settle([(Message(b"first"), WHY)])
        kafka.hide("seeds.dead")
        kafka.fail(kafka.LIST_OFFSETS, *[KafkaError.UNKNOWN_TOPIC_OR_PART] * 1000)
        with pytest.raises(BrokerDown):
            await broker.settle([(Message(b"second"), WHY)])
        with pytest.raises(BrokerDown, match="has no topic"):
            await broker.settle([(Message(b"second"), WHY)])


async def test_a_consumer_that_may_not_read_dead_letters_still_writes_them(kafka, caplog):
    kafka.put("seeds", b"poison")
    async with consumer(kafka) as broker:
        [message] = await receive(broker)
        older = Message(b"older", lane=DEAD, partition=message.partition)
        await broker.publish([older])
        kafka.fail(kafka.FETCH, *[KafkaError.TOPIC_AUTHORIZATION_FAILED] * 1000)
        await broker.settle([(message, WHY)])
    kafka.mend(kafka.FETCH)
    assert kafka.bodies("seeds.dead") == [b"older", b"poison"]
    assert "Grant it Read" in caplog.text


@pytest.mark.parametrize("code", [KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.INVALID_RECORD])
async def test_a_refused_batch_costs_only_the_record_that_is_refused_alone(kafka, code):
    async with opened(kafka.url("records", **{"linger.ms": 1000})) as sink:
        kafka.fail(kafka.PRODUCE, code, code)
        results = await sink.write("news", [article(7, at) for at in range(5)], MergeRule())
    assert [type(result) for result in results] == [Rejected, *[WriteResult] * 4]
    assert len(kafka.bodies("records")) == 4


async def test_a_producer_that_failed_is_replaced_and_leaves_no_threads(kafka):
    async with consumer(kafka) as broker:
        await broker.publish([Message(b"first", "key")])
        threads = psutil.Process().num_threads()
        for _ in range(4):
            kafka.fail(kafka.PRODUCE, KafkaError.TOPIC_AUTHORIZATION_FAILED)
            with pytest.raises(BrokerDown, match="authorization failed"):
                await broker.publish([Message(b"refused", "key")])
        assert await broker.publish([Message(b"last", "key")]) == [None]
        wait_for(lambda: psutil.Process().num_threads() <= threads + 2)
    assert kafka.bodies("seeds") == [b"first", b"last"]


def test_a_run_ends_though_a_look_at_kafka_outlasts_the_heartbeat(seeded, site, kafka, name):
    publish(kafka.url(), name, site.urls)
    release = site.hold("/page/0")
    worker = seeded.start_worker(FLEET_SEEDS=kafka.url(), FLEET_LEASE_SECONDS=3)
    site.wait_for_requests(1)
    kafka.lag(150)
    release.set()
    assert worker.wait() == 0
    assert seeded.stored_urls() == site.urls
