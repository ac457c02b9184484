"""The Redis that a measurement runs on, and what it has used."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import RedisCluster, RedisServer

KINDS = {"one server": RedisServer, "Cluster of 3": RedisCluster}


@contextmanager
def redis(kind=RedisServer):
    with tempfile.TemporaryDirectory() as folder, kind(Path(folder) / "redis") as server:
        yield server, Path(folder)


def used(server) -> int:
    return server.ask("INFO", "memory")["used_memory"]


def cpu(server) -> float:
    infos = [node.ask("INFO", "cpu") for node in server.primaries]
    return sum(info["used_cpu_sys"] + info["used_cpu_user"] for info in infos)
