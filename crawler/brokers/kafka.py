"""A topic on Kafka. The client blocks, so each of its three uses has a thread."""

import asyncio
import logging
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from time import monotonic
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from crawler.brokers.address import Address, Purpose
from crawler.brokers.base import BATCH, DEAD, MAIN, Broker, BrokerDown, Depth, Message, Sieve
from crawler.brokers.librdkafka import ID_HEADER, client_config, error_text, log, read_message
from crawler.errors import ConfigError

logger = logging.getLogger(__name__)
T = TypeVar("T")

PARTITIONS = 8
_TIMEOUT = 10
#: A partition is paused only once it has been unwanted for this long.
_SHORT_REST = 1
_NEVER = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.INVALID_RECORD}


class Kafka(Broker):
    def __init__(self, address: Address, lease_seconds: float) -> None:
        # A broker allows no shorter session, unless it is told to.
        super().__init__(address, min(max(lease_seconds, 6), 240))
        self._threads = {use: ThreadPoolExecutor(1, f"kafka-{use}") for use in "rwa"}
        self._clients: list[Any] = []
        self._is_closed = False
        self._last_error = ""
        self._declared: set[str] = set()
        self._publishing_since: float | None = None
        self._consumer: Any = None
        self._wanted: Collection[int] = ()
        self._most = BATCH
        #: For each partition that is ours, whether it is paused. None until that is decided.
        self._paused: dict[int, bool | None] = {}
        self._wanted_at: dict[int, float] = {}
        self._handed: list[Message] = []
        #: The offsets to commit once what was handed out is settled.
        self._read_up_to: dict[int, int] = {}

    async def _run(self, use: str, function: Callable[..., T], *args: Any) -> T:
        """``use`` is r, w or a: reading, writing or asking."""
        try:
            thread = self._threads[use]
            return await asyncio.get_running_loop().run_in_executor(thread, function, *args)
        except KafkaException as error:
            raise self._down(error_text(error.args[0])) from None

    def _down(self, cause: str) -> BrokerDown:
        address, detail = self.address, self._last_error and f"; {self._last_error}"
        return BrokerDown(
            f"Cannot use Kafka at {address} ({cause}{detail}). Check that it is up, and check "
            f"{address.setting}."
        )

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()

    def _client(self, kind: Any, group: str = "") -> Any:
        config = client_config(self.address, kind.__name__, group, self.silence_limit)
        try:
            client = kind(config | {"error_cb": self._note_error, "logger": log})
        except KafkaException as error:
            raise ConfigError(
                f"{self.address.setting} has a wrong Kafka option: {error_text(error.args[0])}"
            ) from None
        self._clients.append(client)
        return client

    @property
    def _group(self) -> str:
        return self.address.options.get("group", f"fleet.{self.address.queue}")

    @cached_property
    def _inspector(self) -> Any:
        """Reads the group's offsets without joining it."""
        return self._client(Consumer, self._group)

    @cached_property
    def _dead_reader(self) -> Any:
        return self._client(Consumer, f"fleet.{self.address.dead_queue}")

    @cached_property
    def _producer(self) -> Any:
        return self._client(Producer)

    def _metadata(self, topic: str | None = None) -> Any:
        try:
            return self._inspector.list_topics(topic, timeout=_TIMEOUT)
        finally:
            # Lets ``_note_error`` hear why it failed.
            self._inspector.poll(0)

    def _partitions(self, topic: str) -> list[int]:
        found = self._metadata(topic).topics[topic]
        if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise KafkaException(found.error)
        return sorted(found.partitions)

    async def reach(self) -> None:
        await self._run("a", self._metadata)

    async def exists(self) -> bool:
        return bool(await self._run("a", self._partitions, self.address.queue))

    async def declare(self) -> None:
        await self._run("a", self._create, self.address.queue)

    def _create(self, topic: str) -> None:
        refusal = ""
        if self.address.may_declare and not self._partitions(topic):
            cluster = self._metadata()
            if cluster.controller_id in cluster.brokers:
                admin = self._client(AdminClient)
                new = NewTopic(topic, self.address.number("partitions", PARTITIONS))
                try:
                    admin.create_topics([new], request_timeout=_TIMEOUT)[topic].result()
                except KafkaException as error:
                    refusal = f" ({error_text(error.args[0])})"
            # A cluster that would not be told to may still make one when a producer asks.
            deadline = monotonic() + _TIMEOUT
            while not self._producer.list_topics(topic, timeout=_TIMEOUT).topics[topic].partitions:
                self._producer.poll(0.2)
                if monotonic() > deadline:
                    break
        if not (partitions := self._partitions(topic)):
            raise BrokerDown(
                f"Kafka at {self.address.server} has no topic {topic!r}{refusal}. Create it."
            )
        if topic == self.address.queue:
            self.lanes = min(len(partitions), Broker.lanes)
        self._declared.add(topic)

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            with suppress(BrokerDown, TimeoutError):
                await asyncio.wait_for(self._run("r", self._leave), _TIMEOUT)

    def _leave(self) -> None:
        if self._consumer is not None:
            self._consumer.close()

    @property
    def holdup(self) -> BrokerDown | None:
        since = self._publishing_since
        if since is not None and monotonic() - since > _TIMEOUT:
            return self._down(f"it has confirmed nothing for {_TIMEOUT} s")
        return None

    async def publish(self, messages: Sequence[Message], direct: bool = False) -> list[str | None]:
        for topic in {self._topic_for(message) for message in messages} - self._declared:
            await self._run("a", self._create, topic)
        return await self._run("w", self._produce, messages)

    def _topic_for(self, message: Message) -> str:
        return self.address.dead_queue if message.lane == DEAD else self.address.queue

    def _produce(self, messages: Sequence[Message]) -> list[str | None]:
        outcomes: dict[int, KafkaError | None] = {}

        def note(index: int, error: KafkaError | None, _: Any = None) -> None:
            outcomes[index] = error

        self._publishing_since = monotonic()
        try:
            for index, message in enumerate(messages):
                try:
                    self._send(message, partial(note, index))
                except KafkaException as error:
                    note(index, error.args[0])
            while len(outcomes) < len(messages):
                if self._is_closed:
                    raise self._down("the worker is stopping")
                self._producer.flush(0.2)
        finally:
            self._publishing_since = None
        errors = [outcomes[index] for index in range(len(messages))]
        for failure in errors:
            if failure is not None and failure.code() not in _NEVER:
                # After some errors an idempotent producer can never send again.
                self._clients.remove(self._producer)
                del self._producer
                self._declared.clear()
                raise KafkaException(failure)
        self._last_error = ""
        return [None if e is None else f"Kafka refuses it ({e.str()})" for e in errors]

    def _send(self, message: Message, on_delivery: Callable[..., None]) -> None:
        headers = message.headers | ({ID_HEADER: message.id} if message.lane == DEAD else {})
        options = {"headers": headers, "on_delivery": on_delivery}
        if self.address.purpose is Purpose.SPILL:
            options["partition"] = message.lane % self.lanes
        while not self._is_closed:
            with suppress(BufferError):
                topic, key = self._topic_for(message), message.key or None
                self._producer.produce(topic, message.body, key, **options)
                return
            self._producer.poll(0.1)

    @property
    def held(self) -> int:
        return len(self._handed)

    async def listen(self, lanes: Collection[int], most: int) -> None:
        if self.address.queue not in self._declared:
            await self.declare()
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
            await self._run("r", self._poll, wait)
        return self._handed

    def _poll(self, wait: float) -> None:
        self._commit()
        if self._consumer is None:
            self._consumer = self._client(Consumer, self._group)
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
            elif error.str() != self._last_error:
                self._last_error = error.str()
                logger.warning("Kafka at %s: %s.", self.address, error.str())
        self._handed = messages

    def _on_assign(self, _: Any, partitions: list[TopicPartition]) -> None:
        self._paused = dict.fromkeys(one.partition for one in partitions)

    def _on_revoke(self, *_: Any) -> None:
        self._paused = {}

    async def settle(self, rejected: Sequence[tuple[Message, dict[str, str]]] = ()) -> None:
        letters = [Message(m.body, m.key, DEAD, m.id, headers) for m, headers in rejected]
        refusals = await self.publish(letters) if letters else []
        # The start of one that is too large will do: its id says where the whole of it is.
        if cut := [letter for letter, no in zip(letters, refusals, strict=True) if no]:
            starts = [replace(letter, body=letter.body[:10_000]) for letter in cut]
            for refusal in filter(None, await self.publish(starts)):
                raise self._down(f"a dead letter cannot be kept: {refusal}")
        if self._handed:
            await self._run("r", self._commit)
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
            logger.debug(
                "Kafka at %s will commit later: %s", self.address, error_text(error.args[0])
            )
            if error.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise

    def _unread(self, client: Any, topic: str) -> dict[int, range]:
        """Each partition's offsets that the client's group has not committed."""
        partitions = [TopicPartition(topic, partition) for partition in self._partitions(topic)]
        unread = {}
        for one in client.committed(partitions, timeout=_TIMEOUT) if partitions else ():
            low, high = client.get_watermark_offsets(one, timeout=_TIMEOUT)
            unread[one.partition] = range(max(low, one.offset), high)
        return unread

    async def depths(self) -> list[Depth]:
        topic = self.address.queue
        unread = await self._run("a", lambda: self._unread(self._inspector, topic))
        return [Depth(topic, sum(map(len, unread.values())))] if unread else []

    async def purge(self) -> int:
        topic = self.address.queue
        unread = await self._run("a", lambda: self._unread(self._inspector, topic))
        ends = [TopicPartition(topic, number, offsets.stop) for number, offsets in unread.items()]
        await self._run("a", lambda: self._inspector.commit(offsets=ends, asynchronous=False))
        return sum(map(len, unread.values()))

    async def _unread_dead(self) -> dict[int, range]:
        topic = self.address.dead_queue
        return await self._run("a", lambda: self._unread(self._dead_reader, topic))

    async def count_dead(self) -> int:
        return sum(map(len, (await self._unread_dead()).values()))

    async def sift(self, sieve: Sieve) -> None:
        """A log cannot lose one entry. The letters that stay are copied to its end instead."""
        topic = self.address.dead_queue
        for partition, offsets in (await self._unread_dead()).items():
            at, kept = offsets.start, []
            while at < offsets.stop:
                page, at = await self._run("a", self._read_dead, partition, at, offsets.stop)
                taken = set(await sieve(page))
                kept += [message for message in page if message not in taken]
                if taken:
                    for refusal in filter(None, await self.publish(kept)):
                        raise self._down(refusal)
                    done, kept = [TopicPartition(topic, partition, at)], []
                    commit = partial(self._dead_reader.commit, offsets=done, asynchronous=False)
                    await self._run("a", commit)

    def _read_dead(self, partition: int, at: int, stop: int) -> tuple[list[Message], int]:
        """A page, and the offset after it."""
        self._dead_reader.assign([TopicPartition(self.address.dead_queue, partition, at)])
        page: list[Message] = []
        while at < stop and len(page) < BATCH:
            if (raw := self._dead_reader.poll(_TIMEOUT)) is None:
                raise self._down("its dead letters do not come")
            if raw.error() and raw.error().code() != KafkaError._PARTITION_EOF:
                raise KafkaException(raw.error())
            if raw.error() or raw.offset() >= stop:
                return page, stop
            page.append(read_message(raw, DEAD))
            at = raw.offset() + 1
        return page, at
