"""Queues jobs from outside a worker."""

from collections.abc import Collection, Iterable

from crawler.errors import FleetError
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import NewJob
from crawler.frontier.leases import Lease, Terms
from crawler.frontier.runs import Run
from crawler.frontier.tenure import Tenure


class Feeder:
    """The ``Holder`` of a tenure that takes no work."""

    def __init__(self, crawl: Crawl, run: Run, terms: Terms, name: str) -> None:
        self.tenure = Tenure(crawl, terms, self, name)
        self.tenure.enter(run)

    async def queue(self, jobs: Iterable[NewJob]) -> None:
        for job in jobs:
            self.tenure.enqueue(job)
        await self.tenure.exchange()
        if self.tenure.backlog:
            raise FleetError("Redis is full, or the run has changed. It is safe to try again.")

    async def close(self) -> None:
        self.tenure.leave()
        await self.tenure.work()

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
