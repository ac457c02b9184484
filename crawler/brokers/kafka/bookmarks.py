"""Keeps a group's offsets for longer than Kafka does.

Kafka forgets the offsets of a group that has been idle for ``offsets.retention.minutes``, which is
7 days by default. Seeds that were fetched and letters that were purged would then come back.
"""

import logging
from collections.abc import Mapping

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from crawler.brokers.base import BrokerDown
from crawler.brokers.kafka.clients import TIMEOUT, KafkaClients
from crawler.brokers.kafka.librdkafka import place_of
from crawler.brokers.kafka.writer import TopicWriter

logger = logging.getLogger(__name__)

_HAS_MEMBERS = {KafkaError.UNKNOWN_MEMBER_ID, KafkaError.REBALANCE_IN_PROGRESS}


class Bookmarks:
    """The last message that a group settled in each partition of a topic, in a compacted topic.

    A bookmark counts only while that very message is at its offset, so it skips nothing in a topic
    that was deleted and made again.
    """

    def __init__(self, clients: KafkaClients, writer: TopicWriter, group: str, topic: str) -> None:
        self._clients = clients
        self._writer = writer
        self._group = group
        self._topic = topic
        self._store = f"{clients.address.queue}.offsets"
        self._is_restored = self._has_warned = False

    def _key(self, partition: int) -> bytes:
        return f"{self._topic}:{partition}:{self._group}".encode()

    async def unread(self) -> dict[int, range]:
        """Each partition's offsets that the group has not settled."""
        await self.restore()
        return await self._clients.run("ask", self._clients.unread, self._group, self._topic)

    async def skip_to(self, offsets: dict[int, int]) -> None:
        """Settle everything before these offsets, without joining the group."""
        clients = self._clients
        await clients.run("ask", self._commit, offsets)
        places = {
            partition: await clients.run("ask", self._place_at, partition, offset - 1)
            for partition, offset in offsets.items()
        }
        await self.save({partition: place for partition, place in places.items() if place})

    async def save(self, places: Mapping[int, str]) -> None:
        """Never fails: without a bookmark, messages can come again, and none is lost."""
        try:
            if places:
                await self._writer.declare(self._store, compacted=True)
                await self._clients.run("ask", self._write, places)
        except BrokerDown as error:
            if not self._has_warned:
                logger.warning(
                    "%s Without %s, what was read of %s comes again once Kafka forgets the offsets "
                    "of an idle group.",
                    *(error, self._store, self._topic),
                )
            self._has_warned = True

    def _write(self, places: Mapping[int, str]) -> None:
        producer, errors = self._clients.make(Producer), []
        for partition, place in places.items():
            key = self._key(partition)
            producer.produce(self._store, place, key, 0, lambda error, _: errors.append(error))
        if producer.flush(TIMEOUT / 4) or any(errors):
            raise self._clients.down("it did not take a bookmark")

    async def restore(self) -> None:
        """Commit the bookmark of each partition for which Kafka has no offset."""
        if not self._is_restored:
            await self._clients.run("ask", self._commit_forgotten)
            self._is_restored = True

    def _commit(self, offsets: dict[int, int]) -> None:
        if places := [TopicPartition(self._topic, *one) for one in offsets.items()]:
            self._clients.inspector_of(self._group).commit(offsets=places, asynchronous=False)

    def _commit_forgotten(self) -> None:
        try:
            self._commit(self._forgotten())
        except KafkaException as error:
            # The group has members, and they did this before they joined.
            if error.args[0].code() not in _HAS_MEMBERS:
                raise

    def _forgotten(self) -> dict[int, int]:
        clients, reader = self._clients, self._clients.inspector_of(self._group)
        asked = [TopicPartition(self._topic, one) for one in clients.partitions(self._topic)]
        known = reader.committed(asked, timeout=TIMEOUT) if asked else ()
        lacking = [one.partition for one in known if one.offset < 0]
        if not lacking or not clients.partitions(self._store, may_be_hidden=True):
            return {}
        stored = range(*reader.get_watermark_offsets(TopicPartition(self._store, 0), TIMEOUT))
        saved = {raw.key(): raw.value() for raw in clients.read(reader, self._store, 0, stored)}
        offsets = {}
        for partition in lacking:
            place = (saved.get(self._key(partition)) or b"").decode(errors="replace")
            match place.split(":"):
                case [_, _, at, _] if (
                    at.isdecimal() and self._place_at(partition, int(at)) == place
                ):
                    offsets[partition] = int(at) + 1
        return offsets

    def _place_at(self, partition: int, offset: int) -> str:
        """Empty if the partition has no such offset."""
        reader = self._clients.inspector_of(self._group)
        low, high = reader.get_watermark_offsets(TopicPartition(self._topic, partition), TIMEOUT)
        wanted = range(max(offset, low), min(offset + 1, high))
        return "".join(map(place_of, self._clients.read(reader, self._topic, partition, wanted)))
