"""Downloads that are silent for far longer than their host's others, and hold up its other jobs."""

import asyncio
import logging
from dataclasses import dataclass

from cachetools import TTLCache
from scrapy import Request

from crawler.config.table import FleetSettings
from crawler.frontier.keys import Keys
from crawler.scheduling.job import Job
from crawler.scheduling.worker import Worker

logger = logging.getLogger(__name__)

TICK = 0.25
#: A host's slowest answer counts for this long.
SLOW_HOSTS_KEPT, SLOW_ANSWER_LASTS = 10_000, 300
URL_REPORTED = 500


@dataclass(slots=True, eq=False)
class Transfer:
    """A download that is on the wire."""

    timeout: asyncio.Timeout
    #: Seconds since its last bytes. Counted in ticks, so that a blocked loop adds none.
    silence: float = 0
    is_cut: bool = False


class OverdueWatch:
    """Tells Redis of this worker's overdue downloads, and ends those that ``overdue.lua`` names."""

    def __init__(self, worker: Worker, transfers: dict[Request, Transfer]) -> None:
        self._worker = worker
        self._transfers = transfers
        self._patience = FleetSettings(worker.crawler.settings).FLEET_OVERDUE_AFTER
        self._timeout = worker.crawler.settings.getfloat("DOWNLOAD_TIMEOUT")
        self._slowest: TTLCache[str, float] = TTLCache(SLOW_HOSTS_KEPT, SLOW_ANSWER_LASTS)
        #: The jobs' downloads that were slow at the last tick, with their silence then.
        self._slow: dict[Transfer, tuple[Job, float]] = {}

    async def watch(self) -> None:
        while self._patience:
            await asyncio.sleep(TICK)
            self._learn()
            self._slow = self._count_silence()
            by_shard: dict[Keys, dict[Transfer, Job]] = {}
            for transfer, (job, silence) in self._slow.items():
                if self._is_overdue(job, silence):
                    shard = self._worker.crawl.shard_of(job.lease.job.host)
                    by_shard.setdefault(shard, {})[transfer] = job
            await asyncio.gather(*(self._report(*own) for own in by_shard.items()))

    def _learn(self) -> None:
        for transfer, (job, silence) in self._slow.items():
            host, has_answered = job.lease.job.host, transfer.silence < silence
            if has_answered and silence >= self._slowest.get(host, 0):
                self._slowest[host] = silence

    def _count_silence(self) -> dict[Transfer, tuple[Job, float]]:
        slow, jobs = {}, self._worker.jobs.active
        for request, transfer in self._transfers.items():
            transfer.silence += TICK
            if transfer.silence > self._patience / 2 and (job := jobs.get(request)):
                slow[transfer] = job, transfer.silence
        return slow

    def _is_overdue(self, job: Job, silence: float) -> bool:
        request = job.request
        if job.settled or job.local or request.method not in {"GET", "HEAD"}:
            return False
        # A spider that gives a request more time than the others expects it to be slow.
        if (request.meta.get("download_timeout") or 0) > self._timeout:
            return False
        return silence >= max(self._patience, 2 * self._slowest.get(job.lease.job.host, 0))

    async def _report(self, shard: Keys, overdue: dict[Transfer, Job]) -> None:
        worker = self._worker
        hosts: dict[str, list[tuple[int, str, float]]] = {}
        for transfer, job in overdue.items():
            row = job.lease.token, job.request.url[:URL_REPORTED], transfer.silence * 1000
            hosts.setdefault(job.lease.job.host, []).append(row)
        call = worker.config.terms.wire(len(worker.crawl.shards))
        call |= {"owner": worker.frontier.owner, "patience": self._patience * 1000}
        call |= {"hosts": list(hosts.items()), "reap": worker.frontier.may_reap}
        cut = (await worker.redis.call("overdue", [shard.crawl], call))[b"cut"]
        for transfer, job in overdue.items():
            is_silent = transfer.silence and self._transfers.get(job.request) is transfer
            if job.lease.token in cut and is_silent and not transfer.timeout.expired():
                logger.info(
                    "%s has been silent for %.0f s, so its host's other jobs go first.",
                    *(job.request, transfer.silence),
                )
                worker.crawler.stats.inc_value("fleet/overdue")
                transfer.is_cut = True
                transfer.timeout.reschedule(0)
