"""What RabbitMQ and Kafka have in common."""

import asyncio
import uuid
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from crawler.brokers.address import BrokerAddress
from crawler.errors import StoreUnavailable
from crawler.outage import OutagePolicy, waiting

#: Lanes of any queue. A spill queue has the lanes 0 to ``Broker.lanes - 1``.
MAIN, HIGH, DEAD = 0, 1, -1
SPILL_LANES = 8
#: The most messages that are read or published at a time.
BATCH = 500


class BrokerDown(StoreUnavailable):
    """A broker's failure to do something now. Nothing was acknowledged, so a retry is safe."""


@dataclass(slots=True, eq=False)
class Message:
    """One message, as it is published to a broker or read from one."""

    body: bytes
    #: Kafka's key; RabbitMQ's routing key, unless there is a ``route``.
    key: str = ""
    lane: int = MAIN
    #: The same each time the message is delivered, as far as the broker lets us tell.
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    headers: dict[str, Any] = field(default_factory=dict)
    route: str = ""
    #: On Kafka, where it was read or is to be written. None lets the key decide.
    partition: int | None = None


@dataclass(slots=True)
class QueueDepth:
    """How many messages and consumers one queue has."""

    queue: str
    #: Messages that no consumer has, or on Kafka the group's lag.
    ready: int
    consumers: int | None = None
    #: None where the broker does not say.
    unacknowledged: int | None = None


#: Messages that are to be dead letters, each with the headers that say why.
Rejections = Sequence[tuple[Message, dict[str, str]]]
#: Is shown a page of dead letters, and returns those to remove.
LetterPicker = Callable[[list[Message]], Awaitable[Collection[Message]]]


class Broker(ABC):
    """A queue or topic, with its lanes and dead letters. Any call may raise ``BrokerDown``."""

    lanes = SPILL_LANES
    #: Whether a rejected message is sure to be kept. Not so in a stranger's topology.
    keeps_dead = True

    def __init__(self, address: BrokerAddress, lease_seconds: float) -> None:
        self.address = address
        #: How long a silent consumer may keep its messages.
        self.silence_limit = lease_seconds

    @abstractmethod
    async def reach(self) -> None:
        """Connect, and change nothing."""

    @abstractmethod
    async def exists(self) -> bool: ...

    @abstractmethod
    async def declare(self) -> None:
        """Create what is missing, or see that it is there."""

    @abstractmethod
    async def close(self) -> None:
        """Never fails. Messages that were not settled go to another consumer."""

    @abstractmethod
    async def publish(self, messages: Sequence[Message], direct: bool = False) -> list[str | None]:
        """Return once the broker has confirmed them, with why it will never take any that it won't.

        With ``direct``, they go to this queue alone, whatever else is bound to its exchange.
        """

    @property
    @abstractmethod
    def stall(self) -> BrokerDown | None:
        """Why ``publish`` has not returned, if that is more than the usual wait."""

    @property
    @abstractmethod
    def held(self) -> int:
        """Messages that were delivered to this consumer and are not settled."""

    @abstractmethod
    async def listen(self, lanes: Collection[int], most: int) -> None:
        """Choose the lanes to read, and how many messages of each may be on their way."""

    @abstractmethod
    async def receive(self, wait: float) -> list[Message]:
        """What has come, or comes within ``wait``. Settle it before asking for more."""

    @abstractmethod
    async def settle(self, rejected: Rejections = ()) -> None:
        """Make dead letters of ``rejected``, with these headers if it can. Acknowledge the rest."""

    @abstractmethod
    async def depths(self) -> list[QueueDepth]:
        """One for each lane's queue that exists."""

    @abstractmethod
    async def count_dead(self) -> int | None:
        """None if the dead letters are somewhere unknown."""

    @abstractmethod
    async def scan_dead(self, pick: LetterPicker) -> None:
        """Show ``pick`` the dead letters that are there now."""

    @abstractmethod
    async def purge(self) -> int:
        """Drop the messages that wait, while nobody reads them. Returns their count."""

    async def is_empty(self) -> bool:
        return not any(depth.ready for depth in await self.depths())


async def deliver(
    broker: Broker, messages: Sequence[Message], policy: OutagePolicy, direct: bool = False
) -> list[str | None]:
    """Publish for as long as ``policy`` waits. What is only held up is not sent twice."""
    with waiting(policy) as wait:
        while messages:
            task = asyncio.create_task(broker.publish(messages, direct))
            try:
                while not (await asyncio.wait([task], timeout=0.5))[0]:
                    if stall := broker.stall:
                        await wait(stall)
            finally:
                task.cancel()
            try:
                return task.result()
            except BrokerDown as error:
                await wait(error)
        return []
