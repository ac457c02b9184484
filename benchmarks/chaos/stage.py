"""The site, Redis, store and workers of one chaos run."""

import re
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.chaos.site import GatedSite
from tests.support.databases import MongoServer
from tests.support.fleet import Fleet, Worker
from tests.support.relay import Relay
from tests.support.servers import TOPOLOGIES, RedisServer

LEASE_SECONDS = 3
HOSTS = 16
_JOINED = re.compile("joined the crawl")
_FOUND_IT_AWAY = re.compile(r"ERROR: Cannot (reach|use) ")
_SETTINGS = {
    "ITEM_PIPELINES": {},
    "CONCURRENT_REQUESTS": 32,
    "FLEET_LEASE_SECONDS": LEASE_SECONDS,
    # Every fault passes, so no page should end as a dead letter.
    "RETRY_TIMES": 10,
    "FLEET_BACKOFF": 0.2,
    "FLEET_BACKOFF_MAX": 2,
}


class Stage:
    def __init__(
        self, stack: ExitStack, directory: Path, pages: int, topology: str, settings: dict
    ):
        enter = stack.enter_context
        self.site = enter(GatedSite(pages, HOSTS))
        self.redis = enter(TOPOLOGIES[topology](directory / "redis", appendonly=True))
        self.store = enter(MongoServer(directory / "store"))
        self.store_relay = enter(Relay(self.store.port))
        # Clients of a Cluster or of Sentinel learn the nodes' own addresses and would bypass one.
        single = isinstance(self.redis, RedisServer)
        self.redis_relay = enter(Relay(self.redis.port)) if single else None
        self.fleet = enter(
            Fleet(
                directory / "fleet",
                REDIS_URL=self.redis_relay.through(self.redis.url) if single else self.redis.url,
                FLEET_STORE=self.store_relay.through(self.store.new_database()),
                START_URL=self.site.start_url,
                **_SETTINGS | settings,
            )
        )
        self.workers: list[Worker] = []
        self.thaw_at: dict[Worker, float] = {}
        #: Exits that no fault explains.
        self.problems: list[str] = []

    def add_worker(self) -> None:
        self.workers.append(self.fleet.start_worker())

    def replace(self, worker: Worker) -> None:
        self.workers.remove(worker)
        self.add_worker()

    def active_workers(self) -> list[Worker]:
        """Those that are in the run and not frozen."""
        awake = (worker for worker in self.workers if worker not in self.thaw_at)
        return [worker for worker in awake if worker.running and _JOINED.search(worker.log)]

    def tend(self) -> None:
        """Thaw the workers that are due, and replace those that left an unfinished run."""
        for worker, moment in list(self.thaw_at.items()):
            if time.monotonic() >= moment:
                worker.thaw()
                del self.thaw_at[worker]
        for worker in [worker for worker in self.workers if not worker.running]:
            code = worker.wait()
            # A worker that finds a server away as it starts is meant to exit.
            if code != 1 or not _FOUND_IT_AWAY.search(worker.log):
                self.problems.append(f"{worker.log_file.name} exited with {code} in mid-run")
            self.replace(worker)
