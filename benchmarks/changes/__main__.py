"""What runs cost: the time and memory of `fleet diff`, and the CPU that keeping them takes.

python -m benchmarks.changes diff [--records N] [--stores sqlite mongodb postgresql]
python -m benchmarks.changes throughput [--rounds N] [--control] [--workload NAME] [--sqlite]

diff loads a store with two runs in which every record differs: a tenth is gone, as many are new,
and the others have a new price. throughput runs one of the throughput benchmark's workloads
twice at once, as it is and without the history and the tracking of runs. The two workers
share one core, so that whatever slows the machine slows both alike, and their CPU is compared.
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

from benchmarks.changes import pairs, two_runs
from benchmarks.stores import cpu_of, run_command
from benchmarks.throughput.trial import WORKLOADS
from crawler.stores import runs
from tests.support.databases import MongoServer, PostgresServer, opened
from tests.support.servers import Server


async def end_second_run(url: str, count: int) -> float:
    async with opened(url) as store:
        run = (await runs.list_runs(store, two_runs.SPIDER))[-1]
        started = time.perf_counter()
        counts = await runs.end_run(store, two_runs.SPIDER, run, True)
        assert counts["new"] == counts["gone"] == counts["changed"] // 8 == count // 10, counts
        return time.perf_counter() - started


def diff(name: str, url: str, count: int, server: Server | None = None) -> None:
    two_runs.load(url, count)
    ending = asyncio.run(end_second_run(url, count))
    before = cpu_of(server)
    seconds, cpu, peak = run_command(url, count, "diff", two_runs.SPIDER, "--json")
    times = f"{seconds:.1f} | {cpu:.1f} | {cpu_of(server) - before:.1f}"
    print(f"| {name} | {count:,} | {times} | {peak / 1e6:.0f} | {ending:.1f} |", flush=True)


def diffs(stores: list[str], count: int) -> None:
    print("| store | records | diff, s | its CPU, s | server CPU, s | peak, MB | run's end, s |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(two_runs.check_against_crawls(f"sqlite:///{folder}/crawled.db"))
        if "sqlite" in stores:
            diff("SQLite", f"sqlite:///{folder}/records.db", count)
        if "mongodb" in stores:
            with MongoServer(Path(folder, "mongodb")) as server:
                diff("MongoDB", server.new_database(), count, server)
        if "postgresql" in stores:
            with PostgresServer() as server:
                diff("PostgreSQL", server.new_database(), count, server)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["diff", "throughput"])
    parser.add_argument("--records", type=int, default=1_000_000, help="a multiple of 20")
    parser.add_argument("--stores", nargs="+", default=["sqlite", "mongodb", "postgresql"])
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--control", action="store_true", help="two alike, which shows the noise")
    parser.add_argument("--workload", choices=WORKLOADS, default="links")
    parser.add_argument("--saved", type=Path, metavar="FOLDER", help="for the real workloads")
    parser.add_argument("--sqlite", action="store_true", help="also store the plain spider's items")
    options = parser.parse_args()
    if options.what == "diff":
        diffs(options.stores, options.records)
    else:
        if (workload := WORKLOADS[options.workload]).real and not options.saved:
            parser.error(f"{options.workload} needs --saved FOLDER")
        work = pairs.Work(workload, options.saved, "sqlite:///" if options.sqlite else None)
        pairs.compare(work, options.rounds, options.control)


if __name__ == "__main__":
    main()
