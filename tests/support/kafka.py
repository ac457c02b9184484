"""librdkafka's mock cluster. It speaks the protocol, and is not Kafka."""

import ctypes
import signal
import sys
from urllib.parse import urlencode

import psutil
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from tests.support.servers import Server

_CLUSTER = """
import pathlib, confluent_kafka
cluster = confluent_kafka.Producer({"test.mock.num.brokers": 3})
brokers = cluster.list_topics(timeout=60).brokers.values()
pathlib.Path("draft").write_text(",".join(f"{one.host}:{one.port}" for one in brokers))
pathlib.Path("draft").rename("brokers")
while True:
    cluster.poll(1)
"""


class KafkaServer(Server):
    """A process that picks its own ports, makes topics of four partitions, and uses no disk."""

    stop_signal = signal.SIGKILL

    def command(self) -> list:
        return [sys.executable, "-c", _CLUSTER]

    def ready(self) -> bool:
        return (self.directory / "brokers").exists()

    @property
    def brokers(self) -> str:
        return (self.directory / "brokers").read_text()

    def url(self, topic: str = "", **options) -> str:
        # The mock takes a whole session over each rebalance, and 3 s over the first.
        quick = {"session.timeout.ms": 4000, "heartbeat.interval.ms": 300}
        return f"kafka://{self.brokers}/{topic}?{urlencode(quick | options)}"

    def put(self, topic: str, *bodies: bytes | str) -> None:
        producer = Producer({"bootstrap.servers": self.brokers, "message.max.bytes": 4_000_000})
        for body in bodies:
            producer.produce(topic, body)
        assert producer.flush(60) == 0

    def copy(self, messages: list, later_by: int = 0) -> None:
        """Write what ``peek`` gave to the same partitions, stamped so many milliseconds later."""
        producer = Producer({"bootstrap.servers": self.brokers})
        for one in messages:
            place = {"partition": one.partition(), "timestamp": one.timestamp()[1] + later_by}
            producer.produce(one.topic(), one.value(), one.key(), **place)
        assert producer.flush(60) == 0

    def peek(self, topic: str) -> list:
        """Every message in the log, whoever has consumed it."""
        config = {"bootstrap.servers": self.brokers, "group.id": "peek", "fetch.wait.max.ms": 10}
        consumer = Consumer(config | {"enable.partition.eof": True, "enable.auto.commit": False})
        partitions = consumer.list_topics(topic, timeout=60).topics[topic].partitions
        consumer.assign([TopicPartition(topic, partition, 0) for partition in partitions])
        found, ended = [], set()
        while len(ended) < len(partitions):
            message = consumer.poll(60)
            if message.error():
                ended.add(message.partition())
            else:
                found.append(message)
        consumer.close()
        return found

    def bodies(self, topic: str) -> list[bytes]:
        return [message.value() for message in self.peek(topic)]


class FaultyKafka(KafkaServer):
    """The same mock inside this process, where its C interface can make it fail or lag."""

    PRODUCE, FETCH, LIST_OFFSETS, OFFSET_COMMIT = 0, 1, 2, 8

    def start(self):
        loaded = {one.path for one in psutil.Process().memory_maps() if "/librdkafka" in one.path}
        self._library = library = ctypes.CDLL(min(loaded))
        library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        self._handle = ctypes.c_void_p(library.rd_kafka_new(0, None, None, ctypes.c_size_t(0)))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._handle, 1))
        return self

    def stop(self) -> None:
        self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        self._library.rd_kafka_destroy(self._handle)

    @property
    def brokers(self) -> str:
        return self._library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()

    def fail(self, request: int, *codes: int) -> None:
        """Answer the next requests of this kind with these errors."""
        self._library.rd_kafka_mock_push_request_errors_array(
            self._cluster, request, ctypes.c_size_t(len(codes)), (ctypes.c_int * len(codes))(*codes)
        )

    def mend(self, request: int) -> None:
        self._library.rd_kafka_mock_clear_request_errors(self._cluster, request)

    def hide(self, topic: str) -> None:
        """Say that there is no such topic. The mock cannot delete one."""
        unknown = KafkaError.UNKNOWN_TOPIC_OR_PART
        self._library.rd_kafka_mock_topic_set_error(self._cluster, topic.encode(), unknown)

    def lag(self, milliseconds: int) -> None:
        self._library.rd_kafka_mock_broker_set_rtt(self._cluster, 1, milliseconds)
