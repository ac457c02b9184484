"""The exchanges, queues and bindings of one address on RabbitMQ, and where a message goes."""

from dataclasses import dataclass
from typing import Any

from crawler.brokers.address import BrokerAddress, Purpose
from crawler.brokers.base import DEAD, HIGH, MAIN, SPILL_LANES, Message
from crawler.config.options import parse_duration

DELIVERY_LIMIT = 20


@dataclass
class Topology:
    """The exchanges, queues and bindings of one address."""

    address: BrokerAddress
    #: Someone else made the queue, so it is used as it is, and has no lanes.
    is_foreign: bool = False
    is_version_3: bool = False

    @property
    def unlimited(self) -> dict[str, Any]:
        """The arguments of a queue that never gives up on a message."""
        # Version 3 takes -1 for 0. With no limit at all, an upgrade to 4 would bring one of 20.
        limit = 2**31 - 1 if self.is_version_3 else -1
        return {"x-queue-type": "quorum", "x-delivery-limit": limit}

    @property
    def exchange(self) -> str:
        return self.address.options.get("exchange", "" if self.is_foreign else self.address.queue)

    @property
    def dead_exchange(self) -> str:
        """It is also how we know a queue for our own."""
        return f"{self.address.queue}.dead"

    @property
    def lanes(self) -> dict[str, int]:
        """The queues to read, each with its lane."""
        queue, purpose = self.address.queue, self.address.purpose
        if purpose is Purpose.SPILL:
            return {queue: MAIN} | {f"{queue}.{lane}": lane for lane in range(1, SPILL_LANES)}
        if purpose is Purpose.RECORDS or self.is_foreign:
            return {queue: MAIN}
        groups = {f"{queue}.{group}": MAIN for group in self.address.groups}
        return {f"{queue}.high": HIGH, queue: MAIN} | groups

    def exchanges(self) -> list[tuple[str, str, dict[str, Any]]]:
        """Each is a name, a type and arguments."""
        if self.is_foreign or self.address.purpose is Purpose.SPILL:
            return []
        rest = f"{self.address.queue}.rest"
        if self.address.purpose is Purpose.RECORDS:
            return [(self.dead_exchange, "fanout", {}), (self.exchange, "topic", {})]
        seeds = (self.exchange, "topic", {"alternate-exchange": rest})
        return [(self.dead_exchange, "fanout", {}), (rest, "fanout", {}), seeds]

    def queues(self) -> dict[str, dict[str, Any]]:
        """Each with its arguments."""
        address = self.address
        if address.purpose is Purpose.SPILL:
            return dict.fromkeys(self.lanes, self.unlimited)
        if self.is_foreign:
            return {}
        arguments = {
            "x-queue-type": "quorum",
            "x-delivery-limit": address.number("delivery_limit", DELIVERY_LIMIT),
            "x-dead-letter-exchange": self.dead_exchange,
            # Without these two, a message may be lost on its way to the dead-letter queue.
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
        }
        if ttl := address.options.get("ttl"):
            arguments["x-message-ttl"] = round(parse_duration(ttl, "ttl") * 1000)
        # Listing dead letters delivers them, which must not use them up.
        return {address.dead_queue: self.unlimited} | dict.fromkeys(self.lanes, arguments)

    def bindings(self) -> list[tuple[str, str, str]]:
        """Each is a queue, an exchange and a key."""
        address, queue = self.address, self.address.queue
        if not self.exchanges():
            return []
        dead = (address.dead_queue, self.dead_exchange, "")
        if address.purpose is Purpose.RECORDS:
            return [dead, (queue, self.exchange, "#")]
        # An exchange that was there before has no alternate exchange of ours.
        own = address.options.get("routing_key")
        return [
            dead,
            (queue, self.exchange, own) if own else (queue, f"{queue}.rest", ""),
            (f"{queue}.high", self.exchange, "#.high"),
            *(
                (f"{queue}.{group}", self.exchange, f"#.{domain}")
                for group, domains in address.groups.items()
                for domain in domains
            ),
        ]

    def route(self, message: Message, direct: bool) -> tuple[str, str]:
        """The exchange and the routing key."""
        address = self.address
        if message.lane == DEAD:
            return "", address.dead_queue
        if address.purpose is Purpose.SPILL:
            return "", f"{address.queue}.{message.lane}" if message.lane else address.queue
        if direct or not self.exchange:
            return "", address.queue
        # AMQP allows 255 bytes, and a host's end is what the bindings look at.
        key = (message.route or message.key).encode()[-240:].decode(errors="ignore")
        if message.lane == HIGH and not self.is_foreign:
            return self.exchange, f"{key}.high"
        return self.exchange, address.options.get("routing_key", key)
