"""Queues jobs from outside a worker."""

from collections.abc import Iterable

from crawler.errors import FleetError
from crawler.frontier.client import FrontierClient
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import NewJob
from crawler.frontier.leases import LeaseHolder, Terms
from crawler.frontier.runs import Run


class JobWriter(LeaseHolder):
    """Queues jobs for a command, and takes no work."""

    def __init__(self, crawl: Crawl, run: Run, terms: Terms, name: str) -> None:
        self.frontier = FrontierClient(crawl, terms, name)
        self.frontier.holder = self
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

    def on_lost(self) -> None:
        raise FleetError("Redis lost writes, or the run has changed. It is safe to try again.")
