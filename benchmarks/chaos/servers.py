"""The Redis and the store of a chaos run, each process on a machine of its own."""

import os
import random
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis

from benchmarks.chaos.network import Network
from crawler.frontier.connection import CLUSTER_SHARDS
from crawler.frontier.keys import shard_prefix
from tests.support.databases import MongoServer
from tests.support.servers import RedisServer
from tests.support.wait import wait_for

#: After this many seconds of silence a node counts as failed.
NODE_TIMEOUT = 1
_TIMEOUTS = "socket_timeout=2&socket_connect_timeout=1"
_BUS_PORT = 7000


@contextmanager
def frozen(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


class Store(MongoServer):
    def __init__(self, network: Network, directory: Path):
        super().__init__(directory)
        self.machine = network.add_machine()
        self.host = self.machine.address
        self.url = f"mongodb://{self.host}:{self.port}/chaos"

    def command(self) -> list:
        command = super().command()
        command[command.index("--wiredTigerCacheSizeGB") + 1] = "2"
        # Frequent checkpoints leave little of the journal to replay after a kill.
        return [*self.machine.enter, *command, "--syncdelay", "10", "--quiet"]


class Node(RedisServer):
    """A Redis whose file outlasts a kill of the process, with no wait for the disk."""

    def __init__(self, network: Network, directory: Path, **config):
        super().__init__(directory, appendonly=True, **config)
        self.machine = network.add_machine()
        self.host = self.machine.address
        self.configure(bind=self.host, protected_mode="no")

    def _storage(self, appendonly: bool) -> dict:
        quick = {"appendfsync": "no", "auto_aof_rewrite_min_size": "16mb"}
        return super()._storage(appendonly) | quick | {"repl_backlog_size": "16mb"}

    def command(self) -> list:
        return [*self.machine.enter, *super().command()]

    def say(self, *command):
        """The answer to one command, as Redis gives it."""
        with self.client(decode_responses=True, protocol=2) as client:
            client.response_callbacks.clear()
            return client.execute_command(*command)


class Replicated:
    """Primaries that have one replica each."""

    nodes: list[Node]
    #: Each primary with its replica, as of the last ``wait_until_whole``.
    pairs: list[tuple[Node, Node]]

    def _agree(self) -> bool:
        raise NotImplementedError

    def _find_pairs(self) -> list[tuple[Node, Node]]:
        by_host, pairs = {node.host: node for node in self.nodes}, []
        for node in self.nodes:
            info = node.ask("INFO")
            if info.get("master_link_status") == "up" and not info["aof_rewrite_in_progress"]:
                primary = by_host[info["master_host"]]
                seen = primary.ask("INFO")
                if seen["role"] == "master" and seen.get("slave0", {}).get("state") == "online":
                    pairs.append((primary, node))
        return pairs

    def wait_until_whole(self) -> None:
        """Until every replica has what its primary had. Redis survives one fault at a time."""

        def is_whole() -> bool:
            with suppress(redis.RedisError):
                if 2 * len(pairs := self._find_pairs()) == len(self.nodes) and self._agree():
                    self.pairs = pairs
                    return True
            time.sleep(0.1)
            return False

        wait_for(is_whole, 90, "Redis to have all its replicas again")
        for primary, replica in self.pairs:
            offset = primary.ask("INFO")["master_repl_offset"]
            wait_for(lambda r=replica, o=offset: r.ask("INFO")["master_repl_offset"] >= o)


class Cluster(Replicated):
    """Three primaries and their replicas."""

    def __init__(self, stack: ExitStack, network: Network, directory: Path):
        config = {
            "cluster_enabled": "yes",
            "cluster_port": _BUS_PORT,
            "cluster_node_timeout": NODE_TIMEOUT * 1000,
            "cluster_replica_validity_factor": 0,
            "cluster_allow_replica_migration": "no",
        }
        self.nodes = [
            stack.enter_context(Node(network, directory / str(number), **config))
            for number in range(6)
        ]
        self.voters = self.nodes
        self._ids = {node: node.say("CLUSTER", "MYID") for node in self.nodes}
        for index, node in enumerate(self.nodes):
            node.say("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for index, node in enumerate(self.nodes[:3]):
            first, after = (16384 * share // 3 for share in (index, index + 1))
            node.say("CLUSTER", "ADDSLOTSRANGE", first, after - 1)
        for node in self.nodes[1:]:
            self.nodes[0].say("CLUSTER", "MEET", node.host, node.port, _BUS_PORT)
        for primary, replica in zip(self.nodes[:3], self.nodes[3:], strict=True):
            wait_for(lambda p=primary, r=replica: self._ids[p] in r.say("CLUSTER", "NODES"))
            replica.say("CLUSTER", "REPLICATE", self._ids[primary])
        self.wait_until_whole()

    def url(self) -> str:
        node = next(node for node in self.nodes if node.running)
        return f"redis://{node.host}:{node.port}?{_TIMEOUTS}"

    def _agree(self) -> bool:
        maps = [
            [(first, last, owner[2]) for first, last, owner, *_ in node.say("CLUSTER", "SLOTS")]
            for node in self.nodes
        ]
        return all(one == maps[0] for one in maps) and all(
            "cluster_state:ok" in node.say("CLUSTER", "INFO")
            and "fail" not in node.say("CLUSTER", "NODES")
            for node in self.nodes
        )

    def switch_over(self, replica: Node) -> None:
        def has_taken_over() -> bool:
            if replica.say("ROLE")[0] == "master":
                return True
            # A request lapses if the primary is slow to answer.
            with suppress(redis.ResponseError):
                replica.say("CLUSTER", "FAILOVER")
            time.sleep(0.5)
            return False

        wait_for(has_taken_over, message="the replica to take over")

    def move_slot(self, luck: random.Random) -> None:
        """Move one of the crawl's shards to another primary, as ``redis-cli --cluster`` does."""
        prefix = shard_prefix(luck.randrange(CLUSTER_SHARDS), CLUSTER_SHARDS)
        slot = self.nodes[0].say("CLUSTER", "KEYSLOT", prefix)
        ranges = self.nodes[0].say("CLUSTER", "SLOTS")
        owner = next(owner[2] for first, last, owner, *_ in ranges if first <= slot <= last)
        source = next(node for node in self.nodes if self._ids[node] == owner)
        target, third = luck.sample([node for node, _ in self.pairs if node is not source], 2)
        target.say("CLUSTER", "SETSLOT", slot, "IMPORTING", self._ids[source])
        source.say("CLUSTER", "SETSLOT", slot, "MIGRATING", self._ids[target])
        with source.client() as client:
            pause = luck.uniform(0, 0.5)
            while count := source.say("CLUSTER", "COUNTKEYSINSLOT", slot):
                asked = ("CLUSTER", "GETKEYSINSLOT", slot, count // 2 + 10)
                if keys := client.execute_command(*asked):
                    client.migrate(target.host, target.port, keys, 0, 30_000)
                time.sleep(pause := pause / 2)
        for node in (target, source, third):
            node.say("CLUSTER", "SETSLOT", slot, "NODE", self._ids[target])


class _Sentinel(Node):
    def _storage(self, appendonly: bool) -> dict:
        return {}

    def command(self) -> list:
        return [*super().command(), "--sentinel"]


class Sentinels(Replicated):
    """A primary, its replica and a sentinel."""

    def __init__(self, stack: ExitStack, network: Network, directory: Path):
        self.nodes = primary, replica = [Node(network, directory / name) for name in "ab"]
        replica.configure(replicaof=(primary.host, primary.port))
        self._sentinel = sentinel = _Sentinel(network, directory / "sentinel")
        sentinel.configure(sentinel=("monitor", "fleet", primary.host, primary.port, 1))
        sentinel.configure(sentinel=("down-after-milliseconds", "fleet", NODE_TIMEOUT * 1500))
        sentinel.configure(sentinel=("failover-timeout", "fleet", 3000))
        self.voters = [*self.nodes, sentinel]
        for node in self.nodes:
            stack.enter_context(node)
        wait_for(self._find_pairs, message="the replica to follow")
        stack.enter_context(sentinel)
        self.wait_until_whole()

    def url(self) -> str:
        return f"redis+sentinel://{self._sentinel.host}:{self._sentinel.port}/fleet?{_TIMEOUTS}"

    def _agree(self) -> bool:
        with self._sentinel.client() as client:
            seen = [client.sentinel_master("fleet"), *client.sentinel_slaves("fleet")]
        is_linked = all(one.get("master-link-status", "ok") == "ok" for one in seen)
        return is_linked and [one["flags"] for one in seen] == ["master", "slave"]


TOPOLOGIES = {"cluster": Cluster, "sentinel": Sentinels}
