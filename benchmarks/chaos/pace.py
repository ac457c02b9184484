"""The pace of a host's healthy pages while one fault lasts, as a share of their pace without it.

The host is paced by its delay, so that the share does not depend on how busy the machine is.
To add a fault, write a function of a ``Trial`` in ``pace_faults.py`` and list it in ``FAULTS``.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from tests.support.fleet import Fleet
from tests.support.servers import RedisServer
from tests.support.site import Site
from tests.support.wait import wait_for

DELAY = 0.1
LEAST_SHARE = 0.8
_SPIDER = Path(__file__).with_name("spider.py")


class Trial:
    """One crawl of the healthy pages. A fault changes it first, and may start workers itself."""

    def __init__(self, stack: ExitStack, directory: Path, pages: int, settings: dict):
        self.stack = stack
        self.site = stack.enter_context(Site())
        self.site.build(pages, branches=0)
        self.redis = stack.enter_context(RedisServer(directory / "redis"))
        self.healthy = [self.site.page_url(number) for number in range(pages)]
        #: What ``start()`` yields, in order.
        self.urls = list(self.healthy)
        own = {"DOWNLOAD_DELAY": DELAY, "DOWNLOAD_DELAY_JITTER": 0, "ROBOTSTXT_OBEY": True}
        own |= {"CONCURRENT_REQUESTS_PER_DOMAIN": 2, "RETRY_TIMES": 4, "FLEET_LEASE_SECONDS": 3}
        own |= {"REDIS_URL": self.redis.url, "URLS": self.urls}
        self.fleet = stack.enter_context(Fleet(directory / "fleet", **own | settings))
        self.fleet.write_spider(_SPIDER.read_text())
        #: How many workers are kept running. One that exits is replaced.
        self.workers = 1

    def mix_in(self, urls: list[str]) -> None:
        """Spread ``urls`` evenly among the others."""
        step = len(self.urls) / len(urls)
        for number, url in reversed(list(enumerate(urls))):
            self.urls.insert(int(number * step), url)

    def measure(self) -> dict:
        """The clock runs from the host's first request from here on to its last healthy page."""
        began, healthy = time.time(), set(self.healthy)

        def is_over() -> bool:
            if sum(worker.running for worker in self.fleet.workers) < self.workers:
                self.fleet.start_worker()
            is_late = time.time() > began + 60 + 3 * DELAY * len(healthy)
            return is_late or healthy <= self.fleet.stored_urls()

        wait_for(is_over, float("inf"), "the healthy pages")
        hits = [hit for hit in self.site.hits(host=0) if hit.arrived > began]
        arrivals = {hit.url: hit.arrived for hit in reversed(hits) if hit.url in healthy}
        seconds = max(arrivals.values()) - hits[0].arrived if len(arrivals) > 1 else float("inf")
        return {
            "pages_a_second": round(max(len(arrivals) - 1, 0) / seconds, 2),
            "missing": len(healthy - self.fleet.stored_urls()),
            "dead": sum(letter["url"] in healthy for letter in self.fleet.dead_letters()),
        }


Fault = Callable[[Trial], None]


def no_fault(trial: Trial) -> None:
    pass


def run(directory: Path, faults: list[Fault], pages: int, settings: dict, say=print) -> dict:
    """The figures of each fault. They passed if ``problems`` is empty."""
    figures: dict[str, dict] = {}
    problems = []
    for fault in (no_fault, *faults):
        name = fault.__name__
        (directory / name).mkdir()
        with ExitStack() as stack:
            trial = Trial(stack, directory / name, pages, settings)
            fault(trial)
            figures[name] = found = trial.measure()
        usual = figures["no_fault"]["pages_a_second"]
        found["share"] = round(found["pages_a_second"] / usual, 2) if usual else 0
        say(f"{name}: {found}")
        if found["share"] < LEAST_SHARE or found["missing"] or found["dead"]:
            problems.append(f"beside {name}, healthy pages had {found}")
    return {"pages": pages, "delay": DELAY, "pace": figures, "problems": problems}
