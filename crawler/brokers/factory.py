"""Makes the broker that an address names. Only that broker's client is imported."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from crawler.brokers.address import BrokerAddress
from crawler.brokers.base import Broker


def make_broker(
    address: BrokerAddress, lease_seconds: float = 30, shared: dict[Any, Any] | None = None
) -> Broker:
    """Does no I/O. Brokers that are given the same dict as ``shared`` share their connections."""
    if address.is_kafka:
        from crawler.brokers.kafka.broker import Kafka

        return Kafka(address, lease_seconds)
    from crawler.brokers.rabbitmq.broker import RabbitMQ

    return RabbitMQ(address, lease_seconds, {} if shared is None else shared)


@asynccontextmanager
async def connected_broker(
    address: BrokerAddress, lease_seconds: float = 30
) -> AsyncIterator[Broker]:
    broker = make_broker(address, lease_seconds)
    try:
        await broker.reach()
        yield broker
    finally:
        await broker.close()
