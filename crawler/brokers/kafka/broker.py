"""A topic on Kafka, read by a consumer group."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from crawler.brokers.address import BrokerAddress, Purpose
from crawler.brokers.base import (
    BATCH,
    MAIN,
    Broker,
    BrokerDown,
    LetterPicker,
    Message,
    QueueDepth,
    Rejections,
)
from crawler.brokers.kafka.bookmarks import Bookmarks
from crawler.brokers.kafka.clients import TIMEOUT, KafkaClients
from crawler.brokers.kafka.dead_topic import DeadTopic
from crawler.brokers.kafka.librdkafka import error_text, read_message
from crawler.brokers.kafka.writer import TopicWriter

logger = logging.getLogger(__name__)

#: A partition is paused only once it has been unwanted for this long.
_SHORT_REST = 1
_BOOKMARK_EVERY = 600


class Kafka(Broker):
    """A Kafka topic and its consumer group."""

    def __init__(self, address: BrokerAddress, lease_seconds: float) -> None:
        # A broker allows no shorter session, unless it is told to.
        super().__init__(address, min(max(lease_seconds, 6), 240))
        self._clients = KafkaClients(address, self.silence_limit)
        self._writer = TopicWriter(self._clients)
        self._dead = DeadTopic(self._clients, self._writer)
        self._bookmarks = Bookmarks(self._clients, self._writer, self._clients.group, address.queue)
        #: The last message that was committed in each partition, until it has a bookmark.
        self._unsaved: dict[int, str] = {}
        self._saved_at = monotonic()
        self._consumer: Any = None
        self._wanted: Collection[int] = ()
        self._most = BATCH
        #: For each partition that is ours, whether it is paused. None until that is decided.
        self._paused: dict[int, bool | None] = {}
        self._wanted_at: dict[int, float] = {}
        self._handed: list[Message] = []
        #: The offsets to commit once what was handed out is settled.
        self._read_up_to: dict[int, int] = {}

    async def reach(self) -> None:
        await self._clients.run("ask", self._clients.metadata)

    async def exists(self) -> bool:
        return bool(await self._clients.run("ask", self._clients.partitions, self.address.queue))

    async def declare(self) -> None:
        self._writer.forget(self.address.queue)
        await self._declare()

    async def _declare(self) -> None:
        self.lanes = min(await self._writer.declare(self.address.queue), Broker.lanes)

    async def close(self) -> None:
        if not self._clients.is_closed:
            self._clients.is_closed = True
            with suppress(TimeoutError):
                await asyncio.wait_for(self._save_bookmarks(), TIMEOUT / 2)
            with suppress(BrokerDown, TimeoutError):
                await asyncio.wait_for(self._clients.run("read", self._leave), TIMEOUT)

    async def _save_bookmarks(self) -> None:
        places, self._unsaved, self._saved_at = self._unsaved, {}, monotonic()
        await self._bookmarks.save(places)

    def _leave(self) -> None:
        if self._consumer is not None:
            self._consumer.close()

    @property
    def stall(self) -> BrokerDown | None:
        return self._writer.stall

    async def publish(self, messages: Sequence[Message], direct: bool = False) -> list[str | None]:
        if self.address.purpose is Purpose.SPILL:
            await self._declare()
            messages = [replace(one, partition=one.lane % self.lanes) for one in messages]
        return await self._writer.publish(messages)

    @property
    def held(self) -> int:
        return len(self._handed)

    async def listen(self, lanes: Collection[int], most: int) -> None:
        await self._declare()
        await self._bookmarks.restore()
        if monotonic() - self._saved_at > _BOOKMARK_EVERY:
            await self._save_bookmarks()
        self._wanted, self._most = lanes, most

    def _lane_of(self, partition: int) -> int:
        return partition % self.lanes if self.address.purpose is Purpose.SPILL else MAIN

    async def receive(self, wait: float) -> list[Message]:
        now = monotonic()
        self._wanted_at |= dict.fromkeys(self._wanted, now)
        unwanted = {self._lane_of(p) for p, paused in self._paused.items() if not paused}
        unwanted -= set(self._wanted)
        # Pausing drops what was fetched ahead and resuming is slow, so a short rest skips both.
        if any(now - self._wanted_at.get(lane, 0) < _SHORT_REST for lane in unwanted):
            await asyncio.sleep(wait)
        elif not self._handed:
            await self._clients.run("read", self._poll, wait)
        return self._handed

    def _poll(self, wait: float) -> None:
        self._commit()
        if self._consumer is None:
            self._consumer = self._clients.make(Consumer, self._clients.group)
            self._consumer.subscribe(
                [self.address.queue], on_assign=self._on_assign, on_revoke=self._on_revoke
            )
        for partition, was_paused in self._paused.items():
            self._paused[partition] = pause = self._lane_of(partition) not in self._wanted
            if pause != was_paused:
                action = self._consumer.pause if pause else self._consumer.resume
                action([TopicPartition(self.address.queue, partition)])
        messages = []
        for raw in self._consumer.consume(self._most, wait):
            if (error := raw.error()) is None:
                messages.append(read_message(raw, self._lane_of(raw.partition())))
                self._read_up_to[raw.partition()] = raw.offset() + 1
            elif error.code() == KafkaError._PARTITION_EOF:
                # A transaction's marker takes an offset, and would count as lag for ever.
                self._read_up_to[raw.partition()] = raw.offset()
            elif error.str() != self._clients.last_error:
                self._clients.last_error = error.str()
                logger.warning("Kafka at %s: %s.", self.address, error.str())
        self._handed = messages

    def _on_assign(self, _: Any, partitions: list[TopicPartition]) -> None:
        self._paused = dict.fromkeys(one.partition for one in partitions)

    def _on_revoke(self, *_: Any) -> None:
        self._paused = {}

    async def settle(self, rejected: Rejections = ()) -> None:
        if rejected:
            await self._dead.add(rejected)
        if self._handed:
            await self._clients.run("read", self._commit)
            places = {message.partition or 0: message.id for message in self._handed}
            self._unsaved |= {one: places[one] for one in places.keys() - self._read_up_to.keys()}
            self._handed = []

    def _commit(self) -> None:
        """A partition that was taken away is read again by its new owner, from the last commit."""
        offsets = [
            TopicPartition(self.address.queue, partition, offset)
            for partition, offset in self._read_up_to.items()
            if partition in self._paused
        ]
        try:
            done = self._consumer.commit(offsets=offsets, asynchronous=False) if offsets else []
            self._read_up_to = {one.partition: one.offset for one in done if one.error}
        except KafkaException as error:
            # As during a rebalance, which only the next poll can complete.
            logger.debug("Kafka at %s will commit later: %s", self.address, error_text(error))
            if error.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise

    async def depths(self) -> list[QueueDepth]:
        unread = await self._bookmarks.unread()
        return [QueueDepth(self.address.queue, sum(map(len, unread.values())))] if unread else []

    async def purge(self) -> int:
        unread = await self._bookmarks.unread()
        ends = {number: offsets.stop for number, offsets in unread.items()}
        await self._bookmarks.skip_to(ends)
        return sum(map(len, unread.values()))

    async def count_dead(self) -> int:
        return await self._dead.count()

    async def scan_dead(self, pick: LetterPicker) -> None:
        await self._dead.scan_dead(pick)
