"""A client that queues, leases and settles jobs as fast as the frontier lets it."""

import asyncio
import time
import uuid

from benchmarks.frontier.spider import page_url
from crawler.frontier.address import Address
from crawler.frontier.connection import connected
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import Field, NewJob, derive_id, pack_payload
from crawler.frontier.leases import Terms
from crawler.frontier.runs import Runs
from crawler.frontier.writer import JobWriter
from crawler.policy.limits import Limits, Politeness

BATCH = 64
TERMS = Terms(Politeness(Limits(concurrency=1000)), lease_seconds=600)


def job(number: int, hosts: int) -> NewJob:
    url = page_url(number, hosts)
    payload = pack_payload({Field.URL: url, Field.DEPTH: 3, Field.REFERER: [40, b"0123456789o"]})
    return NewJob(derive_id(url.encode()), url.split("/")[2], payload)


class Client(JobWriter):
    appetite = done = 0

    def want(self):
        return self.appetite

    def has_jobs(self):
        """It stands for a busy worker, which always has some downloads under way."""
        return bool(self.appetite)

    def on_leased(self, leases):
        for lease in leases:
            self.frontier.release(lease.permit, answered=True, ok=True)
            self.frontier.settle(lease, "done")
        self.done += len(leases)

    async def fill(self, numbers: range, hosts: int) -> None:
        for first in range(0, len(numbers), 1000):
            await self.queue(job(number, hosts) for number in numbers[first : first + 1000])

    async def churn(self, numbers: range, hosts: int) -> None:
        """Each job that it finishes brings a new one, so the frontier keeps its size."""
        self.appetite, queued, give_up_at = BATCH, 0, time.monotonic() + 120
        while self.done < len(numbers):
            assert time.monotonic() < give_up_at, "The frontier gave no more jobs."
            for number in numbers[queued : self.done]:
                self.frontier.enqueue(job(number, hosts))
            queued = self.done
            await self.frontier.exchange()


def run(
    url: str, action: str, numbers: range, hosts: int, terms: Terms = TERMS
) -> tuple[float, float]:
    """Returns when the work began and ended."""

    async def work():
        async with connected(Address.parse(url)) as link:
            crawl, name = Crawl(link, "bench"), uuid.uuid4().hex[:8]
            runs = Runs(crawl, name)
            client = Client(crawl, joined := await runs.join(), terms, name)
            began = time.time()
            await getattr(client, action)(numbers, hosts)
            ended, client.appetite = time.time(), 0
            await client.close()
            await runs.leave(joined)
            return began, ended

    return asyncio.run(work())
