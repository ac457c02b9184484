"""A queue on RabbitMQ."""

import asyncio
import logging
import re
import time
import uuid
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import pika

from crawler.brokers.address import BrokerAddress, Purpose
from crawler.brokers.base import (
    BATCH,
    DEAD,
    Broker,
    BrokerDown,
    LetterPicker,
    Message,
    QueueDepth,
    Rejections,
)
from crawler.brokers.rabbitmq.amqp import CONFLICT, FORBIDDEN, Channel, Connection, Refused
from crawler.brokers.rabbitmq.rebuild import drops_messages, rebuild_if_needed
from crawler.brokers.rabbitmq.topology import Topology
from crawler.errors import ConfigError
from crawler.events import wait_until_set

logger = logging.getLogger(__name__)

_SLOW_CONFIRM = 30
#: The longest that a trickle of messages is left to grow into a batch.
_GATHER = 0.02


class RabbitMQ(Broker):
    """A RabbitMQ queue, with its lanes and its dead-letter queue.

    It reads on one connection and publishes on another, which a memory alarm may block.
    """

    def __init__(
        self, address: BrokerAddress, lease_seconds: float, shared: dict[Any, Any]
    ) -> None:
        heartbeat = address.number("heartbeat", min(max(int(lease_seconds / 3), 1), 3600))
        # The broker looks once a heartbeat, and hangs up when two were missed.
        super().__init__(address, 3 * heartbeat + 1)
        self._reading, self._writing = (
            shared.setdefault((address.server, address.user, use), Connection(address, heartbeat))
            for use in ("reading", "writing")
        )
        self._topology = Topology(address)
        self._is_declared = False
        #: Lanes that the user has no right to read.
        self._forbidden: set[str] = set()
        self._publish_lock = asyncio.Lock()
        self._publishing: Channel | None = None
        self._publishing_since: float | None = None
        self._largest = 512 * 1024 * 1024
        self._consuming: Channel | None = None
        self._consumers: dict[str, str] = {}
        self._arrived: dict[Message, int] = {}
        self._handed: dict[Message, int] = {}
        self._has_arrivals = asyncio.Event()

    async def reach(self) -> None:
        await self._reading.ask("basic_qos")

    def _may_do_without(self, name: str) -> bool:
        # A spill queue's hidden lane would keep jobs that no run waits for.
        address = self.address
        return not (
            address.may_declare or address.purpose is Purpose.SPILL or name == address.queue
        )

    async def _find_if_allowed(self, kind: str, name: str) -> Any:
        """False if the user may not know: from 4.2.6, even a passive declaration needs a right."""
        try:
            return await self._reading.find(kind, name)
        except Refused as error:
            if error.code != FORBIDDEN or not self._may_do_without(name):
                raise
            return False

    async def exists(self) -> bool:
        address, topology = self.address, self._topology
        # A user who only publishes to an exchange needs no right to the queue behind it.
        is_optional = address.purpose is Purpose.RECORDS and "exchange" in address.options
        try:
            found = await self._reading.find("queue", address.queue) is not None
        except Refused as error:
            if error.code != FORBIDDEN or address.may_declare or not is_optional:
                raise
            found = False
        topology.is_version_3 = self._reading.is_version_3
        if found and address.purpose is not Purpose.SPILL:
            sign = await self._find_if_allowed("exchange", topology.dead_exchange)
            if sign is False:
                sign = await self._find_if_allowed("queue", f"{address.queue}.high")
            topology.is_foreign = not sign
            self.keeps_dead = bool(sign) or "dead" in address.options
        return found

    async def declare(self) -> None:
        address, topology = self.address, self._topology
        if not await self.exists() and not address.may_declare:
            if address.purpose is not Purpose.RECORDS or "exchange" not in address.options:
                raise BrokerDown(
                    f"RabbitMQ at {address.server} has no queue {address.queue!r}. Create it, or "
                    f"take declare=false out of {address.setting}."
                )
            topology.is_foreign = True
        if address.purpose is Purpose.SPILL:
            for queue in topology.lanes:
                await self._make_safe(queue)
        elif address.may_declare and not topology.is_foreign:
            await self._make_safe(address.dead_queue)
        if address.may_declare:
            for name, kind, arguments in topology.exchanges():
                if await self._reading.find("exchange", name) is None:
                    await self._reading.ask(
                        "exchange_declare", name, kind, durable=True, arguments=arguments
                    )
            await self._declare_queues(topology.queues())
            for binding in topology.bindings():
                await self._reading.ask("queue_bind", *binding)
        self._is_declared = True

    async def _make_safe(self, queue: str) -> None:
        """See that a queue which must keep its messages does so. Only our own can be mended."""
        topology = self._topology
        if not topology.is_version_3:
            return
        if self.address.may_declare and not topology.is_foreign:
            own = (queue, topology.dead_exchange, "") in topology.bindings()
            is_bound = own and await self._reading.find("exchange", topology.dead_exchange)
            bindings = [(queue, topology.dead_exchange, "")] if is_bound else []
            await rebuild_if_needed(
                self._reading, self.address, queue, topology.unlimited, bindings
            )
        elif await drops_messages(self._reading, queue, topology.unlimited):
            raise ConfigError(
                f"The queue {queue!r} has a delivery limit of -1, which RabbitMQ 3 takes for 0, so "
                "reading it would lose messages. It was left as it is. Move them to a queue with "
                f"the limit {topology.unlimited['x-delivery-limit']}, or upgrade to RabbitMQ 4."
            )

    async def _declare_queues(self, queues: dict[str, dict[str, Any]]) -> None:
        insists = self.address.options.keys() & {"ttl", "delivery_limit"}
        for name, arguments in queues.items():
            try:
                await self._reading.ask("queue_declare", name, durable=True, arguments=arguments)
            except Refused as error:
                if error.code != CONFLICT or "inequivalent arg" not in error.text:
                    raise
                if insists and name != self.address.dead_queue:
                    raise ConfigError(
                        f"The queue {name!r} exists with other arguments than "
                        f"{self.address.setting} asks for ({error.text}). Take ttl and "
                        "delivery_limit out of the URL, and change them with a RabbitMQ policy."
                    ) from None

    async def close(self) -> None:
        await asyncio.gather(self._reading.close(), self._writing.close())

    @property
    def stall(self) -> BrokerDown | None:
        server, since = self.address.server, self._publishing_since
        if self._writing.blocked:
            return BrokerDown(
                f"RabbitMQ at {server} has a resource alarm ({self._writing.blocked}) and takes "
                "no messages. Free its memory or disk, or let its consumers catch up."
            )
        if since is not None and time.monotonic() - since > _SLOW_CONFIRM:
            return BrokerDown(
                f"RabbitMQ at {server} has confirmed nothing for {_SLOW_CONFIRM} s. Check that "
                f"most replicas of {self.address.queue!r} are up."
            )
        return None

    async def publish(self, messages: Sequence[Message], direct: bool = False) -> list[str | None]:
        async with self._publish_lock:
            self._publishing_since = time.monotonic()
            try:
                return await self._publish_fitting(messages, direct)
            except BrokerDown:
                # Someone may have deleted a queue, or the broker may be a new one.
                self._is_declared = False
                raise
            finally:
                self._publishing_since = None

    async def _publish_fitting(self, messages: Sequence[Message], direct: bool) -> list[str | None]:
        try:
            await self._publish([m for m in messages if len(m.body) <= self._largest], direct)
        except Refused as error:
            # This refusal is the only way to learn the broker's limit.
            limit = re.search(r"larger than (?:configured )?max size (\d+)", error.text)
            if not limit or int(limit[1]) >= self._largest:
                raise
            self._largest = int(limit[1])
            return await self._publish_fitting(messages, direct)
        why = f"it is larger than RabbitMQ's max_message_size of {self._largest:,} bytes"
        return [why if len(message.body) > self._largest else None for message in messages]

    async def _publish(self, messages: Sequence[Message], direct: bool) -> None:
        address, topology = self.address, self._topology
        # A replay knows the queue by its name alone, and must not guess at its topology.
        if not self._is_declared and not direct:
            await self.declare()
        if topology.is_foreign and address.may_declare and any(m.lane == DEAD for m in messages):
            await self._declare_queues({address.dead_queue: topology.unlimited})
        if self._publishing is None or not self._publishing.is_open:
            channel = await self._writing.channel()
            await channel.use_confirms()
            self._publishing = channel
        trouble = await self._publishing.publish(
            (*topology.route(message, direct), message.body, _properties(message))
            for message in messages
        )
        if trouble:
            raise BrokerDown(f"RabbitMQ at {address.server} cannot take messages: {trouble}.")

    @property
    def held(self) -> int:
        return len(self._arrived) + len(self._handed)

    async def listen(self, lanes: Collection[int], most: int) -> None:
        """A lane that is not wanted is let go: messages that wait unsettled use up deliveries."""
        if self._consuming is None or not self._consuming.is_open:
            self._consumers, self._arrived, self._handed = {}, {}, {}
            if self._consuming is not None or not self._is_declared:
                await self.declare()
            if not self.address.may_declare:
                await self._check_rights()
            self._consuming = opened = await self._reading.channel()
            # The queue was deleted. Starting again declares it.
            opened.raw.add_on_cancel_callback(lambda _: opened.close())
        channel = self._consuming
        for queue, lane in self._lanes().items():
            if lane in lanes and queue not in self._consumers:
                await channel.call("basic_qos", prefetch_count=most)
                on_message = partial(self._on_message, lane)
                self._consumers[queue] = channel.send("basic_consume", queue, on_message)
            elif lane not in lanes and queue in self._consumers:
                channel.send("basic_cancel", self._consumers.pop(queue))

    def _lanes(self) -> dict[str, int]:
        lanes = self._topology.lanes
        return {queue: lane for queue, lane in lanes.items() if queue not in self._forbidden}

    async def _check_rights(self) -> None:
        """A consumer that is refused closes its channel, which takes every lane with it."""
        self._forbidden = set()
        for queue in self._topology.lanes:
            try:
                await self._reading.check_read(queue)
            except Refused as error:
                if error.code != FORBIDDEN or not self._may_do_without(queue):
                    raise
                self._forbidden.add(queue)
                logger.warning("%s Its seeds are left to others.", error)

    def _on_message(self, lane: int, _: Any, method: Any, properties: Any, body: bytes) -> None:
        self._arrived[_message(lane, method, properties, body)] = method.delivery_tag
        self._has_arrivals.set()

    async def receive(self, wait: float) -> list[Message]:
        if not self._arrived:
            self._has_arrivals.clear()
            await wait_until_set(self._has_arrivals, wait)
        if 0 < len(self._arrived) < BATCH // 5:
            await asyncio.sleep(_GATHER)
        self._handed, self._arrived = self._handed | self._arrived, {}
        return list(self._handed)

    async def settle(self, rejected: Rejections = ()) -> None:
        """Rejecting is atomic, so a dead letter is there once. It cannot add headers."""
        tags, self._handed = self._handed, {}
        # On a channel that has closed, the broker has taken them back.
        if self._consuming is None or not self._consuming.is_open:
            return
        for message, _ in rejected:
            if message in tags:
                self._consuming.send("basic_reject", tags.pop(message), requeue=False)
        if tags:
            self._consuming.send("basic_ack", max(tags.values()), multiple=True)

    async def depths(self) -> list[QueueDepth]:
        found = [await self._find_if_allowed("queue", queue) for queue in self._lanes()]
        return [
            QueueDepth(one.queue, one.message_count, one.consumer_count) for one in found if one
        ]

    async def is_empty(self) -> bool:
        depths = await self.depths()
        if self.held or (self._consuming is not None and not self._consuming.is_open):
            return False
        # A quorum queue that is slow to answer is reported as empty and without consumers.
        return not any(d.ready or (d.queue in self._consumers and not d.consumers) for d in depths)

    async def purge(self) -> int:
        purged = [
            await self._reading.ask("queue_purge", depth.queue) for depth in await self.depths()
        ]
        return sum(one.message_count for one in purged)

    async def count_dead(self) -> int | None:
        found = await self._find_if_allowed("queue", self.address.dead_queue)
        if found:
            return int(found.message_count)
        return 0 if found is None and self.keeps_dead else None

    async def scan_dead(self, pick: LetterPicker) -> None:
        await self.exists()
        await self._make_safe(self.address.dead_queue)
        if await self._reading.find("queue", self.address.dead_queue) is None:
            return
        # The count keeps a replay from meeting its own letters again. It may wrongly be 0.
        left = await self.count_dead() or BATCH
        channel = await self._reading.channel()
        try:
            while left > 0:
                page: dict[Message, int] = {}
                while len(page) < min(left, BATCH):
                    if (found := await channel.get(self.address.dead_queue)) is None:
                        left = 0
                        break
                    page[_message(DEAD, *found)] = found[0].delivery_tag
                left -= len(page)
                for message in await pick(list(page)):
                    channel.send("basic_ack", page[message])
            await channel.call("basic_qos")
        finally:
            # The others go back to the queue.
            channel.close()


def _properties(message: Message) -> pika.BasicProperties:
    return pika.BasicProperties(
        content_type="application/json" if message.body.startswith(b"{") else None,
        delivery_mode=2,
        message_id=message.id,
        timestamp=int(time.time()),
        headers=message.headers or None,
    )


def _message(lane: int, method: Any, properties: Any, body: bytes) -> Message:
    # Without an id, nothing tells a redelivery from an equal message, and both must become jobs.
    name = str(properties.message_id or uuid.uuid4().hex)
    return Message(body, str(method.routing_key), lane, name, properties.headers or {})
