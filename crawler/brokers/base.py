"""What RabbitMQ and Kafka have in common, and how to wait for either."""

import asyncio
import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeVar

from crawler.brokers.address import Address
from crawler.errors import StoreUnavailable
from crawler.stores.base import OutagePolicy

logger = logging.getLogger(__name__)
T = TypeVar("T")

#: Lanes of any queue. A spill queue has the lanes 0 to ``Broker.lanes - 1``.
MAIN, HIGH, DEAD = 0, 1, -1
SPILL_LANES = 8
#: The most messages that are read or published at a time.
BATCH = 500


class BrokerDown(StoreUnavailable):
    """The broker cannot do this now. Nothing was acknowledged, so trying again is safe."""


@dataclass(slots=True, eq=False)
class Message:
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
class Depth:
    queue: str
    #: Messages that no consumer has, or on Kafka the group's lag.
    ready: int
    consumers: int | None = None
    #: None where the broker does not say.
    unacknowledged: int | None = None


#: Messages that are to be dead letters, each with the headers that say why.
Rejections = Sequence[tuple[Message, dict[str, str]]]
#: Is shown a page of dead letters, and returns those to remove.
Sieve = Callable[[list[Message]], Awaitable[Collection[Message]]]


class Broker(ABC):
    """A queue or topic, with its lanes and dead letters. Any call may raise ``BrokerDown``."""

    lanes = SPILL_LANES
    #: Whether a rejected message is sure to be kept. Not so in a stranger's topology.
    keeps_dead = True

    def __init__(self, address: Address, lease_seconds: float) -> None:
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
    def holdup(self) -> BrokerDown | None:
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
    async def depths(self) -> list[Depth]:
        """One for each lane's queue that exists."""

    @abstractmethod
    async def count_dead(self) -> int | None:
        """None if the dead letters are somewhere unknown."""

    @abstractmethod
    async def sift(self, sieve: Sieve) -> None:
        """Show ``sieve`` the dead letters that are there now."""

    @abstractmethod
    async def purge(self) -> int:
        """Drop the messages that wait, while nobody reads them. Returns their count."""

    async def is_empty(self) -> bool:
        return not any(depth.ready for depth in await self.depths())


def build(address: Address, lease_seconds: float = 30, shared: Any = None) -> Broker:
    """Does no I/O. Brokers that are given the same dict as ``shared`` share their connections."""
    if address.is_kafka:
        from crawler.brokers.kafka.broker import Kafka

        return Kafka(address, lease_seconds)
    from crawler.brokers.rabbitmq.broker import RabbitMQ

    return RabbitMQ(address, lease_seconds, {} if shared is None else shared)


@asynccontextmanager
async def reached(address: Address, lease_seconds: float = 30) -> AsyncIterator[Broker]:
    broker = build(address, lease_seconds)
    try:
        await broker.reach()
        yield broker
    finally:
        await broker.close()


class Waiting(OutagePolicy):
    """Says once what is wrong, and waits for it to pass unless ``gives_up`` says otherwise."""

    def __init__(self, name: object, gives_up: Callable[[], bool] = lambda: False) -> None:
        self._name = name
        self._gives_up = gives_up
        self._since: float | None = None

    async def wait(self, error: StoreUnavailable) -> None:
        if self._gives_up():
            raise error
        if self._since is None:
            self._since = monotonic()
            logger.warning("%s Waiting for it; nothing is lost.", error)
        await asyncio.sleep(min(1, 0.1 + monotonic() - self._since))

    def leave(self, succeeded: bool) -> None:
        if succeeded and self._since is not None:
            logger.info("%s is back after %.0f s.", self._name, monotonic() - self._since)
            self._since = None


@contextmanager
def _spell(patience: OutagePolicy) -> Iterator[Callable[[BrokerDown], Awaitable[None]]]:
    """Gives a way to wait, and tells ``patience`` when the waiting begins and ends."""
    waited = succeeded = False

    async def wait(error: BrokerDown) -> None:
        nonlocal waited
        if not waited:
            waited = True
            patience.join()
        await patience.wait(error)

    try:
        yield wait
        succeeded = True
    finally:
        if waited:
            patience.leave(succeeded)


async def insist(action: Callable[[], Awaitable[T]], patience: OutagePolicy) -> T:
    with _spell(patience) as wait:
        while True:
            try:
                return await action()
            except BrokerDown as error:
                await wait(error)


async def deliver(
    broker: Broker, messages: Sequence[Message], patience: OutagePolicy, direct: bool = False
) -> list[str | None]:
    """Publish for as long as ``patience`` lasts. What is only held up is not sent twice."""
    with _spell(patience) as wait:
        while messages:
            task = asyncio.create_task(broker.publish(messages, direct))
            try:
                while not (await asyncio.wait([task], timeout=0.5))[0]:
                    if holdup := broker.holdup:
                        await wait(holdup)
            finally:
                task.cancel()
            try:
                return task.result()
            except BrokerDown as error:
                await wait(error)
        return []
