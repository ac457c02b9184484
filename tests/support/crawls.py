"""Reads a crawl from inside the test's process, which is much quicker than running a command."""

import asyncio

from crawler.frontier import dead, pausing
from crawler.frontier.address import Address
from crawler.frontier.connection import connected
from crawler.frontier.crawl import Crawl
from crawler.frontier.views import letter_view, status_view
from crawler.observe.why import why_view
from tests.support.wait import wait_for


def _read(fleet, reader):
    async def read():
        async with connected(Address.parse(fleet.settings["REDIS_URL"])) as link:
            return await reader(Crawl(link, fleet.settings.get("FLEET_CRAWL", fleet.name)))

    return asyncio.run(read())


def status(fleet) -> dict:
    return _read(fleet, status_view)


def why(fleet, url: str) -> dict:
    return _read(fleet, lambda crawl: why_view(crawl, url))


def letters(fleet) -> list[dict]:
    async def read(crawl):
        return [letter_view(one, True) async for one in dead.read(crawl, dead.Selection())]

    return sorted(_read(fleet, read), key=lambda letter: letter["url"])


def pause(fleet, host: str, reason: str) -> None:
    _read(fleet, lambda crawl: pausing.pause(crawl, host, reason))


def wait_for_status(fleet, condition, timeout: float = 60) -> None:
    wait_for(lambda: condition(status(fleet)), timeout, lambda: f"a status, not {status(fleet)}")


def start_workers(fleet, count: int, **settings) -> list:
    """Workers that have all joined, and take work, when this returns."""
    _read(fleet, pausing.pause)
    workers = [fleet.start_worker(**settings) for _ in range(count)]
    for worker in workers:
        worker.wait_for_log("joined the crawl")
    _read(fleet, pausing.resume)
    return workers
