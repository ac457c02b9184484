"""Jobs that another version of the spider queued, and that this worker's code cannot run."""

import asyncio
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from crawler.errors import FleetError
from crawler.frontier.client import FrontierClient
from crawler.frontier.inspector import Inspector
from crawler.frontier.leases import Lease
from crawler.scheduling.objects import NotInSpider

logger = logging.getLogger(__name__)

#: Between a job's own pool and what it needs. No user's pool has it. See ``parts/lease.lua``.
SEPARATOR = "~"
#: In a worker's info: the pools whose jobs it has found that it cannot run.
LACKS = "lacks"
POLL_SECONDS = 0.5
#: A worker with nothing else to do waits this long for another to start, as in a rolling deploy.
WAIT_FOR_OTHERS = 5


@dataclass
class _Pool:
    lack: NotInSpider
    #: Since when it has had jobs, and no live worker that might run them.
    stranded_since: float | None = None


def own_pool(pool: str) -> str:
    return pool.partition(SEPARATOR)[0]


class ParkedJobs:
    """Moves such a job to a pool named for what it needs, and takes nothing from that pool.

    Other workers do take from it. So a job costs one more lease, and is in nobody's way.
    """

    def __init__(self, frontier: FrontierClient, bury_after: float) -> None:
        self._frontier = frontier
        self._bury_after = bury_after
        self._pools: dict[str, _Pool] = {}
        #: Their names, for the worker's info.
        self.lacks: list[str] = []
        #: Those whose jobs have waited in vain.
        self._given_up: set[str] = set()
        self._has_pools = asyncio.Event()

    def pool_for(self, lease: Lease, lack: NotInSpider) -> str | None:
        """Where the job is to wait. None if it is to be a dead letter."""
        name = own_pool(lease.job.pool) + SEPARATOR + re.sub(r"[^\w.-]", "_", lack.name)[:100]
        if name in self._given_up:
            return None
        if name not in self._pools:
            logger.warning(
                "This worker leaves some jobs to workers that can run them: %s. %s.",
                *(lack, lack.advice),
            )
            self._pools[name] = _Pool(lack)
            self.lacks.append(name)
            self._frontier.full_pools.add(name)
            self._has_pools.set()
        return name

    async def watch(self, may_leave: Callable[[], bool]) -> None:
        """Raises FleetError if the run has only jobs left that no live worker can run."""
        stuck_since = None
        await self._has_pools.wait()
        crawl = self._frontier.crawl
        while True:
            figures, workers = await crawl.figures(), await Inspector(crawl).workers()
            others = [one for one in workers if one["name"] != self._frontier.worker]
            stranded = {
                name: count
                for name in self._pools
                if (count := figures.level[f"queued:{name}"])
                and not any(_might_run(one, name) for one in others)
            }
            for name in self._pools:
                self._review(name, stranded.get(name, 0))
            is_stuck = self._given_up.isdisjoint(stranded) and may_leave()
            # A redirected job may be waiting for one of them.
            to_run = figures.open - figures.level["following"]
            if not (is_stuck and 0 < to_run <= sum(stranded.values())):
                stuck_since = None
            elif monotonic() - (stuck_since := stuck_since or monotonic()) > WAIT_FOR_OTHERS:
                problems = " ".join(self._describe(*one) for one in stranded.items())
                raise FleetError(
                    f"{problems} They are still queued: start a worker again to finish the run. To "
                    "make them dead letters instead, give it FLEET_PARKED_TIMEOUT=0."
                )
            await asyncio.sleep(POLL_SECONDS)

    def _review(self, name: str, stranded: int) -> None:
        pool = self._pools[name]
        if not stranded:
            pool.stranded_since = None
            self._given_up.discard(name)
            self._frontier.full_pools.add(name)
            return
        if pool.stranded_since is None:
            pool.stranded_since = monotonic()
            logger.error(
                "%s They become dead letters after FLEET_PARKED_TIMEOUT (%g s).",
                *(self._describe(name, stranded), self._bury_after),
            )
        if monotonic() - pool.stranded_since >= self._bury_after:
            self._given_up.add(name)
            self._frontier.full_pools.discard(name)
            self._frontier.refresh()

    def _describe(self, name: str, count: int) -> str:
        lack = self._pools[name].lack
        return f"No live worker can run {count:,} of the jobs: {lack}. {lack.advice}."


def _might_run(worker: dict[str, Any], pool: str) -> bool:
    if worker.get("role") == "plan" or pool in worker.get(LACKS, ()):
        return False
    # A worker of release 0.1 takes only from the pools that it names exactly.
    return not worker.get("pools") or (LACKS in worker and own_pool(pool) in worker["pools"])
