"""How fast each store takes records, and how much memory an export needs.

python -m benchmarks.stores [--records N] [--export N]

Starts its own MongoDB and PostgreSQL on loopback. Every write is flushed to the disk. The CPU is
that of the batches: the client's, then the server's.
"""

import argparse
import asyncio
import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from crawler.stores import WriteResult
from crawler.stores.base import PAGE, pages
from crawler.stores.export import EXPORTERS
from crawler.stores.merge import MergeRule
from tests.support.databases import MongoServer, PostgresServer, article, opened
from tests.support.fleet import clean_environment
from tests.support.servers import Server

_random = random.Random(1)
_WORDS = [_random.randbytes(3).hex() for _ in range(5000)]


def articles(numbers: range, body_bytes: int, at: float = 0) -> list:
    """Articles with keys in no order and text that does not compress away."""
    return [
        article(
            f"{number * 2654435761 % 2**32:08x}",
            at,
            body=" ".join(random.Random(number).choices(_WORDS, k=body_bytes // 7)),
            published_at=f"2025-01-{number % 28 + 1:02}T10:00:00Z",
            section=f"section{number % 9}",
            authors=["A. Writer"],
        )
        for number in numbers
    ]


async def rate(store, records: list, batch: int, expected: WriteResult) -> float:
    started = time.perf_counter()
    for page in pages(records, batch):
        assert set(await store.write("news", page, MergeRule())) == {expected}
    return len(records) / (time.perf_counter() - started)


def cpu_of(server: Server | None) -> float:
    """In seconds, with that of its processes, ended ones included. SQLite has no server."""
    if server is None:
        return 0
    first, total = psutil.Process(server.process.pid), 0.0
    for process in [first, *first.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


async def writes(name: str, url: str, count: int, server: Server | None = None) -> None:
    async with opened(url) as store:
        single = await rate(store, articles(range(count, count + 500), 2000), 1, WriteResult.NEW)
        records = articles(range(count), 2000)
        before = time.process_time(), cpu_of(server)
        batched = await rate(store, records, PAGE, WriteResult.NEW)
        used = time.process_time() - before[0], cpu_of(server) - before[1]
        again = await rate(store, articles(range(count), 2000, 60), PAGE, WriteResult.UNCHANGED)
    cpu = " + ".join(f"{1e6 * seconds / count:.0f}" for seconds in used)
    print(f"| {name} | {single:,.0f} | {batched:,.0f} | {cpu} | {again:,.0f} |")


async def fill(url: str, numbers: range) -> None:
    async with opened(url) as store:
        for page in pages(numbers):
            await store.write("news", articles(page, 200), MergeRule())


def run_command(url: str, count: int, *arguments: str) -> tuple[float, float, int]:
    """The seconds, CPU seconds and peak bytes of a command that writes ``count`` rows."""
    started, before = time.perf_counter(), os.times()
    process = psutil.Popen(
        [sys.executable, "-m", "crawler.cli", *arguments, "-o", os.devnull],
        env=clean_environment(FLEET_STORE=url),
        stderr=subprocess.PIPE,
        text=True,
    )
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    assert f"Wrote {count:,} rows" in (said := process.stderr.read()), said
    return time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4]), peak


def export(url: str, format_: str, count: int) -> None:
    seconds, _, peak = run_command(url, count, "export", "news", "--format", format_)
    print(f"| {count:,} | {format_} | {seconds:.1f} | {peak / 2**20:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=20_000, help="written to each store")
    parser.add_argument("--export", type=int, default=1_000_000, help="exported from SQLite")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.records:
            print("Articles of 2 KB a second\n")
            print(f"| store | one at a time | in batches of {PAGE} | CPU µs each | seen again |")
            print("| --- | --- | --- | --- | --- |")
            asyncio.run(writes("SQLite", f"sqlite:///{folder}/writes.db", options.records))
            with MongoServer(Path(folder, "mongodb")) as server:
                asyncio.run(writes("MongoDB", server.new_database(), options.records, server))
            with PostgresServer(fsync=True) as server:
                asyncio.run(writes("PostgreSQL", server.new_database(), options.records, server))
        if options.export:
            print("\n| records | format | seconds | peak MB |\n| --- | --- | --- | --- |")
            url, filled = f"sqlite:///{folder}/export.db", 0
            for count in (options.export // 10, options.export):
                asyncio.run(fill(url, range(filled, count)))
                filled = count
                for format_ in EXPORTERS:
                    export(url, format_, count)


if __name__ == "__main__":
    main()
