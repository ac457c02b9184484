"""librdkafka's settings, errors and messages."""

import logging
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from crawler.brokers.address import BrokerAddress
from crawler.brokers.base import DEAD, Message
from crawler.errors import ConfigError

#: The client logs each failed connection, where we say what happened once.
log = logging.getLogger("librdkafka")
log.setLevel(logging.CRITICAL + 1)

#: The header that keeps a message's id when it is copied to another offset.
ID_HEADER = "fleet-id"
#: More than any record or job, with its envelope.
_LARGEST_MESSAGE = 32 * 1024 * 1024
#: What keeps a message from being lost, so that a URL may not change it.
_FIXED = {
    "Producer": {"enable.idempotence": True, "acks": "all"},
    "Consumer": {
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
        "allow.auto.create.topics": False,
        "partition.assignment.strategy": "range,roundrobin",
        "group.protocol": "classic",
    },
}


def client_config(
    address: BrokerAddress, kind: str, group: str, session_seconds: float
) -> dict[str, Any]:
    """``kind`` is the name of the client's class."""
    given = {name: value for name, value in address.options.items() if "." in name}
    for name in given.keys() & {*_FIXED["Producer"], *_FIXED["Consumer"], "group.id"}:
        advice = "Use group=NAME." if name == "group.id" else "Take it out of the URL."
        raise ConfigError(f"{address.setting} cannot set {name}, which scrapy-fleet sets. {advice}")
    config: dict[str, Any] = {
        "bootstrap.servers": address.hosts,
        "client.id": "scrapy-fleet",
        "reconnect.backoff.max.ms": 2000,
    }
    if address.user:
        config |= {"security.protocol": "sasl_ssl", "sasl.mechanisms": "PLAIN"}
        config |= {"sasl.username": address.user, "sasl.password": address.password}
    if kind == "Producer":
        # The partitioner of Java's client, so that a host has one partition whoever produces.
        config |= {"partitioner": "murmur2_random", "compression.type": "lz4"}
        # The client's own limit is 1 MB, before compression. The topic's limit is to decide.
        config["message.max.bytes"] = _LARGEST_MESSAGE
    elif kind == "Consumer":
        config |= {
            "group.id": group,
            "session.timeout.ms": int(session_seconds * 1000),
            "heartbeat.interval.ms": 1000,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 100,
            "queued.max.messages.kbytes": 8192,
        }
    return config | given | _FIXED.get(kind, {})


def error_text(exception: KafkaException) -> str:
    error = exception.args[0]
    return str(error.str() if isinstance(error, KafkaError) else error)


def place_of(raw: Any) -> str:
    """With the time, it stays unique when a topic is deleted and made again."""
    return f"{raw.topic()}:{raw.partition()}:{raw.offset()}:{raw.timestamp()[1]}"


def read_message(raw: Any, lane: int) -> Message:
    pairs = (raw.headers() or ()) if lane == DEAD else ()
    headers = {name: (value or b"").decode(errors="replace") for name, value in pairs}
    key = (raw.key() or b"").decode(errors="replace")
    name = headers.get(ID_HEADER) or place_of(raw)
    return Message(raw.value() or b"", key, lane, name, headers, partition=raw.partition())
