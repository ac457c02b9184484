"""Which routes are quarantined, as the whole fleet sees it. See ``lua/routes.lua``."""

import asyncio
import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable
from time import monotonic

from cachetools import LRUCache

from crawler.events import wait_until_set
from crawler.policy.routes import Policy, Route
from crawler.proxies.connector import ProxyConnector
from crawler.proxies.status import route_keys
from crawler.scheduling.worker import Worker

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5
#: A route that answers a probe is quarantined after this many jobs in a row that got nothing
#: through it, if their host has meanwhile answered through another route.
MOST_DOUBTS = 5
_REQUESTS, _ENDED, _USABLE, _TIMED, _LATENCY = range(5)


class RouteHealth:
    """The routes' quarantines and figures, exchanged with Redis in the background."""

    def __init__(
        self, worker: Worker, connector: ProxyConnector, policy: Policy, route_wait: float
    ) -> None:
        self.quarantined: set[str] = set()
        #: Set once it has read the fleet's view.
        self.is_informed = asyncio.Event()
        #: When each route last brought this worker an answer, on the monotonic clock.
        self.worked_at: dict[str, float] = {}
        self._worker = worker
        self._connector = connector
        self._routes = {route.name: route for route in policy.routes}
        longest = max(min(route_wait / 4, 30), 0.5) * 1000
        self._terms = {"first": min(2000, longest), "longest": longest}
        #: For each route that is quarantined or on probation: why, and since when.
        self._trouble: dict[str, tuple[str, float]] = {}
        self._events: list[list[str]] = []
        self._figures: defaultdict[str, list[float]] = defaultdict(lambda: [0] * 5)
        self._doubts: dict[str, tuple[float, set[bytes]]] = {}
        self._answered_at: LRUCache[str, float] = LRUCache(10_000)
        self._checks: dict[str, asyncio.Task[str]] = {}
        self._probes: set[asyncio.Task[None]] = set()
        self._woken = asyncio.Event()

    def trouble(self, names: Iterable[str]) -> tuple[str, float]:
        """What the last of these routes to fail suffers from, and since when on Redis's clock."""
        known = [(name, *self._trouble[name]) for name in names if name in self._trouble]
        name, reason, since = max(known, key=lambda row: row[2], default=("", "", 0))
        return f"the proxy of route {name} {reason}", since

    def quarantine(self, route: Route, reason: str) -> None:
        if route.name not in self.quarantined:
            logger.warning("Route %s is quarantined: its proxy %s.", route.name, reason)
            self._worker.crawler.stats.inc_value("fleet/routes/quarantined")
            self.quarantined.add(route.name)
            self._trouble.setdefault(route.name, (reason, self._worker.redis.now()))
            self._doubts.pop(route.name, None)
            self._tell(route.name, "failed", reason)

    def _tell(self, name: str, event: str, reason: str = "") -> None:
        self._events.append([name, event, reason])
        self._woken.set()

    def note_request(self, route: Route) -> None:
        self._figures[route.name][_REQUESTS] += 1

    def note_ending(self, route: Route, is_usable: bool) -> None:
        self._figures[route.name][_ENDED] += 1
        self._figures[route.name][_USABLE] += is_usable

    def note_answer(self, route: Route, host: str, seconds: float) -> None:
        self._figures[route.name][_TIMED] += 1
        self._figures[route.name][_LATENCY] += seconds * 1000
        self._doubts.pop(route.name, None)
        self._answered_at[host] = self.worked_at[route.name] = monotonic()
        if route.name in self._trouble and route.name not in self.quarantined:
            del self._trouble[route.name]
            logger.info("Route %s is restored.", route.name)
            self._tell(route.name, "worked")

    def note_doubt(self, route: Route, host: str, job: bytes, began: float) -> bool:
        """For a failure that could be the proxy's or the site's. True if the proxy is blamed."""
        since, jobs = self._doubts.setdefault(route.name, (began, set()))
        if len(jobs) < MOST_DOUBTS:
            jobs.add(job)
        if len(jobs) == MOST_DOUBTS and self._answered_at.get(host, 0) > since:
            self.quarantine(route, f"gets nothing from {host}, which answers by other routes")
        return route.name in self.quarantined

    async def examine(self, route: Route) -> str:
        """What is wrong with the proxy, or nothing. Callers at one time share a probe."""
        if not route.address:
            return ""
        task = self._checks.get(route.name)
        if task is None or task.done():
            task = asyncio.create_task(self._connector.probe(route))
            self._checks[route.name] = task
        return await asyncio.shield(task)

    async def _probe(self, route: Route) -> None:
        trouble = await self.examine(route)
        self._tell(route.name, "probe_failed" if trouble else "probe_passed", trouble)

    async def keep_up(self) -> None:
        announce_at = 0.0
        try:
            for rounds in itertools.count():
                self._woken.clear()
                if monotonic() >= announce_at:
                    announce_at = monotonic() + 60
                    self._figures.update({name: self._figures[name] for name in self._routes})
                # A worker that has just started may have the right password at last.
                await self.sync(eager=rounds == 1)
                self.is_informed.set()
                await wait_until_set(self._woken, POLL_SECONDS)
        except asyncio.CancelledError:
            await self.sync()  # The last figures of a worker that is leaving.
            raise

    async def sync(self, eager: bool = False) -> None:
        events, self._events = self._events, []
        figures = [[name, *row] for name, row in self._figures.items()]
        self._figures.clear()
        arguments = {"events": events, "figures": figures, "can_probe": list(self.quarantined)}
        reply = await self._worker.redis.call(
            "routes", route_keys(self._worker.crawl), arguments | self._terms | {"eager": eager}
        )
        rows = {row[0].decode(): row for row in reply[b"trouble"]}
        rows = {name: row for name, row in rows.items() if name in self._routes}
        # What this worker has seen since the call left is newer than the answer.
        unsent = {name for name, event, _ in self._events if event == "failed"}
        self._trouble = {name: self._trouble[name] for name in unsent & self._trouble.keys()}
        self._trouble |= {name: (row[2].decode(), row[3] / 1000) for name, row in rows.items()}
        self.quarantined = unsent | {name for name, row in rows.items() if row[1] == b"quarantined"}
        for name in reply[b"probe"]:
            task = asyncio.create_task(self._probe(self._routes[name.decode()]))
            self._probes.add(task)
            task.add_done_callback(self._probes.discard)
