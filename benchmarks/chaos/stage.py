"""The network, site, Redis, store and workers of one chaos run."""

import json
import re
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.chaos import pages
from benchmarks.chaos.network import Network
from benchmarks.chaos.servers import TOPOLOGIES, Store
from benchmarks.chaos.site import Site
from tests.support.fleet import Fleet, Worker

LEASE_SECONDS = 3
_SPIDER = Path(__file__).with_name("walker.py")
_JOINED = "joined the crawl"
_FOUND_IT_AWAY = re.compile(r"ERROR: Cannot (reach|use) ")
_LEASES_VOID = re.compile(r"^([\d.]+) .* leases are void", re.MULTILINE)
_SETTINGS = {
    "ITEM_PIPELINES": {},
    "LOG_FORMAT": "%(created).3f [%(name)s] %(levelname)s: %(message)s",
    "ROBOTSTXT_OBEY": True,
    "CONCURRENT_REQUESTS": 256,
    "DOWNLOAD_DELAY_JITTER": 0,
    "FLEET_HOSTS": {
        pages.address(number): {"concurrency": host.concurrency, "delay": host.delay}
        for number, host in enumerate(pages.HOSTS)
    },
    "FLEET_LEASE_SECONDS": LEASE_SECONDS,
    # Without it a Cluster's failover can lose jobs, as docs/redis.md says.
    "FLEET_WAIT_REPLICAS": 1,
    "RETRY_TIMES": 3,
    "FLEET_BACKOFF": 0.2,
    "FLEET_BACKOFF_MAX": 1,
}


class Post:
    """A machine on which one worker is kept running. A fault holds its ``lock``."""

    def __init__(self, stage: "Stage"):
        self.machine = stage.network.add_machine()
        self.lock = threading.Lock()
        self._stage = stage
        self._starts = 0
        self.start()

    def start(self) -> None:
        fleet, address = self._stage.fleet, self.machine.address
        self._starts += 1
        command = [*self.machine.enter, sys.executable, "-m", "scrapy", "crawl", fleet.name]
        environment = fleet.environment | {"REDIS_URL": self._stage.redis.url()}
        log_file = fleet.directory / f"worker-{address}-{self._starts}.log"
        self.worker = Worker(command, fleet.directory, environment, log_file)
        self._has_joined = False
        fleet.workers.append(self.worker)

    @property
    def has_joined(self) -> bool:
        self._has_joined = self._has_joined or _JOINED in self.worker.log
        return self._has_joined

    def note_exit(self, expected: int | None) -> None:
        """Wait for the worker's end. With no code ``expected``, it should have gone on."""
        code, log = self.worker.wait(), self.worker.log
        # A worker that finds a server away as it starts is meant to exit.
        if code == 1 and not self.has_joined and _FOUND_IT_AWAY.search(log):
            expected = 1
        self._stage.note("exit", log=self.worker.log_file.name, code=code, expected=expected)

    def is_at_work(self) -> bool:
        """Replaces a worker that has left, as a supervisor would."""
        if not self.worker.running:
            self.note_exit(expected=None)
            self.start()
        return self.has_joined


class Stage:
    def __init__(
        self,
        stack: ExitStack,
        directory: Path,
        size: int,
        workers: int,
        topology: str,
        settings: dict,
    ):
        enter = stack.enter_context
        self._events = enter((directory / "events.jsonl").open("w", buffering=1))
        self.last_fault_file = directory / "last-fault"
        self.network = Network(stack)
        self.site = enter(Site(size, directory / "site.log"))
        self.store = enter(Store(self.network, directory / "store"))
        self.redis = TOPOLOGIES[topology](stack, self.network, directory / "redis")
        own = {
            "REDIS_URL": self.redis.url(),
            "FLEET_STORE": self.store.url,
            "START_URLS": [pages.url(page) for page in range(min(pages.width(size), size))],
            "LAST_FAULT_FILE": str(self.last_fault_file),
        }
        self.fleet = enter(Fleet(directory / "fleet", **_SETTINGS | own | settings))
        self.fleet.write_spider(_SPIDER.read_text())
        # This also writes the project's settings.
        listed = self.fleet.run("list")
        assert listed.returncode == 0, listed.stderr
        self.posts = [Post(self) for _ in range(workers)]

    def note(self, event: str, **details) -> None:
        self._events.write(json.dumps({"event": event, "at": time.time(), **details}) + "\n")

    def note_void_leases(self) -> None:
        for worker in self.fleet.workers:
            for moment in _LEASES_VOID.findall(worker.log):
                self.note("void", at=float(moment), client=worker.log_file.name.split("-")[1])
