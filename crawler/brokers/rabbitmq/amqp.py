"""pika's callbacks as coroutines. Whatever goes wrong is a ``BrokerDown``.

aio-pika would do this for several times the CPU a message: see docs/benchmarks.md.
"""

import asyncio
import logging
import re
import ssl
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pika
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.exceptions import AMQPError

from crawler.brokers.address import BrokerAddress
from crawler.brokers.base import BrokerDown
from crawler.errors import ConfigError
from crawler.events import wait_until_set

# It logs a traceback for each failed connection, where we say what happened in one line.
logging.getLogger("pika").setLevel(logging.CRITICAL)

FORBIDDEN, NOT_FOUND, LOCKED, CONFLICT = 403, 404, 405, 406
OLDEST = (3, 13)
_CALL_TIMEOUT = 30


class Refused(BrokerDown):
    """A channel or connection that failed, with AMQP's code if the broker closed it."""

    def __init__(self, address: BrokerAddress, cause: BaseException | str) -> None:
        self.code: int = getattr(cause, "reply_code", 0)
        self.text = _gist(cause)
        advice = f"Check that it is up, and check {address.setting}."
        if re.search("access to (queue|exchange)", self.text):
            advice = f"Give the user of {address.setting} that right."
        elif "ACCESS_REFUSED" in self.text or "NOT_ALLOWED" in self.text:
            advice = f"Check the user, password and virtual host in {address.setting}."
        super().__init__(f"Cannot use RabbitMQ at {address.server} ({self.text}). {advice}")


def _gist(cause: Any) -> str:
    """pika wraps the socket's error in several of its own."""
    while isinstance(cause, BaseException):
        if text := getattr(cause, "reply_text", None):
            return str(text)
        inner = getattr(cause, "exceptions", None) or [getattr(cause, "exception", None)]
        nested = [part for part in (*cause.args, *inner) if isinstance(part, BaseException)]
        if not nested:
            return str(cause)[:300] or type(cause).__name__
        cause = nested[-1]
    return str(cause)


def _resolve(future: "asyncio.Future[Any]", result: Any) -> None:
    if not future.done():
        future.set_result(result)


@dataclass(eq=False)
class _Batch:
    unconfirmed: int = 0
    trouble: str = ""
    done: "asyncio.Future[Any]" = field(default_factory=asyncio.Future)


class Channel:
    """An AMQP channel whose calls and confirms can be awaited."""

    def __init__(self, address: BrokerAddress, raw: Any) -> None:
        self.raw = raw
        self._address = address
        self._error: Refused | None = None
        self._waiting: set[asyncio.Future[Any]] = set()
        self._published = 0
        self._unconfirmed: dict[int, _Batch] = {}
        self._on_empty: Callable[[None], None] = lambda _: None
        raw.add_on_close_callback(self._closed)
        raw.add_callback(lambda _: self._on_empty(None), [pika.spec.Basic.GetEmpty], False)

    @property
    def is_open(self) -> bool:
        return bool(self.raw.is_open)

    def _closed(self, _: Any, cause: BaseException) -> None:
        self._error = Refused(self._address, cause)
        for future in self._waiting:
            _resolve(future, self._error)

    def send(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return getattr(self.raw, method)(*args, **kwargs)
        except AMQPError as error:
            raise self._error or Refused(self._address, error) from None

    async def outcome(self, future: "asyncio.Future[Any]", seconds: float | None) -> Any:
        self._waiting.add(future)
        try:
            async with asyncio.timeout(seconds):
                result = await future
        except TimeoutError:
            self.close()
            raise Refused(self._address, f"no answer in {seconds} s") from None
        finally:
            self._waiting.discard(future)
        if isinstance(result, Refused):
            raise result
        return result

    async def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        future: asyncio.Future[Any] = asyncio.Future()
        self.send(method, *args, **kwargs, callback=lambda frame: _resolve(future, frame.method))
        return await self.outcome(future, _CALL_TIMEOUT)

    async def get(self, queue: str) -> tuple[Any, Any, bytes] | None:
        """The next message's method, properties and body."""
        future: asyncio.Future[Any] = asyncio.Future()
        self._on_empty = lambda _: _resolve(future, None)
        self.send("basic_get", queue, lambda _, *message: _resolve(future, message))
        found: tuple[Any, Any, bytes] | None = await self.outcome(future, _CALL_TIMEOUT)
        return found

    async def use_confirms(self) -> None:
        self.raw.add_on_return_callback(self._returned)
        await self.call("confirm_delivery", self._confirmed)

    async def publish(self, messages: Iterable[tuple[str, str, bytes, Any]]) -> str:
        """Each is an exchange, a key, a body and properties. Returns any trouble."""
        batch = _Batch()
        for exchange, key, body, properties in messages:
            self.send("basic_publish", exchange, key, body, properties, mandatory=True)
            self._published += 1
            self._unconfirmed[self._published] = batch
            batch.unconfirmed += 1
        if batch.unconfirmed:
            await self.outcome(batch.done, None)
        return batch.trouble

    def _returned(self, _: Any, method: Any, *content: Any) -> None:
        # It precedes the confirm, and does not say which one. Sending too much again is safe.
        for batch in set(self._unconfirmed.values()):
            batch.trouble = (
                f"a message is unroutable: no queue takes the key {method.routing_key!r} "
                f"from the exchange {method.exchange!r}. Create the queue, and bind it"
            )

    def _confirmed(self, frame: Any) -> None:
        method, last = frame.method, frame.method.delivery_tag
        tags = [tag for tag in self._unconfirmed if tag <= last] if method.multiple else [last]
        for batch in filter(None, (self._unconfirmed.pop(tag, None) for tag in tags)):
            if isinstance(method, pika.spec.Basic.Nack):
                batch.trouble = "a queue refused a message. See whether it is at its length limit"
            batch.unconfirmed -= 1
            if not batch.unconfirmed:
                _resolve(batch.done, None)

    def close(self) -> None:
        with suppress(AMQPError):
            self.raw.close()


class Connection:
    """An AMQP connection, made on first use to the first of the servers that answers."""

    def __init__(self, address: BrokerAddress, heartbeat: int) -> None:
        #: The broker's reason while it takes no messages from this connection.
        self.blocked = ""
        #: Known once it has connected.
        self.is_version_3 = False
        self._address = address
        self._heartbeat = heartbeat
        self._raw: Any = None
        self._gone = asyncio.Event()
        self._lock, self._ask_lock = asyncio.Lock(), asyncio.Lock()
        self._asking: Channel | None = None

    async def ask(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """One call at a time, since a refusal closes the channel."""
        async with self._ask_lock:
            if self._asking is None or not self._asking.is_open:
                self._asking = await self.channel()
            return await self._asking.call(method, *args, **kwargs)

    async def find(self, kind: str, name: str) -> Any:
        """What RabbitMQ says of a queue or exchange, or None if there is none."""
        try:
            return await self.ask(f"{kind}_declare", name, passive=True)
        except Refused as error:
            if error.code != NOT_FOUND or f"no {kind}" not in error.text:
                raise
            return None

    async def check_read(self, queue: str) -> None:
        """Raises ``Refused`` unless the user may read the queue. No message is delivered."""
        channel = await self.channel()
        try:
            # RabbitMQ looks at the user's rights first, and then refuses this priority.
            await channel.call(
                "basic_consume", queue, lambda *_: None, arguments={"x-priority": ""}
            )
        except Refused as error:
            if error.code != CONFLICT:
                raise
        finally:
            channel.close()

    async def channel(self) -> Channel:
        async with self._lock:
            if self._raw is None or not self._raw.is_open:
                await self._connect()
        opened: asyncio.Future[Any] = asyncio.Future()
        try:
            raw = self._raw.channel(on_open_callback=lambda _: _resolve(opened, None))
        except AMQPError as error:
            raise Refused(self._address, error) from None
        channel = Channel(self._address, raw)
        await channel.outcome(opened, _CALL_TIMEOUT)
        return channel

    async def _connect(self) -> None:
        for host, port in self._address.servers:
            if (failure := await self._try(host, port)) is None:
                return await self._check_version()
        raise Refused(self._address, failure or "no server")

    async def _check_version(self) -> None:
        about = self._raw.server_properties
        if about.get("product") != "RabbitMQ":
            return
        version = tuple(map(int, re.findall(r"\d+", str(about.get("version")))[:2]))
        self.is_version_3 = version[:1] == (3,)
        if (1,) < version < OLDEST:
            await self.close()
            raise ConfigError(
                f"{self._address.server} is RabbitMQ {about['version']}, and scrapy-fleet needs "
                f"{OLDEST[0]}.{OLDEST[1]} or later. Upgrade it, or change {self._address.setting}."
            )

    async def _try(self, host: str, port: int) -> BaseException | None:
        address, self.blocked = self._address, ""
        parameters = pika.ConnectionParameters(
            host,
            port,
            address.vhost,
            pika.PlainCredentials(*address.login),
            heartbeat=self._heartbeat,
            ssl_options=self._tls(host) if address.scheme == "amqps" else None,
            client_properties={"connection_name": "scrapy-fleet"},
        )
        outcome: asyncio.Future[BaseException | None] = asyncio.Future()
        self._gone = gone = asyncio.Event()
        self._raw = AsyncioConnection(
            parameters,
            on_open_callback=lambda _: _resolve(outcome, None),
            on_open_error_callback=lambda _, error: _resolve(outcome, error),
            on_close_callback=lambda *_: gone.set(),
            custom_ioloop=asyncio.get_running_loop(),
        )
        self._raw.add_on_connection_blocked_callback(self._note_blocking)
        self._raw.add_on_connection_unblocked_callback(self._note_blocking)
        return await outcome

    def _note_blocking(self, _: Any, frame: Any) -> None:
        self.blocked = getattr(frame.method, "reason", "")

    def _tls(self, host: str) -> pika.SSLOptions:
        options = self._address.options
        try:
            context = ssl.create_default_context(cafile=options.get("cafile"))
            if "certfile" in options:
                context.load_cert_chain(options["certfile"], options.get("keyfile"))
        except OSError as error:
            raise ConfigError(
                f"Cannot read the certificates that {self._address.setting} names ({error})."
            ) from None
        return pika.SSLOptions(context, host)

    async def close(self) -> None:
        if self._raw is not None and self._raw.is_open:
            self._raw.close()
            # The handshake also shows that the last acknowledgements have arrived.
            await wait_until_set(self._gone, 0.1 if self.blocked else 3)
