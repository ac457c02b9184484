"""Crawl many loopback hosts into SQLite with one worker, under a hard limit of open files.

Each healthy host has a robots.txt and two pages, and never closes a connection. Every tenth host
refuses connections, and is given up after 20 s. Prints one JSON object, with the worker's resident
memory after each tenth of the requests. Exits with 1 unless every healthy page is stored, every
dead host's page is a dead letter, and memory grew by less than a tenth in the second half.
"""

import json
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.arguments import parser_for, positive
from benchmarks.hosts.site import PAGES, Hosts
from tests.support.fleet import Fleet, Worker
from tests.support.servers import RedisServer

_SETTINGS = {
    "ITEM_PIPELINES": {},
    "ROBOTSTXT_OBEY": True,
    "CONCURRENT_REQUESTS": 64,
    "FLEET_HOST_GIVE_UP": 20,
}
_PATIENCE_SECONDS = 300


def watch(worker: Worker, hosts: Hosts) -> dict:
    """Samples the worker until it exits, or no request has come for a long time."""
    process, expected = psutil.Process(worker.pid), len(hosts.healthy) * (len(PAGES) + 1)
    memory, most_files, cpu, seen, seen_at = [], 0, 0.0, 0, time.monotonic()
    while worker.running and time.monotonic() - seen_at < _PATIENCE_SECONDS:
        with suppress(psutil.Error):
            most_files, cpu = max(most_files, process.num_fds()), sum(process.cpu_times()[:2])
            if len(memory) < min(10 * hosts.requests // expected, 10):
                memory.append(round(process.memory_info().rss / 2**20))
        if hosts.requests > seen:
            seen, seen_at = hosts.requests, time.monotonic()
        time.sleep(0.05)
    return {"memory_mb": memory, "most_open_files": most_files, "cpu_seconds": round(cpu)}


def run(directory: Path, count: int, open_files: int) -> dict:
    hosts, began = Hosts(count), time.monotonic()
    with RedisServer(directory / "redis") as redis, Fleet(directory / "fleet") as fleet:
        store = f"sqlite:///{directory}/records.db"
        spider = Path(__file__).with_name("spider.py").read_text()
        fleet.write_spider(spider, REDIS_URL=redis.url, FLEET_STORE=store, **_SETTINGS)
        fleet.write("origins.txt", "\n".join(hosts.origins))
        worker = fleet.start_worker(OPEN_FILES=open_files)
        figures = watch(worker, hosts) | {"seconds": round(time.monotonic() - began)}
        code = None if worker.running else worker.wait()
        stored = {record["url"] for record in fleet.json_lines("export", fleet.name)}
        letters = {letter["url"] for letter in fleet.dead_letters()}
    healthy = {origin + path for origin in hosts.healthy for path in PAGES}
    memory = figures["memory_mb"]
    checks = {
        f"the worker's exit code is {code}": code == 0,
        f"{len(healthy - stored)} healthy pages are missing": stored == healthy,
        "the dead letters are not the dead hosts": letters == {f"{one}/" for one in hosts.dead},
        "memory is not flat": len(memory) > 5 and memory[-1] < 1.1 * memory[4],
    }
    counts = {"requests": hosts.requests, "records": len(stored), "dead_letters": len(letters)}
    problems = [problem for problem, holds in checks.items() if not holds]
    return {"hosts": count, **counts, **figures, "problems": problems}


def main() -> None:
    parser = parser_for(__package__, __doc__)
    parser.add_argument("--hosts", type=positive, default=20_000, help="default: 20000")
    parser.add_argument("--open-files", type=positive, default=1024, help="default: 1024")
    options = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix="fleet-hosts-"))
    print(f"Logs and data are in {directory}, which is kept if the run fails.", file=sys.stderr)
    result = run(directory, options.hosts, options.open_files)
    print(json.dumps(result))
    if result["problems"]:
        sys.exit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
