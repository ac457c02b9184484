"""The clients of one address on Kafka. They block, so each of their three uses has a thread."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar, get_args

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from crawler.brokers.address import BrokerAddress
from crawler.brokers.base import BrokerDown
from crawler.brokers.kafka.librdkafka import client_config, error_text, log
from crawler.errors import ConfigError

T = TypeVar("T")
Use = Literal["read", "write", "ask"]

TIMEOUT = 10


class KafkaClients:
    """The librdkafka clients of one address, and the threads in which they are called."""

    def __init__(self, address: BrokerAddress, silence_limit: float) -> None:
        self.address = address
        self.group = address.options.get("group", f"fleet.{address.queue}")
        self.is_closed = False
        #: The latest that any client heard. It says why, where a call only times out.
        self.last_error = ""
        self._silence_limit = silence_limit
        self._inspectors: dict[str, Any] = {}
        self._threads = {use: ThreadPoolExecutor(1, f"kafka-{use}") for use in get_args(Use)}

    async def run(self, use: Use, function: Callable[..., T], *args: Any) -> T:
        try:
            thread = self._threads[use]
            return await asyncio.get_running_loop().run_in_executor(thread, function, *args)
        except KafkaException as error:
            raise self.down(error_text(error)) from None

    def down(self, cause: str) -> BrokerDown:
        address, detail = self.address, self.last_error and f"; {self.last_error}"
        return BrokerDown(
            f"Cannot use Kafka at {address} ({cause}{detail}). Check that it is up, and check "
            f"{address.setting}."
        )

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error.str()

    def make(self, kind: Any, group: str = "") -> Any:
        config = client_config(self.address, kind.__name__, group, self._silence_limit)
        try:
            return kind(config | {"error_cb": self._note_error, "logger": log})
        except KafkaException as error:
            raise ConfigError(
                f"{self.address.setting} has a wrong Kafka option: {error_text(error)}"
            ) from None

    def inspector_of(self, group: str) -> Any:
        """Reads a group's offsets without joining it. It belongs to the asking thread."""
        if group not in self._inspectors:
            self._inspectors[group] = self.make(Consumer, group)
        return self._inspectors[group]

    def metadata(self, topic: str | None = None) -> Any:
        try:
            return self.inspector_of(self.group).list_topics(topic, timeout=TIMEOUT)
        finally:
            # Lets ``_note_error`` hear why it failed.
            self.inspector_of(self.group).poll(0)

    def partitions(self, topic: str, may_be_hidden: bool = False) -> list[int]:
        found = self.metadata(topic).topics[topic]
        if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            is_hidden = found.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
            if not (is_hidden and may_be_hidden):
                raise KafkaException(found.error)
        return sorted(found.partitions)

    def read(self, reader: Any, topic: str, partition: int, offsets: range) -> Iterator[Any]:
        """The messages at these offsets, through an inspector."""
        if not offsets:
            return
        reader.assign([TopicPartition(topic, partition, offsets.start)])
        try:
            at = offsets.start
            while at < offsets.stop:
                if (raw := reader.poll(TIMEOUT)) is None:
                    raise self.down(f"the messages of {topic} do not come")
                if raw.error() and raw.error().code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(raw.error())
                if raw.error() or raw.offset() >= offsets.stop:
                    return
                at = raw.offset() + 1
                yield raw
        finally:
            reader.unassign()

    def unread(self, group: str, topic: str) -> dict[int, range]:
        """Each partition's offsets that the group has not committed."""
        consumer = self.inspector_of(group)
        partitions = [TopicPartition(topic, partition) for partition in self.partitions(topic)]
        unread = {}
        for one in consumer.committed(partitions, timeout=TIMEOUT) if partitions else ():
            low, high = consumer.get_watermark_offsets(one, timeout=TIMEOUT)
            unread[one.partition] = range(max(low, one.offset), high)
        return unread
