"""The topic that holds an address's dead letters on Kafka.

A letter is written before its message's offset is committed, so after a crash or a rebalance the
message comes again. Its letter then has the same id and partition, where we look for it first. A
transaction would need rights of its own, and would leave aborted copies in the log.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cachetools import FIFOCache
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from crawler.brokers.base import BATCH, DEAD, BrokerDown, LetterPicker, Message, Rejections
from crawler.brokers.kafka.bookmarks import Bookmarks
from crawler.brokers.kafka.clients import TIMEOUT, KafkaClients
from crawler.brokers.kafka.librdkafka import read_message
from crawler.brokers.kafka.writer import TopicWriter

logger = logging.getLogger(__name__)

#: How far back a letter is looked for. A consumer commits after each batch, of at most 2,000.
LOOK_BACK = 5000
#: How much is kept of a message that is too large. Its id says where the whole of it is.
_START = 10_000
#: Each group that rejects a message has its own reason, and its own letter.
_GROUP_HEADER = "fleet-group"


@dataclass
class _Tail:
    """What is known of the end of one partition."""

    ids: FIFOCache[str, None] = field(default_factory=lambda: FIFOCache(2 * LOOK_BACK))
    read_to: int = 0
    #: Letters that this process has written since.
    own: int = 0


class DeadTopic:
    """The Kafka topic that holds one address's dead letters."""

    def __init__(self, clients: KafkaClients, writer: TopicWriter) -> None:
        self._clients = clients
        self._writer = writer
        self._topic = clients.address.dead_queue
        #: Its offsets mark the letters that were replayed or purged.
        self._group = f"fleet.{self._topic}"
        self._bookmarks = Bookmarks(clients, writer, self._group, self._topic)
        self._tails: defaultdict[int, _Tail] = defaultdict(_Tail)
        self._may_read = True

    async def add(self, rejected: Rejections) -> None:
        """Returns once the topic has a letter for each message."""
        size = await self._writer.declare(self._topic)
        letters: defaultdict[int, list[Message]] = defaultdict(list)
        for message, headers in rejected:
            partition = (message.partition or 0) % size
            headers = headers | {_GROUP_HEADER: self._clients.group}
            letters[partition].append(
                replace(message, lane=DEAD, headers=headers, partition=partition)
            )
        for partition, own in letters.items():
            tail = self._tails[partition]
            try:
                await self._clients.run("ask", self._catch_up, partition, tail)
            except BrokerDown:
                # Someone may have deleted the topic.
                self._writer.forget(self._topic)
                raise
            new = [letter for letter in own if letter.id not in tail.ids]
            await self._write(new)
            tail.own += len(new)
            for letter in new:
                tail.ids[letter.id] = None

    async def _write(self, letters: Sequence[Message]) -> None:
        refusals = await self._writer.publish(letters) if letters else []
        if cut := [letter for letter, no in zip(letters, refusals, strict=True) if no]:
            starts = [replace(letter, body=letter.body[:_START]) for letter in cut]
            for refusal in filter(None, await self._writer.publish(starts)):
                raise self._clients.down(f"a dead letter cannot be kept: {refusal}")

    def _catch_up(self, partition: int, tail: _Tail) -> None:
        if not self._may_read:
            return
        # Not the dead letters' own group, which a consumer may have no right to use.
        group = self._clients.group
        reader, place = self._clients.inspector_of(group), TopicPartition(self._topic, partition)
        try:
            low, high = reader.get_watermark_offsets(place, timeout=TIMEOUT)
            if high < tail.read_to:
                # The topic was made again, and has none of the letters that we knew.
                tail.ids.clear()
                tail.read_to = tail.own = 0
            if high != tail.read_to + tail.own:
                start = max(low, tail.read_to, high - LOOK_BACK)
                for letter in self._read(reader, partition, range(start, high)):
                    if letter.headers.get(_GROUP_HEADER, group) == group:
                        tail.ids[letter.id] = None
            tail.read_to, tail.own = high, 0
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise
            self._may_read = False
            logger.warning(
                "This user may not read the topic %s, so a crash or a rebalance can write a dead "
                "letter twice. Grant it Read on that topic.",
                self._topic,
            )

    def _read(self, reader: Any, partition: int, offsets: range) -> Iterator[Message]:
        raws = self._clients.read(reader, self._topic, partition, offsets)
        return (read_message(raw, DEAD) for raw in raws)

    async def count(self) -> int:
        unread = await self._bookmarks.unread()
        return sum(map(len, unread.values()))

    async def scan_dead(self, pick: LetterPicker) -> None:
        """A log cannot lose one entry. The letters that stay are copied to its end instead."""
        clients = self._clients
        for partition, offsets in (await self._bookmarks.unread()).items():
            at, kept = offsets.start, []
            while at < offsets.stop:
                page, at = await clients.run("ask", self._page, partition, range(at, offsets.stop))
                taken = set(await pick(page))
                kept += [message for message in page if message not in taken]
                if taken:
                    for refusal in filter(None, await self._writer.publish(kept)):
                        raise clients.down(refusal)
                    kept = []
                    await self._bookmarks.skip_to({partition: at})

    def _page(self, partition: int, offsets: range) -> tuple[list[Message], int]:
        """A page, and the offset after it."""
        page, reader = offsets[:BATCH], self._clients.inspector_of(self._group)
        return list(self._read(reader, partition, page)), page.stop
