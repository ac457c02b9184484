"""A Cluster grows: a new node takes over slots, a key at a time, while a crawl is under way."""

import asyncio
from contextlib import contextmanager

import pytest
from redis.crc import key_slot

from crawler.errors import FleetError
from crawler.frontier import keys
from crawler.frontier.address import Address
from crawler.frontier.connection import connected
from tests.support import crawls
from tests.support.servers import RedisCluster, RedisServer, free_port
from tests.support.wait import wait_for

HOME = keys.shard_prefix(0, 16)


class GrowingCluster:
    """Three primaries, and a fourth that has no slot yet."""

    def __init__(self, cluster, new):
        self.url, self.new, self.nodes = cluster.url, new, [*cluster.nodes, new]
        first = cluster.nodes[0]
        bus = first.ask("CONFIG GET", "cluster-port")["cluster-port"]
        new.ask("CLUSTER", "MEET", first.host, first.port, bus)
        wait_for(self._is_formed, message="the nodes to know each other")

    def _is_formed(self):
        return all(
            "cluster_state:ok" in node.ask("CLUSTER", "INFO")
            and node.ask("CLUSTER", "NODES").count("master") == len(self.nodes)
            for node in self.nodes
        )

    def _owner(self, slot):
        slots = self.nodes[0].ask("CLUSTER", "SLOTS")
        port = next(owner[1] for first, last, owner, *_ in slots if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    @contextmanager
    def moving(self, *beside, share=0.5):
        """Holds the slots of these keys with ``share`` of their keys on the new node."""
        owners = {slot: self._owner(slot) for slot in {key_slot(key.encode()) for key in beside}}
        new_id = self.new.ask("CLUSTER", "MYID")
        for slot, old in owners.items():
            self.new.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", old.ask("CLUSTER", "MYID"))
            old.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", new_id)
            self._migrate(old, slot, share)
        yield
        for slot, old in owners.items():
            self._migrate(old, slot, 1)
            for node in (self.new, old):
                node.ask("CLUSTER", "SETSLOT", slot, "NODE", new_id)

    def _migrate(self, old, slot, share):
        with old.client() as client:
            names = client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 100_000)
            if names := names[: int(len(names) * share)]:
                client.migrate(self.new.host, self.new.port, names, 0, 10_000)


@pytest.fixture
def cluster(tmp_path, fleet):
    new = RedisServer(tmp_path / "new", cluster_enabled="yes", cluster_port=free_port())
    with RedisCluster(tmp_path / "cluster") as three, new:
        fleet.settings["REDIS_URL"] = three.url
        yield GrowingCluster(three, new)


def test_a_crawl_waits_while_its_slots_move_and_goes_on_with_the_same_run(fleet, site, cluster):
    site.build(pages=120, hosts=2)
    held = site.hold("/page/8")
    # The move outlasts the leases.
    running = crawls.start_workers(fleet, 2, FLEET_LEASE_SECONDS=3)
    site.wait_for_requests(1, "/page/8")
    shards = [keys.shard_prefix(keys.shard_index(site.host(n), 16), 16) for n in range(2)]
    with cluster.moving(HOME, *shards, keys.META, "walk:start_urls"):
        workers = [*running, late := fleet.start_worker()]
        for worker in workers:
            worker.wait_for_log("is moving")
        status = fleet.run("status", fleet.name)
        assert (status.returncode, status.stdout) == (1, "") and "is moving" in status.stderr
        assert all(worker.running for worker in workers)
    late.wait_for_log("joined the crawl")
    held.set()
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert not any("are void" in worker.log for worker in workers)
    assert sorted(item["url"] for item in fleet.items()) == sorted(site.urls)
    assert len(site.hits("/page/8")) == 1
    assert crawls.status(fleet)["done"] == len(site.urls)


def test_a_scan_finds_the_keys_that_move_while_it_runs(cluster):
    names = {f"{HOME}{number}".encode() for number in range(5000)}

    async def scan():
        async with connected(Address.parse(cluster.url)) as redis:
            await redis.client.mset(dict.fromkeys(names, 1))
            batches = redis.scan(HOME, "fleet:{*")
            found = set(await anext(batches))
            with cluster.moving(HOME):
                assert found < names
            return found | {name async for batch in batches for name in batch}

    assert asyncio.run(scan()) == names


def test_a_write_that_replicas_must_confirm_is_never_confirmed_by_another_node(cluster, tmp_path):
    async def write():
        async with connected(Address.parse(cluster.url), replicas=1) as redis:
            assert await redis.call("level", [HOME], {}, durable=True)
            with cluster.moving(HOME):
                pass
            # The new node has no replica.
            await redis.call("level", [HOME], {}, durable=True)

    old = cluster.nodes[0]
    with RedisServer(tmp_path / "replica", cluster_enabled="yes", cluster_port=free_port()) as copy:
        bus = old.ask("CONFIG GET", "cluster-port")["cluster-port"]
        copy.ask("CLUSTER", "MEET", old.host, old.port, bus)
        old_id = old.ask("CLUSTER", "MYID")
        wait_for(lambda: old_id in copy.ask("CLUSTER", "NODES"), message="the replica to join")
        copy.ask("CLUSTER", "REPLICATE", old_id)
        wait_for(lambda: old.ask("WAIT", 1, 100), message="the replica to follow")
        with pytest.raises(FleetError, match="0 of 1 replicas"):
            asyncio.run(write())
