"""RabbitMQ 3.13, which managed services run, and which takes a delivery limit of -1 for 0."""

import asyncio

import pytest

from crawler.brokers.address import Purpose, parse
from crawler.brokers.base import MAIN, BrokerDown, Message
from crawler.brokers.factory import connected_broker
from crawler.brokers.rabbitmq import amqp
from crawler.errors import ConfigError
from tests.brokers.helpers import dead_letters, publish, replay
from tests.support.rabbitmq import RabbitServer
from tests.support.wait import wait_for

pytestmark = pytest.mark.xdist_group("rabbitmq-3")

AS_RELEASED = {"x-queue-type": "quorum", "x-delivery-limit": -1}
JOBS = [b"job %d" % number for number in range(100)]


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rabbitmq")
    with RabbitServer(folder, management=True, version="3.13") as server:
        assert "RabbitMQ 3.13" in server.log
        yield server


def spill_queue(rabbit, name, **options):
    return connected_broker(parse(rabbit.url(name, **options), Purpose.SPILL, "FLEET_SPILL"))


def declare(rabbit, queue, arguments=AS_RELEASED):
    with rabbit.channel() as channel:
        channel.queue_declare(queue, durable=True, arguments=arguments)


async def hold_all_and_stop(rabbit, name, **options):
    async with spill_queue(rabbit, name, **options) as broker, asyncio.timeout(60):
        await broker.listen([MAIN], 500)
        while len(held := await broker.receive(0.1)) < len(JOBS):
            pass
    wait_for(lambda: rabbit.depth(name) == len(JOBS))
    return sorted(message.body for message in held)


async def test_spilled_jobs_outlive_a_consumer_that_held_them(rabbit, name):
    async with spill_queue(rabbit, name) as broker:
        await broker.publish([Message(body) for body in JOBS])
    for _ in range(2):
        assert await hold_all_and_stop(rabbit, name) == sorted(JOBS)


async def test_workers_that_start_together_mend_a_spill_queue_of_the_first_release(rabbit, name):
    declare(rabbit, name)
    rabbit.put(name, *JOBS)

    async def start():
        async with spill_queue(rabbit, name) as broker:
            await broker.declare()

    await asyncio.gather(start(), start(), start())
    assert await hold_all_and_stop(rabbit, name) == sorted(JOBS)


@pytest.mark.parametrize("left", [40, 0])
async def test_a_move_that_was_interrupted_is_finished(rabbit, name, left):
    if left:
        declare(rabbit, name)
        rabbit.put(name, *JOBS[:left])
    declare(rabbit, f"{name}.moving", AS_RELEASED | {"x-delivery-limit": 2**31 - 1})
    rabbit.put(f"{name}.moving", *JOBS[left:])
    assert await hold_all_and_stop(rabbit, name) == sorted(JOBS)
    assert rabbit.depth(f"{name}.moving") == 0


async def interrupt_a_move(rabbit, name, monkeypatch, interrupt, **options):
    """Calls ``interrupt`` once the first message is taken from its queue, and is in no other."""
    declare(rabbit, name)
    rabbit.put(name, *JOBS)
    real_publish = amqp.Channel.publish

    async def publish_later(channel, messages):
        monkeypatch.undo()
        interrupt(channel, moving)
        await asyncio.sleep(0)
        return await real_publish(channel, messages)

    monkeypatch.setattr(amqp.Channel, "publish", publish_later)
    async with spill_queue(rabbit, name, **options) as broker:
        moving = asyncio.create_task(broker.declare())
        with pytest.raises((asyncio.CancelledError, BrokerDown)):
            await moving


def hang_up(channel, _):
    channel.close()


async def test_a_stop_in_mid_move_loses_nothing(rabbit, name, monkeypatch):
    await interrupt_a_move(rabbit, name, monkeypatch, lambda _, task: task.cancel())
    assert await hold_all_and_stop(rabbit, name) == sorted(JOBS)


async def test_with_the_management_api_a_death_in_mid_move_loses_nothing(rabbit, name, monkeypatch):
    api = f"http://{rabbit.host}:{rabbit.management_port}"
    await interrupt_a_move(rabbit, name, monkeypatch, hang_up, management=api)
    assert await hold_all_and_stop(rabbit, name, management=api) == sorted(JOBS)
    assert name not in rabbit.control("list_policies")


async def test_without_it_the_loss_is_named(rabbit, name, monkeypatch, caplog):
    await interrupt_a_move(rabbit, name, monkeypatch, hang_up)
    async with spill_queue(rabbit, name) as broker:
        await broker.declare()
    assert "one message may be lost" in caplog.text
    wait_for(lambda: rabbit.depth(name) == len(JOBS) - 1)


async def test_a_queue_that_cannot_be_mended_is_not_read(rabbit, name):
    declare(rabbit, name)
    with rabbit.channel() as earlier_worker:
        earlier_worker.basic_consume(name, lambda *_: None)
        async with spill_queue(rabbit, name) as broker:
            with pytest.raises(BrokerDown, match="Stop the workers"):
                await broker.declare()
    rabbit.put(name, *JOBS[:3])
    async with spill_queue(rabbit, name, declare="false") as broker:
        with pytest.raises(ConfigError, match="delivery limit of -1"):
            await broker.listen([MAIN], 500)
    wait_for(lambda: rabbit.depth(name) == 3)


def reject(rabbit, queue, *bodies):
    rabbit.put(queue, *bodies)
    with rabbit.channel() as channel:
        for _ in bodies:
            channel.basic_reject(channel.basic_get(queue)[0].delivery_tag, requeue=False)


def test_listing_keeps_the_dead_letters_of_the_first_release(rabbit, name):
    dead = f"{name}.dead"
    declare(rabbit, dead)
    declare(rabbit, name, {"x-queue-type": "quorum", "x-dead-letter-exchange": dead})
    with rabbit.channel() as channel:
        channel.exchange_declare(dead, "fanout", durable=True)
        channel.queue_bind(dead, dead, "")
    reject(rabbit, name, "a", "b", "c")
    for _ in range(2):
        wait_for(lambda: rabbit.depth(dead) == 3)
        letters = dead_letters(rabbit.url(), name)
        assert sorted(letter["url"] for letter in letters) == ["a", "b", "c"]
        assert not any(letter["at"].startswith("1970") for letter in letters)
    reject(rabbit, name, "d")
    wait_for(lambda: rabbit.depth(dead) == 4)
    assert replay(rabbit.url(), name) == 4


def test_a_crawl_takes_seeds_and_spills(seeded, site, rabbit, name):
    publish(rabbit.url(), name, [*site.urls, "{not json"])
    seeded.crawl(FLEET_SEEDS=rabbit.url(), FLEET_SPILL=rabbit.url(), FLEET_HIGH_WATER=20)
    assert seeded.stored_urls() == site.urls
    for _ in range(2):
        wait_for(lambda: rabbit.depth(f"{name}.dead") == 1)
        assert len(dead_letters(rabbit.url(), name)) == 1


async def test_asking_for_the_right_to_read_delivers_nothing(rabbit, name):
    declare(rabbit, name)
    rabbit.put(name, "lost if it is delivered")
    connection = amqp.Connection(parse(rabbit.url(), Purpose.SEEDS, "FLEET_SEEDS"), 60)
    await connection.check_read(name)
    await connection.close()
    wait_for(lambda: rabbit.bodies(name) == [b"lost if it is delivered"])


async def test_a_version_before_the_oldest_is_refused(rabbit, name, monkeypatch):
    monkeypatch.setattr(amqp, "OLDEST", (4, 0))
    with pytest.raises(ConfigError, match=r"is RabbitMQ 3\.13\.\d+, and scrapy-fleet needs 4\.0"):
        async with spill_queue(rabbit, name):
            pass
