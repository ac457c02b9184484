"""The faults, and the seeded plan of them. Each returns when it is over."""

import random
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import redis

from benchmarks.chaos.servers import NODE_TIMEOUT, Node, frozen
from benchmarks.chaos.site import HALF_A_PAGE, NO_ANSWER
from benchmarks.chaos.stage import LEASE_SECONDS, Post, Stage
from tests.support.wait import wait_for

#: This many faults are due at the same page, so that they overlap.
_VOLLEY = 4


def _around_a_lease(luck: random.Random) -> None:
    time.sleep(LEASE_SECONDS * luck.uniform(0.1, 1.5))


def _around_a_failover(luck: random.Random) -> None:
    time.sleep(NODE_TIMEOUT * luck.uniform(0.5, 3.5))


def _primary(stage: Stage, luck: random.Random) -> Node:
    return luck.choice(stage.redis.pairs)[0]


def kill_worker(stage: Stage, luck: random.Random, post: Post) -> None:
    post.worker.kill()
    post.note_exit(expected=-signal.SIGKILL)
    post.start()


def freeze_worker(stage: Stage, luck: random.Random, post: Post) -> None:
    with frozen(post.worker.pid):
        began = time.time()
        _around_a_lease(luck)
        # Its last heartbeat may be a third of a lease old.
        if time.time() - began > LEASE_SECONDS * 2 / 3:
            stage.note("thaw", client=post.machine.address)


def part_worker_from_redis(stage: Stage, luck: random.Random, post: Post) -> None:
    """From all of it or from one primary. One way only, Redis acts on a call that seems lost."""
    nodes = luck.choice([stage.redis.voters, [_primary(stage, luck)]])
    with stage.network.partition(post.machine, [n.machine for n in nodes], luck.random() < 0.5):
        _around_a_lease(luck)


def part_worker_from_store(stage: Stage, luck: random.Random, post: Post) -> None:
    with stage.network.partition(post.machine, [stage.store.machine], luck.random() < 0.5):
        _around_a_lease(luck)


def deploy(stage: Stage, luck: random.Random) -> None:
    for post in stage.posts:
        with post.lock:
            wait_for(post.is_at_work, 120, "a worker to stop")
            stage.site.leaving.add(post.machine.address)
            post.worker.terminate()
            post.note_exit(expected=0)
            stage.site.leaving.clear()
            post.start()
            wait_for(post.is_at_work, 120, "the new worker to join")


def kill_primary(stage: Stage, luck: random.Random) -> None:
    """It comes back from its file, before or after its replica has taken over."""
    node = _primary(stage, luck)
    node.kill()
    _around_a_failover(luck)
    node.start()


def freeze_primary(stage: Stage, luck: random.Random) -> None:
    with frozen(_primary(stage, luck).process.pid):
        _around_a_failover(luck)


def part_nodes(stage: Stage, luck: random.Random) -> None:
    """Workers go on writing to a primary that no other node hears, and its replica takes over."""
    node = _primary(stage, luck)
    others = [other.machine for other in stage.redis.voters if other is not node]
    with stage.network.partition(node.machine, others):
        _around_a_failover(luck)


def switch_over(stage: Stage, luck: random.Random) -> None:
    stage.redis.switch_over(luck.choice(stage.redis.pairs)[1])


def reshard(stage: Stage, luck: random.Random) -> None:
    stage.redis.move_slot(luck)


def fill_redis(stage: Stage, luck: random.Random) -> None:
    node = _primary(stage, luck)
    node.say("CONFIG", "SET", "maxmemory", 1)
    time.sleep(luck.uniform(0.3, 2))
    node.say("CONFIG", "SET", "maxmemory", 0)


def cut_connections(stage: Stage, luck: random.Random) -> None:
    with suppress(redis.ConnectionError):
        _primary(stage, luck).say("CLIENT", "KILL", "TYPE", "normal")


def kill_store(stage: Stage, luck: random.Random) -> None:
    stage.store.restart()


def freeze_store(stage: Stage, luck: random.Random) -> None:
    with frozen(stage.store.process.pid):
        time.sleep(luck.uniform(0.2, 2))


def fail_site(stage: Stage, luck: random.Random) -> None:
    """One host answers its next few requests badly."""
    answers = luck.choices([500, 503, 429, NO_ANSWER, HALF_A_PAGE], k=luck.randint(2, 6))
    luck.choice(stage.site.mishaps).extend(answers)


#: What each strikes, and how many of a thousand are of its kind. Those that stop the whole crawl
#: for seconds, or start processes, are the rarest.
KINDS = {
    kill_worker: ("worker", 50),
    freeze_worker: ("worker", 130),
    part_worker_from_redis: ("worker", 130),
    part_worker_from_store: ("worker", 110),
    deploy: ("fleet", 24),
    kill_primary: ("redis", 25),
    freeze_primary: ("redis", 25),
    part_nodes: ("redis", 30),
    switch_over: ("redis", 50),
    reshard: ("redis", 70),
    fill_redis: ("redis", 60),
    cut_connections: ("redis", 100),
    kill_store: ("store", 24),
    freeze_store: ("store", 42),
    fail_site: ("site", 130),
}
_NEED_A_CLUSTER = {switch_over, reshard}


class Fault(NamedTuple):
    kind: Callable
    #: The number of pages after which it strikes.
    due: int
    #: Of the generator from which it draws, so that one fault does not change the next.
    seed: float


def kinds_for(topology: str) -> list[Callable]:
    return [kind for kind in KINDS if topology == "cluster" or kind not in _NEED_A_CLUSTER]


def plan(
    kinds: list[Callable], count: int, pages: int, workers: int, luck: random.Random
) -> dict[str | int, list[Fault]]:
    """The faults in order, by what they strike: a worker's number, or a word of ``KINDS``.

    Each kind comes once if there is room, and the rest keep to the kinds' shares.
    """
    turns = [
        (turn / KINDS[kind][1], luck.random(), kind) for kind in kinds for turn in range(count)
    ]
    drawn = [kind for *_, kind in sorted(turns)[:count]]
    luck.shuffle(drawn)
    by_target: dict[str | int, list[Fault]] = {}
    for number, kind in enumerate(drawn):
        due = pages * (number - number % _VOLLEY + _VOLLEY) // (count + 2 * _VOLLEY)
        target = luck.randrange(workers) if KINDS[kind][0] == "worker" else KINDS[kind][0]
        by_target.setdefault(target, []).append(Fault(kind, due, luck.random()))
    return by_target
