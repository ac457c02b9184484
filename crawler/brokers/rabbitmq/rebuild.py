"""Replaces a queue that would drop its messages on RabbitMQ 3.

Version 3 takes a delivery limit of -1 for 0: a message that is delivered and not acknowledged is
gone. Release 0.1 declared such queues, and neither a declaration nor a policy can raise the limit.
So the messages wait in ``NAME.moving`` while the queue is made again. Whoever finds that queue
finishes the work.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from crawler.brokers.base import BATCH, BrokerDown
from crawler.brokers.rabbitmq.amqp import CONFLICT, FORBIDDEN, LOCKED, Channel, Connection, Refused

logger = logging.getLogger(__name__)


async def drops_messages(connection: Connection, queue: str, arguments: dict[str, Any]) -> bool:
    """Only a declaration that fails tells a queue's arguments. It takes the right to configure."""
    try:
        if await connection.find("queue", queue):
            await connection.ask("queue_declare", queue, durable=True, arguments=arguments)
    except Refused as error:
        if error.code not in {CONFLICT, FORBIDDEN}:
            raise
        return "'x-delivery-limit'" in error.text and "'-1'" in error.text
    return False


async def rebuild_if_needed(
    connection: Connection,
    queue: str,
    arguments: dict[str, Any],
    bindings: Sequence[tuple[str, str, str]],
) -> None:
    spare = f"{queue}.moving"
    # In this order, since another process makes the spare queue before it deletes the first.
    if not (
        await drops_messages(connection, queue, arguments) or await connection.find("queue", spare)
    ):
        return
    await _lock(connection, f"{queue}.lock")
    channel = await connection.channel()
    try:
        await channel.use_confirms()
        await channel.call("queue_declare", spare, durable=True, arguments=arguments)
        if await drops_messages(connection, queue, arguments):
            if (await connection.find("queue", queue)).consumer_count:
                raise BrokerDown(
                    f"The queue {queue!r} loses messages on RabbitMQ 3 and must be made again, but "
                    "it has consumers. Stop the workers of the earlier release first."
                )
            logger.warning("Making the queue %r again: it loses messages on RabbitMQ 3.", queue)
            # RabbitMQ holds on to a dead letter that has nowhere to go.
            for binding in bindings:
                await channel.call("queue_unbind", *binding)
            # One at a time, since whatever we hold is lost if we die.
            await _move(channel, queue, spare, 1)
            await channel.call("queue_delete", queue)
        await channel.call("queue_declare", queue, durable=True, arguments=arguments)
        for binding in bindings:
            await channel.call("queue_bind", *binding)
        await _move(channel, spare, queue, BATCH)
        await channel.call("queue_delete", spare)
    finally:
        channel.close()
        await connection.ask("queue_delete", f"{queue}.lock")


async def _lock(connection: Connection, name: str) -> None:
    """An exclusive queue goes with its connection, so a process that dies leaves no lock."""
    while True:
        try:
            await connection.ask("queue_declare", name, exclusive=True)
        except Refused as error:
            if error.code != LOCKED:
                raise
            await asyncio.sleep(0.5)
        else:
            return


async def _move(channel: Channel, source: str, target: str, most: int) -> None:
    while True:
        page: list[tuple[Any, Any, bytes]] = []
        while len(page) < most and (found := await channel.get(source)):
            # RabbitMQ refuses a message in another user's name.
            found[1].user_id = None
            page.append(found)
        if not page:
            return
        if trouble := await channel.publish(("", target, body, about) for _, about, body in page):
            raise BrokerDown(f"Cannot move the messages of {source!r} to {target!r}: {trouble}.")
        channel.send("basic_ack", page[-1][0].delivery_tag, multiple=True)
