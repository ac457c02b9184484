"""The connection to Redis: runs scripts, and waits out outages."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar, cast

import msgpack
from redis import exceptions
from redis.asyncio import Redis, RedisCluster

from crawler.errors import ConfigError, FleetError
from crawler.frontier import cluster, embedded, keys, refusals, scripts
from crawler.frontier.address import Address
from crawler.frontier.refusals import FAILURES
from crawler.frontier.replies import RedisClient
from crawler.outage import WaitOut, retry

T = TypeVar("T")

CLUSTER_SHARDS = 16
#: How long a worker that is starting, and a command, wait for a slot that is moving.
_STARTING_WORKER_WAITS, _COMMAND_WAITS = 300, 3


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
    """Lasts while any call waits: the other slots of a Cluster may be answering."""

    longest_pause = 0.5
    _waiting = 0

    def join(self) -> None:
        self._waiting += 1

    def leave(self, succeeded: bool) -> None:
        self._waiting -= 1
        if succeeded:
            self.answered()

    def answered(self) -> None:
        if not self._waiting:
            super().leave(succeeded=True)


class RedisConnection:
    """A connection to a Redis server, Sentinel or Cluster. ``client`` exists once it is open."""

    client: RedisClient

    def __init__(self, address: Address, replicas: int = 0, for_worker: bool = True) -> None:
        self.address = address
        self.shards = 1
        self._format = keys.FORMAT
        #: Set by a worker. A command fails at once instead.
        self.waits_out_outages = False
        self.outage = _RedisOutage("Redis")
        if for_worker:
            self.outage.meanwhile = "This worker keeps its jobs and waits for it."
        self._for_worker = for_worker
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
        """When Redis last came back. While a part of it is still away, now."""
        return time.monotonic() if self.away_since else self.outage.back_at

    def now(self) -> float:
        """Redis's clock in seconds, as of its last answer. Workers' clocks may disagree."""
        return time.time() + self._offset

    async def open(self) -> None:
        try:
            await self.revive()
            await self._connect()
            await self.persist(self._read_format)
            if self._for_worker:
                await self.check_rights()
        except (TypeError, ValueError) as error:
            raise ConfigError(f"REDIS_URL or REDIS_PARAMS has a wrong option: {error}") from None
        except FAILURES as error:
            await self.close()
            raise refusals.explain(self.address, error) from None
        except FleetError:
            await self.close()
            raise

    async def revive(self) -> None:
        if self.address.directory is not None:
            await asyncio.to_thread(embedded.ensure_server, self.address.directory)

    async def _connect(self) -> None:
        self.client = cast(RedisClient, self.address.client())
        server = await self._describe_server()
        if int(str(server["redis_version"]).split(".")[0]) < 7:
            raise FleetError(
                f"Redis at {self.address} is {server['redis_version']}. Use 7.0 or later."
            )
        if "cluster" in (server.get("redis_mode"), server.get("server_mode")):
            await self.client.aclose()
            self.client = cast(RedisClient, self.address.cluster_client())

    async def _describe_server(self) -> dict[str, Any]:
        try:
            return await self.client.info("server")
        except exceptions.ResponseError:
            # No ACL can forbid HELLO.
            flat: Any = await self.client.execute_command("HELLO")
        hello = dict(zip(flat[::2], flat[1::2], strict=True))
        return {"redis_version": hello[b"version"].decode(), "redis_mode": hello[b"mode"].decode()}

    async def _read_format(self) -> None:
        while not all(meta := await self.client.hmget(keys.META, "format", "shards")):
            await self.client.hsetnx(keys.META, "format", keys.FORMAT)
            await self.client.hsetnx(keys.META, "shards", CLUSTER_SHARDS if self.is_cluster else 1)
        self._format, self.shards = (int(value or 0) for value in meta)
        if self._format > keys.FORMAT:
            raise FleetError(
                f"Redis at {self.address} holds crawls in format {self._format}, and this version "
                f"reads up to {keys.FORMAT}. Upgrade scrapy-fleet. Nothing was changed."
            )

    async def upgrade_format(self) -> None:
        """Have earlier releases refuse this Redis, since they would misread this one's jobs.

        Nothing is rewritten. Only a worker does it, so that a look at ``status`` locks nobody out.
        """
        if self._format < keys.FORMAT:
            await self.persist(lambda: self.client.hset(keys.META, "format", str(keys.FORMAT)))

    async def check_rights(self) -> None:
        """Refuse a user whose ACL would stop a script half-way, which could lose a job."""
        asked = {"commands": scripts.commands()}
        # Every shard, as each node of a Cluster has an ACL of its own.
        probes = (keys.Keys.of("", index, self.shards).alive("") for index in range(self.shards))
        for reply in await asyncio.gather(*(self.call("rights", [key], asked) for key in probes)):
            if missing := b", ".join(reply[b"missing"]).decode():
                raise refusals.forbidden(self.address, f"it may not run {missing}")

    async def close(self) -> None:
        if hasattr(self, "client"):
            with suppress(*FAILURES):
                await self.client.aclose()

    async def persist(self, action: Callable[[], Awaitable[T]]) -> T:
        """Repeat ``action``, which must be safe to repeat, until Redis answers."""
        began = time.monotonic()

        async def attempt() -> T:
            if self.away_since:
                with suppress(FleetError):
                    await self.revive()
            try:
                return await _cancellable(action())
            except exceptions.ResponseError as error:
                if refusals.is_from_a_replica(error):
                    await self._reconnect()
                raise

        result = await retry(attempt, self.outage, FAILURES, partial(self._outage_or_raise, began))
        # Any answer ends an outage, since the call that met it may have been cancelled.
        self.outage.answered()
        return result

    def _outage_or_raise(self, began: float, error: Exception) -> FleetError:
        """What to log while a call that ``began`` then waits. Raises if it must not wait."""
        if refusals.is_forbidden(error):
            raise refusals.forbidden(self.address, error) from None
        if not refusals.may_pass(error):
            raise FleetError(f"Redis at {self.address} refused a call: {error}") from error
        if cluster.is_moving(error):
            longest = _STARTING_WORKER_WAITS if self._for_worker else _COMMAND_WAITS
            if self.waits_out_outages or time.monotonic() < began + longest:
                return FleetError(f"Redis at {self.address} is moving a slot to another node.")
        if not self.waits_out_outages:
            raise refusals.explain(self.address, error) from None
        cause = type(error).__name__ if self.address.sentinels else error
        return FleetError(f"Redis at {self.address} is away ({cause}).")

    async def _reconnect(self) -> None:
        """After a switchover the address leads to the new primary, and open connections do not."""
        if isinstance(client := self.client, Redis):
            await client.connection_pool.update_active_connections_for_reconnect()
            await client.connection_pool.disconnect(inuse_connections=False)

    async def call(
        self, name: str, routing: Sequence[str], arguments: dict[str, Any], durable: bool = False
    ) -> dict[bytes, Any]:
        """Run a script. Text in the answer comes back as bytes, and an empty map as a list.

        A script may answer with a list beside the map, which comes back as ``attached``.
        """
        script = scripts.load(name)
        named = (*routing, cluster.absent_key(routing[-1])) if self.is_cluster else routing
        send = self._send_and_wait if durable and self._replicas else self.client.execute_command
        is_repeat = False

        async def attempt() -> Any:
            nonlocal is_repeat
            given = arguments | {"is_repeat": True} if is_repeat else arguments
            is_repeat = True
            # Redis's msgpack knows no binary type.
            tail = (len(named), *named, msgpack.packb(given, use_bin_type=False))
            try:
                try:
                    return await send("EVALSHA", script.sha, *tail)
                except exceptions.NoScriptError:
                    return await send("EVAL", script.source, *tail)
            except exceptions.NoPermissionError as error:
                # Redis 7.0 does not say which key.
                raise refusals.forbidden(self.address, f"{error}, for {routing[0]}") from None

        answer = await self.persist(attempt)
        packed, attached = answer if isinstance(answer, list) else (answer, None)
        reply: dict[bytes, Any] = msgpack.unpackb(packed, raw=True)
        if attached:
            reply[b"attached"] = attached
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

    def _node_of(self, key: str) -> dict[str, Any]:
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
        # Redirected, the script would go to one node and WAIT to another.
        options = {"allow_redirections": False} if node else {}
        reply, copies = await pipeline.execute(raise_on_error=False, **options)
        if cluster.is_moving(reply):
            await self._find_slot(command[2 + command[2]])
        for result in (reply, copies):
            if isinstance(result, Exception):
                raise result
        if copies < self._replicas:
            raise exceptions.TimeoutError(
                f"{copies} of {self._replicas} replicas confirmed a write"
            )
        return reply

    async def _find_slot(self, beside: str) -> None:
        """Teach the client which node has the key's slot. Raises while that is moving."""
        await self.client.exists(beside, cluster.absent_key(beside))

    async def scan(self, beside: str, pattern: str) -> AsyncIterator[list[bytes]]:
        """Batches of the keys that match, from the slot of ``beside``. Some may come twice."""
        while True:
            await self.persist(partial(self._find_slot, beside))
            node, cursor = self._node_of(beside), None
            while cursor != 0:
                cursor, batch = await self.client.scan(
                    cursor or 0, match=pattern, count=1000, **node
                )
                yield batch
                if isinstance(cursor, dict):
                    (cursor,) = cursor.values()
            if not node or await cluster.has_whole_slot(node["target_nodes"], beside):
                return

    async def info_of_primaries(self, *sections: str) -> dict[str, dict[str, Any]]:
        """Each one's INFO, by its address. Hosted services allow that where they forbid CONFIG."""
        client = self.client
        if not isinstance(client, RedisCluster):
            return {str(self.address): await client.info(*sections)}
        nodes = client.get_primaries()
        infos = await asyncio.gather(*(client.info(*sections, target_nodes=one) for one in nodes))
        return {node.name: info for node, info in zip(nodes, infos, strict=True)}

    async def memory(self) -> list[dict[str, Any]]:
        """What each primary says of its memory. Nothing without the right to ask."""

        async def ask() -> list[dict[str, Any]]:
            with suppress(exceptions.ResponseError):
                return list((await self.info_of_primaries("memory")).values())
            return []

        return await self.persist(ask)


@asynccontextmanager
async def connected(address: Address, replicas: int = 0) -> AsyncIterator[RedisConnection]:
    """A connection for a command: any failure of Redis becomes a ``FleetError``."""
    redis = RedisConnection(address, replicas, for_worker=False)
    try:
        await redis.open()
        yield redis
    except (exceptions.RedisError, exceptions.RedisClusterException) as error:
        raise refusals.explain(address, error) from None
    finally:
        await redis.close()
