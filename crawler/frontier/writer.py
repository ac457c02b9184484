"""Queues jobs from outside a worker."""

from collections.abc import Collection, Iterable

from crawler.errors import FleetError
from crawler.frontier.client import FrontierClient
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import NewJob
from crawler.frontier.leases import Lease, Terms
from crawler.frontier.runs import Run


class JobWriter:
    """Queues jobs for a command. It is a ``LeaseHolder`` that takes no work."""

    def __init__(self, crawl: Crawl, run: Run, terms: Terms, name: str) -> None:
        self.frontier = FrontierClient(crawl, terms, self, name)
        self.frontier.enter(run)

    async def queue(self, jobs: Iterable[NewJob]) -> None:
        for job in jobs:
            self.frontier.enqueue(job)
        await self.frontier.exchange()
        if self.frontier.backlog:
            raise FleetError("Redis is full, or the run has changed. It is safe to try again.")

    async def close(self) -> None:
        self.frontier.leave()
        await self.frontier.work()

    def want(self) -> int:
        return 0

    def is_empty_handed(self) -> bool:
        return True

    def is_well_stocked(self) -> bool:
        return False

    def waiting_hosts(self) -> Collection[str]:
        return ()

    def on_leased(self, leases: list[Lease]) -> None:
        raise AssertionError("it asked for none")

    def on_hold(self, host: str, seconds: float) -> None:
        """It has no permits."""

    def on_lost(self) -> None:
        raise FleetError("Redis lost writes, or the run has changed. It is safe to try again.")
