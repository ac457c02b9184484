"""The client's CPU time a message: our layer over pika, against aio-pika and its core, aiormq.

Each publishes messages of 310 bytes to a quorum queue with confirms, 500 at a time, and then
consumes them with one acknowledgement for every 500. The clients take turns, in a rotating order.
aio-pika is no dependency: uv run --with aio-pika python -m benchmarks.amqp_clients
"""

import asyncio
import statistics
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path

import pika
import uvloop

from benchmarks.arguments import parser_for, positive
from crawler.brokers.address import Purpose, parse
from crawler.brokers.base import BATCH
from crawler.brokers.rabbitmq.amqp import Connection
from tests.support.rabbitmq import RabbitServer

BODY = b'{"url":"' + b"x" * 300 + b'"}'
QUORUM = {"durable": True, "arguments": {"x-queue-type": "quorum"}}


def properties() -> dict:
    return {"content_type": "application/json", "delivery_mode": 2, "message_id": uuid.uuid4().hex}


async def with_pika(url: str, queue: str, count: int) -> tuple[float, float]:
    connection = Connection(parse(url, Purpose.SEEDS, "the URL"), 60)
    channel, done = await connection.channel(), asyncio.Event()
    await channel.call("queue_declare", queue, **QUORUM)
    await channel.call("basic_qos", prefetch_count=BATCH)
    await channel.use_confirms()

    def on_message(_, method, *content):
        if method.delivery_tag % BATCH == 0:
            channel.send("basic_ack", method.delivery_tag, multiple=True)
        if method.delivery_tag == count:
            done.set()

    began = time.process_time()
    for _ in range(count // BATCH):
        batch = (("", queue, BODY, pika.BasicProperties(**properties())) for _ in range(BATCH))
        assert not await channel.publish(batch)
    published = time.process_time()
    channel.send("basic_consume", queue, on_message)
    await done.wait()
    consumed = time.process_time()
    await connection.close()
    return published - began, consumed - published


async def with_aio_pika(url: str, name: str, count: int, core: bool) -> tuple[float, float]:
    import aio_pika
    from pamqp.commands import Basic

    connection = await aio_pika.connect(url)
    channel, done = await connection.channel(on_return_raises=True), asyncio.Event()
    queue, raw = await channel.declare_queue(name, **QUORUM), await channel.get_underlay_channel()
    await channel.set_qos(BATCH)

    def publish():
        if core:
            about = Basic.Properties(**properties())
            return raw.basic_publish(
                BODY, routing_key=name, properties=about, mandatory=True, wait=False
            )
        return channel.default_exchange.publish(aio_pika.Message(BODY, **properties()), name)

    async def on_message(message):
        if message.delivery_tag % BATCH == 0:
            await raw.basic_ack(message.delivery_tag, multiple=True)
        if message.delivery_tag == count:
            done.set()

    began = time.process_time()
    for _ in range(count // BATCH):
        await asyncio.gather(*(publish() for _ in range(BATCH)))
    published = time.process_time()
    await (raw.basic_consume(name, on_message) if core else queue.consume(on_message))
    await done.wait()
    consumed = time.process_time()
    await connection.close()
    return published - began, consumed - published


async def compare(url: str, count: int, rounds: int) -> None:
    clients = {
        "pika": with_pika,
        "aio-pika": partial(with_aio_pika, core=False),
        "aiormq": partial(with_aio_pika, core=True),
    }
    names, times = list(clients), {name: [] for name in clients}
    for turn in range(rounds):
        for name in names[turn % 3 :] + names[: turn % 3]:
            times[name].append(await clients[name](url, f"{name}{turn}", count))
    print("| client | publishing, CPU µs a message | consuming |")
    for name, pairs in times.items():
        publishing, consuming = (statistics.median(one) for one in zip(*pairs, strict=True))
        print(f"| {name} | {publishing / count * 1e6:.0f} | {consuming / count * 1e6:.0f} |")


def main() -> None:
    parser = parser_for("benchmarks.amqp_clients", __doc__)
    parser.add_argument("--batches", type=positive, default=6)
    parser.add_argument("--rounds", type=positive, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, RabbitServer(Path(folder)) as server:
        uvloop.run(compare(server.url(), options.batches * BATCH, options.rounds))


if __name__ == "__main__":
    main()
