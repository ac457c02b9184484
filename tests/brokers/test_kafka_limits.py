"""Kafka's limits on a record's size and on how long it remembers a group."""

import logging
import os
from contextlib import contextmanager

import pytest
from confluent_kafka import KafkaError

from crawler.brokers.address import Purpose, parse
from crawler.brokers.base import DEAD, Message
from crawler.brokers.factory import connected_broker
from tests.brokers.test_kafka_faults import receive
from tests.support.kafka import FaultyKafka


@pytest.fixture
def kafka(tmp_path):
    with FaultyKafka(tmp_path / "kafka") as server:
        yield server


def topic(kafka, **options):
    return connected_broker(parse(kafka.url("seeds", **options), Purpose.SEEDS, "FLEET_SEEDS"))


async def test_the_topic_decides_how_large_a_message_may_be(kafka):
    large = Message(os.urandom(2_000_000))
    async with topic(kafka) as broker:
        assert await broker.publish([large]) == [None]
        kafka.fail(kafka.PRODUCE, KafkaError.MSG_SIZE_TOO_LARGE)
        assert "the topic's max.message.bytes" in (await broker.publish([large]))[0]
    assert kafka.bodies("seeds") == [large.body]
    async with topic(kafka, **{"message.max.bytes": 100_000}) as broker:
        assert "the client's message.max.bytes" in (await broker.publish([large]))[0]


async def test_the_replication_of_a_new_topic_is_logged(kafka, caplog):
    caplog.set_level(logging.INFO)
    async with topic(kafka) as broker:
        await broker.declare()
    assert "topic seeds has a replication factor of 1" in caplog.text


@contextmanager
def expiring(kafka, logs):
    """Another cluster with the same logs, which knows no group. The mock expires no offsets."""
    with FaultyKafka(kafka.directory / "later") as later:
        for name, shift in logs.items():
            later.copy(kafka.peek(name), shift)
        yield later


@pytest.mark.parametrize(("shift", "unread"), [(0, 1), (1, 4)], ids=["same", "made again"])
async def test_seeds_stay_read_when_the_offsets_expire(kafka, shift, unread):
    async with topic(kafka) as broker:
        await broker.publish([Message(b"old", partition=1)] * 3)
        count = 0
        while count < 3:
            count += len(await receive(broker))
            await broker.settle()
    async with topic(kafka) as broker:
        await broker.publish([Message(b"new", partition=1)])
    with expiring(kafka, {"seeds": shift, "seeds.offsets": 0}) as later:
        async with topic(later) as broker:
            [first] = await receive(broker, most=1)
            assert first.body == (b"old" if shift else b"new")
            assert (await broker.depths())[0].ready == unread


async def test_purged_letters_stay_purged_when_the_offsets_expire(kafka):
    async def purged(page):
        return [letter for letter in page if letter.body == b"purged"]

    async with topic(kafka) as broker:
        await broker.publish([Message(body, "key", DEAD) for body in (b"purged", b"kept")])
        await broker.scan_dead(purged)
    with expiring(kafka, {"seeds.dead": 0, "seeds.offsets": 0}) as later:
        async with topic(later) as broker:
            assert len(later.bodies("seeds.dead")) == 3
            assert await broker.count_dead() == 1
