"""Measure the frontier alone: enqueueing, memory, scale, several clients and commands.

An operation is one job's whole life: queued, leased with a permit, released and acknowledged, 64 to
a call. Its cost is Redis's own CPU time. Memory is by used_memory. No server persists.
"""

import json
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from benchmarks.arguments import parser_for, positive
from benchmarks.frontier import client, revisions
from benchmarks.frontier.servers import KINDS, cpu, redis, used
from benchmarks.frontier.spider import page_url
from tests.support.fleet import Fleet

SCRAPY_REDIS = {
    "ADDONS": {},
    "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
}
OPERATIONS = 20_000


def drop(server, *patterns) -> None:
    for pattern in patterns:
        for key in server.ask("KEYS", pattern):
            server.ask("DEL", key)


def enqueue_once(settings: dict, count: int) -> tuple[float, float, float]:
    with redis() as (server, folder):
        own = {"SPIDER_MODULES": ["benchmarks.frontier.spider"], "REDIS_URL": server.url}
        with Fleet(folder / "project", **settings | own) as project:
            worker = project.start("crawl", "enqueue", module="scrapy", COUNT=count)
            assert worker.wait(600) == 0, worker.log
            rate = json.loads((project.directory / "rate.json").read_text())
        waiting = used(server)
        drop(server, "*:queue:*", "*:requests")
        seen = used(server)
        server.ask("FLUSHALL")
        return rate, (waiting - used(server)) / count, (seen - used(server)) / count


def enqueue(options) -> None:
    print("| scheduler | enqueues/s | bytes a waiting URL | bytes a seen URL |\n|---|---|---|---|")
    trials = {"fleet": [], "scrapy-redis": []}
    for _ in range(options.rounds):
        trials["fleet"].append(enqueue_once({}, 100_000))
        trials["scrapy-redis"].append(enqueue_once(SCRAPY_REDIS, 30_000))
    for name, figures in trials.items():
        rate, waiting, seen = map(statistics.median, zip(*figures, strict=True))
        print(f"| {name} | {rate:,.0f} | {waiting:.0f} | {seen:.1f} |", flush=True)


def bloom(options) -> None:
    print("| URLs | Bloom bytes a seen URL | new URLs taken for seen |\n|---|---|---|")
    terms, filled = replace(client.TERMS, bloom=(200_000, 0.001)), 0
    with redis() as (server, _):
        # Loads the scripts and grows Redis's buffers, which are not the set's memory.
        client.run(server.url, "fill", range(2000), 32, terms)
        server.ask("FLUSHALL")
        before = used(server)
        for size in (199_000, 210_000, 590_000):
            client.run(server.url, "fill", range(filled, size), 32, terms)
            drop(server, "*:queue:*", "*:lanes:*", "*:ready:*")
            (level,) = server.ask("KEYS", "*:level")
            missed, filled = 1 - int(server.ask("HGET", level, "added")) / size, size
            print(f"| {size:,} | {(used(server) - before) / size:.2f} | {missed:.3%} |", flush=True)


def cost(server, first: int, hosts: int, rounds: int) -> float:
    costs = []
    for start in range(first, first + rounds * OPERATIONS, OPERATIONS):
        before = cpu(server)
        client.run(server.url, "churn", range(start, start + OPERATIONS), hosts)
        costs.append((cpu(server) - before) / OPERATIONS * 1e6)
    return statistics.median(costs)


def scale(options) -> None:
    print("| URLs | hosts | Redis µs an operation | bytes a waiting URL |\n|---|---|---|---|")
    series = [(1000, [10**n for n in range(5, options.largest + 1)])]
    series += [(hosts, [500_000]) for hosts in (10, 100, 1000, 10_000, 100_000)]
    for hosts, sizes in series:
        with redis() as (server, _):
            before, filled = used(server), 0
            for step, size in enumerate(sizes, 1):
                client.run(server.url, "fill", range(filled, size), hosts)
                memory, filled = (used(server) - before) / size, size
                micros = cost(server, step * 10**9, hosts, options.rounds)
                print(f"| {size:,} | {hosts:,} | {micros:.0f} | {memory:.0f} |", flush=True)


def clients(options) -> None:
    print("| Redis | clients | operations/s | Redis µs an operation |\n|---|---|---|---|")
    for name, kind in KINDS.items():
        with redis(kind) as (server, _), ProcessPoolExecutor(4) as pool:
            client.run(server.url, "fill", range(100_000), 1000)
            for count in (1, 2, 4):
                starts = [count * 10**9 + n * OPERATIONS for n in range(count)]
                before = cpu(server)
                work = [
                    pool.submit(client.run, server.url, "churn", range(s, s + OPERATIONS), 1000)
                    for s in starts
                ]
                began, ended = zip(*(future.result() for future in work), strict=True)
                total = count * OPERATIONS
                rate, micros = (
                    total / (max(ended) - min(began)),
                    (cpu(server) - before) / total * 1e6,
                )
                print(f"| {name} | {count} | {rate:,.0f} | {micros:.0f} |", flush=True)


def commands(options) -> None:
    print("| command | seconds | its longest call to Redis, ms |\n|---|---|---|")
    size, hosts = 10 ** min(options.largest, 6), 10
    with redis() as (server, folder), Fleet(folder / "project", REDIS_URL=server.url) as project:
        client.run(server.url, "fill", range(size), hosts)
        server.ask("CONFIG SET", "slowlog-log-slower-than", 100, "slowlog-max-len", 100_000)
        # The worst case for `why`: it reads every queue twice, and finds nothing.
        for name, *more in (["status"], ["why", page_url(size, hosts)], ["reset", "--yes"]):
            server.ask("SLOWLOG RESET")
            began = time.monotonic()
            command = project.start(name, "bench", *more)
            assert command.wait(600) == 0, command.log
            seconds = time.monotonic() - began
            longest = max((one["duration"] for one in server.client().slowlog_get(-1)), default=0)
            print(f"| {name} | {seconds:.1f} | {longest / 1000:.1f} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (enqueue, bloom, scale, clients, commands)}
    parser = parser_for("benchmarks.frontier", __doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--largest", type=int, default=7, help="scale to 10 to this power of URLs")
    parser.add_argument(
        "--against",
        metavar="REVISION",
        help="only compare the cost of an operation with that in this git revision",
    )
    options = parser.parse_args()
    if options.against:
        revisions.compare(options.against, options.rounds)
        return
    for name in options.parts:
        parts[name](options)
        print()


if __name__ == "__main__":
    main()
