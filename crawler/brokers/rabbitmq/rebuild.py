"""Replaces a queue that would drop its messages on RabbitMQ 3.

Version 3 takes a delivery limit of -1 for 0: a message that is delivered and not acknowledged is
gone. Release 0.1 declared such queues, and neither a declaration nor a policy can raise the limit.
So the messages wait in ``NAME.moving`` while the queue is made again. Whoever finds that queue
finishes the work.

The message that a process holds as it is killed can be saved only by a policy that makes RabbitMQ
dead-letter it to ``NAME.moving``. AMQP cannot set one, so that takes the management API.
"""

import asyncio
import logging
import re
from collections.abc import Sequence
from typing import Any

import aiohttp

from crawler.brokers.address import BrokerAddress
from crawler.brokers.base import BATCH, BrokerDown
from crawler.brokers.rabbitmq.amqp import CONFLICT, FORBIDDEN, LOCKED, Channel, Connection, Refused

logger = logging.getLogger(__name__)

_TIMEOUT = 10
_DO_NOT_KILL = (
    "Killing this process while it moves %r can lose one message. To rule that out, stop it with "
    "SIGTERM, add management=URL to the broker's URL, and give its user the tag policymaker."
)
_MAY_BE_LOST = "A move of %r was interrupted. If its process was killed, one message may be lost."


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
    address: BrokerAddress,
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
        was_interrupted = await connection.find("queue", spare)
        await channel.call("queue_declare", spare, durable=True, arguments=arguments)
        if await drops_messages(connection, queue, arguments):
            if (await connection.find("queue", queue)).consumer_count:
                raise BrokerDown(
                    f"The queue {queue!r} loses messages on RabbitMQ 3 and must be made again, but "
                    "it has consumers. Stop the workers of the earlier release first."
                )
            logger.warning("Making the queue %r again: it loses messages on RabbitMQ 3.", queue)
            if not await _ask_for_policy(address, "PUT", queue, spare):
                logger.warning(_MAY_BE_LOST if was_interrupted else _DO_NOT_KILL, queue)
            # RabbitMQ holds on to a dead letter that has nowhere to go.
            for binding in bindings:
                await channel.call("queue_unbind", *binding)
            while await _move_one(channel, queue, spare):
                pass
            await channel.call("queue_delete", queue)
        await _ask_for_policy(address, "DELETE", queue, spare)
        await channel.call("queue_declare", queue, durable=True, arguments=arguments)
        for binding in bindings:
            await channel.call("queue_bind", *binding)
        while await _move(channel, spare, queue, BATCH):
            pass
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


async def _ask_for_policy(address: BrokerAddress, method: str, queue: str, spare: str) -> bool:
    """Set or delete the policy that sends what ``queue`` drops to ``spare``. True if it worked."""
    if "management" not in address.options:
        return False
    url, login = address.management_request("policies", spare)
    policy = {
        "pattern": f"^{re.escape(queue)}$",
        "apply-to": "queues",
        # Only one policy applies to a queue.
        "priority": 1_000_000,
        "definition": {"dead-letter-exchange": "", "dead-letter-routing-key": spare},
    }
    limit = aiohttp.ClientTimeout(_TIMEOUT)
    try:
        async with aiohttp.request(method, url, json=policy, headers=login, timeout=limit) as reply:
            return reply.ok
    except (aiohttp.ClientError, TimeoutError):
        return False


async def _move_one(channel: Channel, source: str, target: str) -> bool:
    """What we hold would be dropped, so we hold only one, and a stop waits until it is safe."""
    move = asyncio.ensure_future(_move(channel, source, target, 1))
    try:
        return await asyncio.shield(move)
    except asyncio.CancelledError:
        await asyncio.wait([move], timeout=_TIMEOUT)
        raise


async def _move(channel: Channel, source: str, target: str, most: int) -> bool:
    """False if there was nothing to move."""
    page: list[tuple[Any, Any, bytes]] = []
    while len(page) < most and (found := await channel.get(source)):
        # RabbitMQ refuses a message in another user's name.
        found[1].user_id = None
        page.append(found)
    if trouble := await channel.publish(("", target, body, about) for _, about, body in page):
        raise BrokerDown(f"Cannot move the messages of {source!r} to {target!r}: {trouble}.")
    if page:
        channel.send("basic_ack", page[-1][0].delivery_tag, multiple=True)
    return bool(page)
