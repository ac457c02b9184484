"""The faults. Each returns once it has struck and any server that it stopped is back."""

import random
import time

from benchmarks.chaos.stage import LEASE_SECONDS, Stage
from tests.support.site import Answer


def kill_worker(stage: Stage, luck: random.Random) -> None:
    worker = luck.choice(stage.active_workers())
    worker.kill()
    stage.replace(worker)


def freeze_worker(stage: Stage, luck: random.Random) -> None:
    worker = luck.choice(stage.active_workers())
    worker.freeze()
    stage.thaw_at[worker] = time.monotonic() + LEASE_SECONDS * luck.uniform(1.3, 2)


def _outage(server, luck: random.Random) -> None:
    server.kill()
    time.sleep(luck.uniform(0, 1))
    server.start()


def restart_redis(stage: Stage, luck: random.Random) -> None:
    _outage(stage.redis, luck)


def fail_over(stage: Stage, luck: random.Random) -> None:
    # On loopback a replica is never behind unless it is made to be.
    stage.redis.failover(lag=luck.uniform(0.1, 0.6))


def restart_store(stage: Stage, luck: random.Random) -> None:
    _outage(stage.store, luck)


def cut_redis(stage: Stage, luck: random.Random) -> None:
    for node in stage.redis.primaries:
        node.ask("CLIENT", "KILL", "TYPE", "normal")


def drop_redis_reply(stage: Stage, luck: random.Random) -> None:
    stage.redis_relay.drop_next_reply(to=b"/page/")


def cut_store(stage: Stage, luck: random.Random) -> None:
    stage.store_relay.cut()


def drop_store_reply(stage: Stage, luck: random.Random) -> None:
    stage.store_relay.drop_next_reply(to=b"insert")


def fail_site(stage: Stage, luck: random.Random) -> None:
    """One host answers its next few requests badly."""
    bad = [
        Answer(500),
        Answer(503),
        Answer(429, headers={"Retry-After": "1"}),
        Answer(drop=True),
        Answer(delay=LEASE_SECONDS + 1),
        # Half a page.
        Answer(body="<title>Pa", headers={"Content-Length": "99", "Connection": "close"}),
    ]
    answers = luck.choices(bad, k=luck.randint(2, 6))
    stage.site.script("*", *answers, 200, host=luck.randrange(stage.site.hosts))


#: How often each is drawn. Those that stop the whole crawl for seconds are the rarest.
_WEIGHTS = {
    kill_worker: 5,
    freeze_worker: 3,
    restart_redis: 1,
    fail_over: 1,
    restart_store: 1,
    cut_redis: 2,
    drop_redis_reply: 3,
    cut_store: 1,
    drop_store_reply: 2,
    fail_site: 3,
}
_ONLY_ON = {fail_over: "sentinel", drop_redis_reply: "single"}


def draw(count: int, topology: str, luck: random.Random) -> list:
    """``count`` faults in a random order, with each kind at least once if there is room."""
    kinds = [kind for kind in _WEIGHTS if _ONLY_ON.get(kind, topology) == topology]
    faults = luck.sample(kinds, min(count, len(kinds)))
    faults += luck.choices(kinds, [_WEIGHTS[kind] for kind in kinds], k=count - len(faults))
    luck.shuffle(faults)
    return faults
