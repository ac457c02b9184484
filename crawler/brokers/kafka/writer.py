"""Creates an address's topics on Kafka, and produces to them."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from crawler.brokers.base import DEAD, BrokerDown, Message
from crawler.brokers.kafka.clients import TIMEOUT, KafkaClients
from crawler.brokers.kafka.librdkafka import ID_HEADER, error_text

logger = logging.getLogger(__name__)

PARTITIONS = 8
#: A broker gives these for a whole batch. They are final for a message that was sent alone.
_UNFIT = {
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError._INVALID_DIFFERENT_RECORD,
}
_OVER_OWN_LIMIT = KafkaError(KafkaError.MSG_SIZE_TOO_LARGE)


def _refusal(error: KafkaError) -> str:
    if error is _OVER_OWN_LIMIT:
        return "it is larger than the client's message.max.bytes, which the URL can raise"
    is_large = error.code() == KafkaError.MSG_SIZE_TOO_LARGE
    advice = "; see the topic's max.message.bytes" if is_large else ""
    return f"Kafka refuses it ({error.str()}{advice})"


class TopicWriter:
    """The producer of one address, which also creates its topics."""

    def __init__(self, clients: KafkaClients) -> None:
        self._clients = clients
        self._address = clients.address
        #: The count of partitions of each topic that is known to be there.
        self._sizes: dict[str, int] = {}
        self._publishing_since: float | None = None

    @cached_property
    def _producer(self) -> Any:
        return self._clients.make(Producer)

    def forget(self, topic: str) -> None:
        """Makes ``declare`` look again."""
        self._sizes.pop(topic, None)

    async def declare(self, topic: str, compacted: bool = False) -> int:
        """Returns its count of partitions."""
        if not (size := self._sizes.get(topic)):
            size = await self._clients.run("ask", self._create, topic, compacted)
            self._sizes[topic] = size
        return size

    def _create(self, topic: str, compacted: bool) -> int:
        clients, refusal = self._clients, ""
        if self._address.may_declare and not clients.partitions(topic):
            cluster = clients.metadata()
            if cluster.controller_id in cluster.brokers:
                admin = clients.make(AdminClient)
                new = NewTopic(topic, self._address.number("partitions", PARTITIONS))
                if compacted:
                    new = NewTopic(topic, 1, config={"cleanup.policy": "compact"})
                try:
                    admin.create_topics([new], request_timeout=TIMEOUT)[topic].result()
                except KafkaException as error:
                    refusal = f" ({error_text(error)})"
                    # Bookmarks are not worth the wait, nor of use in a topic that drops them.
                    if compacted and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                        raise
            # A cluster that would not be told to may still make one when a producer asks.
            deadline = monotonic() + TIMEOUT
            while not self._producer.list_topics(topic, timeout=TIMEOUT).topics[topic].partitions:
                self._producer.poll(0.2)
                if monotonic() > deadline:
                    break
            self._report_replicas(topic, len(cluster.brokers))
        if not (partitions := clients.partitions(topic)):
            raise BrokerDown(
                f"Kafka at {self._address.server} has no topic {topic!r}{refusal}. Create it."
            )
        return len(partitions)

    def _report_replicas(self, topic: str, brokers: int) -> None:
        partitions = self._clients.metadata(topic).topics[topic].partitions.values()
        if replicas := min((len(one.replicas) for one in partitions), default=0):
            logger.log(
                logging.WARNING if replicas == 1 < brokers else logging.INFO,
                "The new topic %s has a replication factor of %d, the cluster's "
                "default.replication.factor. For another, create the topic yourself.",
                *(topic, replicas),
            )

    @property
    def stall(self) -> BrokerDown | None:
        since = self._publishing_since
        if since is not None and monotonic() - since > TIMEOUT:
            return self._clients.down(f"it has confirmed nothing for {TIMEOUT} s")
        return None

    async def publish(self, messages: Sequence[Message]) -> list[str | None]:
        for topic in {self._topic_for(message) for message in messages}:
            await self.declare(topic)
        errors = await self._clients.run("write", self._produce, messages)
        return [None if error is None else _refusal(error) for error in errors]

    def _topic_for(self, message: Message) -> str:
        return self._address.dead_queue if message.lane == DEAD else self._address.queue

    def _produce(self, messages: Sequence[Message]) -> list[KafkaError | None]:
        errors = self._confirm(messages)
        for failure in errors:
            if failure is not None and failure.code() not in _UNFIT:
                # After some errors an idempotent producer can never send again.
                del self._producer
                self._sizes.clear()
                raise KafkaException(failure)
        self._clients.last_error = ""
        if len(messages) == 1:
            return errors
        pairs = zip(messages, errors, strict=True)
        return [None if error is None else self._produce([one])[0] for one, error in pairs]

    def _confirm(self, messages: Sequence[Message]) -> list[KafkaError | None]:
        outcomes: dict[int, KafkaError | None] = {}

        def note(index: int, error: KafkaError | None, _: Any = None) -> None:
            outcomes[index] = error

        self._publishing_since = monotonic()
        try:
            for index, message in enumerate(messages):
                try:
                    self._send(message, partial(note, index))
                except KafkaException as error:
                    # librdkafka words its own limit as the broker's.
                    is_own = error.args[0].code() == KafkaError.MSG_SIZE_TOO_LARGE
                    note(index, _OVER_OWN_LIMIT if is_own else error.args[0])
            while len(outcomes) < len(messages):
                if self._clients.is_closed:
                    raise self._clients.down("the worker is stopping")
                self._producer.flush(0.2)
        finally:
            self._publishing_since = None
        return [outcomes[index] for index in range(len(messages))]

    def _send(self, message: Message, on_delivery: Callable[..., None]) -> None:
        headers = message.headers | ({ID_HEADER: message.id} if message.lane == DEAD else {})
        options = {"headers": headers, "on_delivery": on_delivery}
        if message.partition is not None:
            options["partition"] = message.partition
        while not self._clients.is_closed:
            with suppress(BufferError):
                topic, key = self._topic_for(message), message.key or None
                self._producer.produce(topic, message.body, key, **options)
                return
            self._producer.poll(0.1)
