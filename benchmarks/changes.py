"""What runs cost: the time and memory of `fleet diff`, and the throughput that keeping them takes.

python -m benchmarks.changes diff [--records N] [--stores sqlite mongodb postgresql]
python -m benchmarks.changes throughput [--rounds N]

diff fills a store with two runs in which every record differs: a tenth is gone, as many are new,
and the others have a new price. throughput runs the throughput benchmark's `links` workload into
SQLite, in turn as it is and with the tracking of runs taken out.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import crawler.pipelines.base
from benchmarks.stores import run_command
from benchmarks.throughput import trial
from crawler.stores import runs
from crawler.stores.base import pages
from crawler.stores.history import Place, Sighting
from crawler.stores.items import Capture, to_record
from crawler.stores.merge import MergeRule
from crawler.stores.record import timestamp
from crawler.stores.schema import Schema
from crawler.stores.visits import Page
from tests.support.databases import MongoServer, PostgresServer, opened

_SCHEMAS = {"product-v1": Schema("product-v1", {"x-key": "sku"})}
_ON_A_PAGE = 20


async def crawl(store, run_id: int, numbers: list[int]) -> None:
    run = await runs.begin_run(store, "shop", run_id)
    for batch in pages(numbers):
        records, visited = [], {}
        for number in batch:
            page = f"{number // _ON_A_PAGE:016x}"
            visited[page] = Page(page, visited=run_id)
            # Keys in no order, as a crawl meets them.
            sku = f"{number * 2654435761 % 2**32:08x}"
            item = {"sku": sku, "title": f"Product {sku} " * 10, "price": number % 100 + run_id}
            capture = Capture(timestamp(), f"https://shop.test/{page}", schema_version="product-v1")
            records.append(record := to_record(item, capture, _SCHEMAS))
            record.sighting = Sighting(run, Place(page))
        await store.write("shop", records, MergeRule())
        await store.put_pages("shop", run.series, list(visited.values()))


async def fill(url: str, count: int) -> float:
    """Returns the seconds that the end of the second run took."""
    async with opened(url) as store:
        await crawl(store, 1, [number for number in range(count) if number % 10 != 0])
        await crawl(store, 2, [number for number in range(count) if number % 10 != 1])
        started = time.perf_counter()
        counts = await runs.end_run(store, "shop", await runs.begin_run(store, "shop", 2), True)
        assert counts["new"] == counts["gone"] == count // 10, counts
        return time.perf_counter() - started


def diff(name: str, url: str, count: int) -> None:
    ending = asyncio.run(fill(url, count))
    seconds, cpu, peak = run_command(url, count, "diff", "shop", "--json")
    print(f"| {name} | {count:,} | {seconds:.1f} | {cpu:.1f} | {peak / 1e6:.0f} | {ending:.1f} |")


def diffs(stores: list[str], count: int) -> None:
    print("| store | records | diff, s | its CPU, s | its peak, MB | the run's end, s |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        if "sqlite" in stores:
            diff("SQLite", f"sqlite:///{folder}/records.db", count)
        if "mongodb" in stores:
            with MongoServer(Path(folder, "mongodb")) as server:
                diff("MongoDB", server.new_database(), count)
        if "postgresql" in stores:
            with PostgresServer() as server:
                diff("PostgreSQL", server.new_database(), count)


class WithoutRuns:
    """An add-on that takes the tracking of runs out of the pipelines."""

    def update_settings(self, settings) -> None:
        crawler.pipelines.base.RunTracker = lambda *_: None


class WithRuns:
    """Its twin, so that both contenders load the same modules."""

    def update_settings(self, settings) -> None:
        pass


def throughput(rounds: int) -> None:
    results = {name: [] for name in ("WithoutRuns", "WithRuns")}
    for name in results:
        addons = {"crawler.Fleet": 0, f"benchmarks.changes.{name}": 1}
        trial.CONTENDERS[name] = {"ADDONS": addons, "FLEET_STORE": "sqlite:///"}
    for _ in range(rounds):
        for name, trials in results.items():
            trials.append(trial.run_trial(name, trial.WORKLOADS["links"]))
    for figure in ("pages_per_second", "worker_cpu_ms_per_page", "redis_cpu_ms_per_page"):
        for name, trials in results.items():
            values = sorted(one[figure] for one in trials)
            spread = f"{values[0]:.3f} to {values[-1]:.3f}"
            print(f"{figure}, {name}: median {statistics.median(values):.3f} ({spread})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["diff", "throughput"])
    parser.add_argument("--records", type=int, default=1_000_000, help="a multiple of 10")
    parser.add_argument("--stores", nargs="+", default=["sqlite", "mongodb", "postgresql"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.what == "diff":
        diffs(options.stores, options.records)
    else:
        throughput(options.rounds)


if __name__ == "__main__":
    main()
