"""What it takes to stay right on a Redis Cluster while a slot moves to another node.

During a move, a slot's keys lie on two nodes, and a script would see only a part of them. Redis
judges by the keys that a call names: it answers TRYAGAIN to one that names several, unless they are
all on one node. So every script names one more key, which never exists.
"""

from typing import Any

from redis import exceptions
from redis.asyncio.cluster import PRIMARY, ClusterNode, RedisCluster


def absent_key(beside: str) -> str:
    """A key that is never written, in the slot of ``beside``, which has a hash tag."""
    return f"{beside}:none"


def is_moving(error: BaseException) -> bool:
    """Whether a call failed because its slot is on its way to another node."""
    # redis-py raises a plain ClusterError once it has followed enough redirections.
    is_redirection = isinstance(error, exceptions.AskError | exceptions.TryAgainError)
    return is_redirection or type(error) is exceptions.ClusterError


async def has_whole_slot(node: ClusterNode, beside: str) -> bool:
    """Whether the key's slot is this node's, and not moving."""
    try:
        await node.execute_command("EXISTS", beside, absent_key(beside))
    except (exceptions.AskError, exceptions.TryAgainError):
        return False
    return True


class ClusterClient(RedisCluster):
    """redis-py's Cluster client, able to follow an ASK to a node that has no slot yet."""

    def get_node(
        self, host: str | None = None, port: int | None = None, node_name: str | None = None
    ) -> ClusterNode | None:
        node = super().get_node(host, port, node_name)
        if node is None:
            host, _, number = (node_name or f"{host}:{port}").rpartition(":")
            options: dict[str, Any] = self.get_connection_kwargs()
            node = ClusterNode(host, int(number), PRIMARY, **options)
            self.nodes_manager.nodes_cache[node.name] = node
        return node
