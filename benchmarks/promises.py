"""Check the promises that take real time to see, beside scrapy-redis where it can take part.

politeness  four workers at DOWNLOAD_DELAY=0.5: requests a second at the server, over every 5 s
kills       1,500 linked pages and a slow pipeline, the worker killed three times: pages lost
seeds       how long an idle worker takes to fetch a pushed seed
memory      one worker's resident memory over a long crawl
"""

import random
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.arguments import parser_for, positive
from benchmarks.throughput import site as cheap
from benchmarks.throughput.trial import BASELINE, CONTENDERS
from tests.support.fleet import Fleet
from tests.support.servers import RedisServer
from tests.support.site import Site
from tests.support.wait import wait_for

SCHEDULERS = {
    "fleet": {},
    BASELINE: {"ADDONS": {}, "SCHEDULER_PERSIST": True} | CONTENDERS[BASELINE],
}


@contextmanager
def project(start_url: str, **settings):
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder) / "redis") as server,
        Fleet(
            Path(folder) / "project", REDIS_URL=server.url, START_URL=start_url, **settings
        ) as fleet,
    ):
        yield fleet, server


def politeness(options) -> None:
    for name, settings in SCHEDULERS.items():
        with Site() as site, project(site.start_url, **settings) as (fleet, _):
            site.build(5000, branches=400)
            site.delay = 0.1
            limits = {"DOWNLOAD_DELAY": 0.5, "CONCURRENT_REQUESTS_PER_DOMAIN": 2}
            workers = [fleet.start_worker(**limits)]
            site.wait_for_requests(3)
            workers += [fleet.start_worker(**limits) for _ in range(3)]
            for worker in workers:
                worker.wait_for_log("Spider opened")
            begin = time.time() + 2
            wait_for(lambda end=begin + 30: time.time() > end, 60, "30 s of requests")
            times = [hit.arrived for hit in site.hits()]
            starts = [begin + step / 100 for step in range(2500)]
            rates = [sum(start <= t < start + 5 for t in times) / 5 for start in starts]
            print(
                f"politeness, {name}: {min(rates)} to {max(rates)} requests a second, mean "
                f"{statistics.mean(rates):.2f}; at most {site.peak_concurrency()} at a time"
            )


def kills(options) -> None:
    for name, settings in SCHEDULERS.items():
        slow = {"PIPELINE_DELAY": 0.2, "FLEET_LEASE_SECONDS": 2}
        with Site() as site, project(site.start_url, **settings, **slow) as (fleet, _):
            site.build(1500, hosts=4, links=3)
            chance = random.Random(7)
            for _ in range(3):
                worker, count = fleet.start_worker(), len(site.hits()) + chance.randint(50, 300)
                wait_for(
                    lambda w=worker, n=count: len(site.hits()) >= n or not w.running, 60, "pages"
                )
                worker.kill()
            fleet.crawl()
            print(f"kills, {name}: {len(site.urls - fleet.stored_urls())} of 1500 pages lost")


def seeds(options) -> None:
    with Site() as site, project(site.start_url) as (fleet, server):
        site.build(1)
        fleet.start_worker(FLEET_ROLE="work").wait_for_log("Waiting for seeds")
        waits, chance = [], random.Random(1)
        for count in range(1, 21):
            time.sleep(chance.uniform(0.3, 0.8))
            pushed = time.time()
            server.client().lpush("walk:start_urls", site.start_url)
            site.wait_for_requests(count)
            waits.append(site.hits()[-1].arrived - pushed)
        print(f"seeds: median {statistics.median(waits):.2f} s, longest {max(waits):.2f} s")


def memory(options) -> None:
    cheap.PAGE_BYTES = 2000
    tree = cheap.Site(options.pages, 0)
    settings = {"ITEM_PIPELINES": {}, "CONCURRENT_REQUESTS": 64}
    with tree as site, project(site.url(0), **settings) as (fleet, _):
        process = psutil.Process(fleet.start_worker().pid)
        for percent in (10, 25, 50, 75, 99):
            pages = options.pages * percent // 100
            wait_for(lambda n=pages: len(site.requests) >= n, 600, f"{pages} pages")
            print(
                f"memory after {pages:,} pages: {process.memory_info().rss / 1e6:.0f} MB",
                flush=True,
            )


def main() -> None:
    parts = {part.__name__: part for part in (politeness, kills, seeds, memory)}
    parser = parser_for("benchmarks.promises", __doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--pages", type=positive, default=200_000, help="for memory")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
