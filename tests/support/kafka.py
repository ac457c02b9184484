"""librdkafka's mock cluster in a process of its own. It speaks the protocol, and is not Kafka."""

import signal
import sys
from urllib.parse import urlencode

from confluent_kafka import Consumer, Producer, TopicPartition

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
    """Picks its own loopback ports, makes topics of four partitions, and keeps nothing on disk."""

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
