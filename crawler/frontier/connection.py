"""The connection to Redis: runs scripts, and waits out outages."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar, cast

import msgpack
from redis import exceptions
from redis.asyncio import RedisCluster

from crawler.errors import ConfigError, FleetError
from crawler.frontier import embedded, keys, scripts
from crawler.frontier.address import Address
from crawler.frontier.replies import RedisClient
from crawler.outage import WaitOut, retry

T = TypeVar("T")

CLUSTER_SHARDS = 16
_FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_PASSING = ("BUSY", "LOADING", "MASTERDOWN", "MISCONF", "NOREPLICAS", "READONLY", "UNBLOCKED")


def _may_pass(error: Exception) -> bool:
    """Whether to wait and call again. Any other refusal is a bug or a wrong set-up."""
    if type(error) is exceptions.ResponseError:
        return any(word in str(error) for word in _PASSING)
    return not isinstance(error, exceptions.NoPermissionError | exceptions.DataError)


async def _cancellable(call: Awaitable[T]) -> T:
    """Before Python 3.12 the client's ``wait_for`` can swallow a cancellation."""
    task = asyncio.current_task()
    assert task is not None
    requests = task.cancelling()
    try:
        return await call
    finally:
        if task.cancelling() > requests:
            raise asyncio.CancelledError


class _RedisOutage(WaitOut):
    meanwhile = "This worker keeps its jobs and waits for it."
    longest_pause = 0.5


class RedisConnection:
    """A connection to a Redis server, Sentinel or Cluster. ``client`` exists once it is open."""

    client: RedisClient

    def __init__(self, address: Address, replicas: int = 0) -> None:
        self.address = address
        self.shards = 1
        #: Set by a worker. A command fails at once instead.
        self.waits_out_outages = False
        self.outage = _RedisOutage("Redis", gives_up=lambda: not self.waits_out_outages)
        self._replicas = replicas
        self._offset = 0.0

    @property
    def is_cluster(self) -> bool:
        return isinstance(self.client, RedisCluster)

    @property
    def away_since(self) -> float | None:
        return self.outage.since

    @property
    def back_at(self) -> float:
        return self.outage.back_at

    def now(self) -> float:
        """Redis's clock in seconds, as of its last answer. Workers' clocks may disagree."""
        return time.time() + self._offset

    async def open(self) -> None:
        try:
            await self.revive()
            await self._connect()
        except (TypeError, ValueError) as error:
            raise ConfigError(f"REDIS_URL or REDIS_PARAMS has a wrong option: {error}") from None
        except _FAILURES as error:
            await self.close()
            raise self._unreachable(error) from None

    async def revive(self) -> None:
        if self.address.directory is not None:
            await asyncio.to_thread(embedded.ensure_server, self.address.directory)

    async def _connect(self) -> None:
        self.client = cast(RedisClient, self.address.client())
        server = await self.client.info("server")
        if int(str(server["redis_version"]).split(".")[0]) < 7:
            raise FleetError(
                f"Redis at {self.address} is {server['redis_version']}. Use 7.0 or later."
            )
        if "cluster" in (server.get("redis_mode"), server.get("server_mode")):
            await self.client.aclose()
            self.client = cast(RedisClient, self.address.cluster_client())
        while not all(meta := await self.client.hmget(keys.META, "format", "shards")):
            await self.client.hsetnx(keys.META, "format", keys.FORMAT)
            await self.client.hsetnx(keys.META, "shards", CLUSTER_SHARDS if self.is_cluster else 1)
        stored_format, self.shards = (int(value or 0) for value in meta)
        if stored_format > keys.FORMAT:
            raise FleetError(
                f"Redis at {self.address} holds crawls in format {stored_format}, and this version "
                f"reads up to {keys.FORMAT}. Upgrade scrapy-fleet. Nothing was changed."
            )

    def _unreachable(self, error: Exception) -> FleetError:
        if isinstance(error, exceptions.OutOfMemoryError):
            return FleetError(f"Redis at {self.address} is full. Raise its maxmemory.")
        advice = "Check REDIS_URL, or unset it to use the embedded server."
        if isinstance(error, exceptions.AuthenticationError):
            advice = "Check the user and password in REDIS_URL."
        cause = "no primary found" if self.address.sentinels else str(error).rstrip(".")
        return FleetError(f"Cannot reach Redis at {self.address} ({cause}). {advice}")

    async def close(self) -> None:
        if hasattr(self, "client"):
            with suppress(*_FAILURES):
                await self.client.aclose()

    async def persist(self, action: Callable[[], Awaitable[T]]) -> T:
        """Repeat ``action``, which must be safe to repeat, until Redis answers."""

        async def attempt() -> T:
            if self.away_since:
                with suppress(FleetError):
                    await self.revive()
            return await _cancellable(action())

        result = await retry(attempt, self.outage, _FAILURES, self._explain)
        # Any answer ends an outage, since the call that met it may have been cancelled.
        self.outage.leave(succeeded=True)
        return result

    def _explain(self, error: Exception) -> FleetError:
        if not _may_pass(error):
            raise FleetError(f"Redis at {self.address} refused a call: {error}") from error
        if not self.waits_out_outages:
            return self._unreachable(error)
        cause = type(error).__name__ if self.address.sentinels else error
        return FleetError(f"Redis at {self.address} is away ({cause}).")

    async def call(
        self, name: str, routing: Sequence[str], arguments: dict[str, Any], durable: bool = False
    ) -> dict[bytes, Any]:
        """Run a script. Text in the answer comes back as bytes, and an empty map as a list."""
        script = scripts.load(name)
        # Redis's msgpack knows no binary type.
        tail = (len(routing), *routing, msgpack.packb(arguments, use_bin_type=False))

        async def attempt() -> Any:
            send = (
                self._send_and_wait if durable and self._replicas else self.client.execute_command
            )
            try:
                return await send("EVALSHA", script.sha, *tail)
            except exceptions.NoScriptError:
                return await send("EVAL", script.source, *tail)

        reply: dict[bytes, Any] = msgpack.unpackb(await self.persist(attempt), raw=True)
        if now := reply.get(b"now"):
            self._offset = now / 1000 - time.time()
        return reply

    async def call_for(
        self,
        kind: type[T],
        name: str,
        routing: Sequence[str],
        arguments: dict[str, Any],
        durable: bool = False,
    ) -> T:
        """Like ``call``, for an answer of a ``kind`` such as those of ``replies.py``."""
        reply = await self.call(name, routing, arguments, durable)
        return cast(T, {field.decode(): value for field, value in reply.items()})

    def _node_of(self, key: str) -> dict[str, object]:
        client = self.client
        if isinstance(client, RedisCluster):
            return {"target_nodes": client.get_node_from_key(key)}
        return {}

    async def _send_and_wait(self, *command: Any) -> Any:
        # WAIT covers only its own connection's writes, which a pipeline guarantees.
        node = self._node_of(command[3])
        pipeline = self.client.pipeline(transaction=False)
        pipeline.execute_command(*command, **node)
        pipeline.execute_command("WAIT", self._replicas, 1000, **node)
        reply, copies = await pipeline.execute(raise_on_error=False)
        for result in (reply, copies):
            if isinstance(result, Exception):
                raise result
        if copies < self._replicas:
            raise exceptions.TimeoutError(
                f"{copies} of {self._replicas} replicas confirmed a write"
            )
        return reply

    async def scan(self, beside: str, pattern: str) -> AsyncIterator[list[bytes]]:
        """Batches of the keys that match, from the node that holds the key ``beside``."""
        node, cursor = self._node_of(beside), 0
        while True:
            cursor, batch = await self.client.scan(cursor, match=pattern, count=1000, **node)
            yield batch
            if isinstance(cursor, dict):
                (cursor,) = cursor.values()
            if not cursor:
                return

    async def eviction_policy(self) -> str:
        """The policy under which Redis may drop keys, or nothing if it never does."""
        options = {"target_nodes": RedisCluster.RANDOM} if self.is_cluster else {}
        memory = await self.persist(lambda: self.client.info("memory", **options))
        policy = str(memory.get("maxmemory_policy", "noeviction"))
        return "" if policy == "noeviction" else policy


@asynccontextmanager
async def connected(address: Address) -> AsyncIterator[RedisConnection]:
    """A connection for a command: any failure of Redis becomes a ``FleetError``."""
    redis = RedisConnection(address)
    try:
        await redis.open()
        yield redis
    except (exceptions.RedisError, exceptions.RedisClusterException) as error:
        raise redis._unreachable(error) from None
    finally:
        await redis.close()
