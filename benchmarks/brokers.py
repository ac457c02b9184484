"""Long runs through the brokers, on loopback. Each exits with 1 if its promise does not hold.

  chaos    seeds -> workers -> records -> etl -> PostgreSQL, while processes are killed and frozen
           and RabbitMQ is restarted: nothing lost or stored twice, a poison message dead once
  backlog  Redis's memory for waiting jobs while a worker drains a large backlog on RabbitMQ
  speed    pages a second when seeds come from a broker, against the Redis list: the median of
           the rounds' ratios, from the first request to the last

Kafka is librdkafka's mock cluster.
"""

import itertools
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from benchmarks.arguments import parser_for, positive
from benchmarks.throughput.site import Site
from tests.brokers.helpers import dead_letters, publish, queue_views, queued
from tests.projects import project_file
from tests.support.databases import PostgresServer
from tests.support.fleet import Fleet
from tests.support.kafka import KafkaServer
from tests.support.rabbitmq import RabbitServer
from tests.support.servers import RedisServer
from tests.support.wait import wait_for

SERVERS = {"rabbitmq": RabbitServer, "kafka": KafkaServer}
SPIDER = project_file("seeded")


class _OnePage(dict):
    def get(self, path, default=None):
        return self[b"/page/0"]


def endless_site() -> Site:
    """Answers every path with the same page of 20 KB."""
    site = Site(1, 0)
    site.answers = _OnePage(site.answers)
    return site


class Stage:
    def __init__(self, stack: ExitStack, *brokers: str):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fleet-brokers-")))
        self.brokers = {name: stack.enter_context(SERVERS[name](folder / name)) for name in brokers}
        self.redis = stack.enter_context(RedisServer(folder / "redis"))
        self.site = stack.enter_context(endless_site())
        self.fleet = stack.enter_context(
            Fleet(
                folder / "fleet",
                REDIS_URL=self.redis.url,
                CONCURRENT_REQUESTS=64,
                ITEM_PIPELINES={},
            )
        )
        self.fleet.write_spider(SPIDER)

    def wait_for_requests(self, count: float) -> None:
        def logs() -> str:
            return f"{count} requests:\n" + "\n".join(one.log[-1500:] for one in self.fleet.workers)

        wait_for(lambda: len(self.site.requests) >= count, 120, logs)


def chaos(stack: ExitStack, options) -> bool:
    stage, count = Stage(stack, options.broker), options.jobs or 20_000
    broker, fleet, site = stage.brokers[options.broker], stage.fleet, stage.site
    url, database = broker.url(), stack.enter_context(PostgresServer()).new_database()
    fleet.settings["FLEET_LEASE_SECONDS"] = 3
    urls = [site.url(number) for number in range(count)]
    publish(url, "seeded", [*urls[: count // 2], "poison", *urls[count // 2 :]])

    def start_worker():
        return fleet.start_worker(FLEET_SEEDS=url, FLEET_STORE=url, FLEET_HIGH_WATER=2000)

    def start_etl(*more):
        return fleet.start("etl", "seeded", "--from", url, *more, FLEET_STORE=database)

    began = time.monotonic()
    workers, etls = [start_worker(), start_worker()], [start_etl(), start_etl()]
    faults = ["kill", "freeze", "poison", "kill", "restart", "kill", "freeze", "kill"]
    for step, fault in enumerate(faults, 1):
        stage.wait_for_requests(count * step / (len(faults) + 1))
        turn = step % 2
        if fault == "kill":
            for group, start in ((workers, start_worker), (etls, start_etl)):
                group[turn].kill()
                group[turn] = start()
        elif fault == "freeze":
            # Long enough to lose their leases, their connections and their partitions.
            for process in (workers[turn], etls[turn]):
                process.freeze()
            time.sleep(8)
            for process in (workers[turn], etls[turn]):
                process.thaw()
        elif fault == "poison":
            broker.put("seeded.records", "poison")
        elif options.broker == "rabbitmq":
            broker.restart()
        else:
            continue
        print(f"{time.monotonic() - began:5.0f} s  {len(site.requests):6} requests  {fault}")
    codes = [worker.wait(240) for worker in workers]
    for etl in etls:
        etl.terminate()
    codes += [etl.wait() for etl in etls] + [start_etl("--until-empty").wait()]

    exported = fleet.run("export", "seeded", FLEET_STORE=database).stdout.splitlines()
    stored = [json.loads(line)["url"] for line in exported]
    views = queue_views(stage.redis.url, "seeded", FLEET_SEEDS=url, FLEET_STORE=url)
    dead = [views[queue]["dead"] for queue in ("seeded", "seeded.records")]
    letters = sorted((one["failure"], one["url"]) for one in dead_letters(url, "seeded"))
    lost, twice = len(set(urls) - set(stored)), len(stored) - len(set(stored))
    print(
        f"{options.broker}: {count:,} jobs in {time.monotonic() - began:.0f} s, "
        f"{len(site.requests):,} requests, {lost} lost, {twice} stored twice, exit codes {codes}\n"
        f"messages in the dead-letter queues of seeds and records: {dead}, listed as {letters}"
    )
    is_once = dead == [1, 1] and letters == [("bad_record", "poison"), ("bad_seed", "poison")]
    return not lost and not twice and not any(codes) and is_once


def _publish_part(url: str, until: float, urls: list[str]) -> None:
    if time.time() < until:
        publish(url, "seeded", urls)


def backlog(stack: ExitStack, options) -> bool:
    stage, count, mark = Stage(stack, "rabbitmq"), options.jobs or 1_000_000, 20_000
    rabbit, site = stage.brokers["rabbitmq"], stage.site
    began = time.monotonic()
    urls = [site.url(number) for number in range(count)]
    parts = [urls[at : at + 10_000] for at in range(0, count, 10_000)]
    until = time.time() + options.publish_for
    # Two publishers, so that one prepares a batch while the other waits for its confirms.
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(_publish_part, rabbit.url(), until), parts))
    published = rabbit.depth("seeded")
    print(f"Published {published:,} of {count:,} seeds in {time.monotonic() - began:.0f} s.")
    worker = stage.fleet.start_worker(FLEET_SEEDS=rabbit.url(), FLEET_HIGH_WATER=mark)
    stage.wait_for_requests(1)
    print("second    fetched  on RabbitMQ  in Redis  bytes of waiting jobs  all of Redis")
    sizes, levels, client = [], [], stage.redis.client()
    while worker.running and len(sizes) < options.seconds:
        time.sleep(1)
        keys = client.keys("*:queue:*")
        sizes.append(sum(client.memory_usage(key, samples=0) or 0 for key in keys))
        levels.append(queued(stage.redis, "seeded"))
        if len(sizes) % 30 == 0:
            print(
                f"{len(sizes):6} {len(site.requests):10,} {rabbit.depth('seeded'):12,} "
                f"{levels[-1]:9,} {sizes[-1]:22,} {client.info('memory')['used_memory']:13,}",
                flush=True,
            )
    early, late = max(sizes[: len(sizes) // 2]), max(sizes[len(sizes) // 2 :])
    fetched = len(set(site.requests))
    print(
        f"At most {max(levels):,} jobs waited: {early:,} bytes early on, {late:,} later. "
        f"{fetched:,} pages were fetched in {len(site.requests):,} requests."
    )
    is_whole = worker.running or (worker.wait() == 0 and fetched == count)
    return published == count and max(levels) <= mark and late <= 1.1 * early and is_whole


def _speed_trial(stage: Stage, source: str, crawl: str, urls: list[str]) -> tuple[float, float]:
    """Pages a second, and the worker's CPU milliseconds a page."""
    # A low mark, so that the broker is read all through the run.
    settings = {"FLEET_CRAWL": crawl, "FLEET_HIGH_WATER": len(urls) // 2}
    if source == "lpush":
        stage.redis.client().lpush(f"{crawl}:start_urls", *urls)
    else:
        settings["FLEET_SEEDS"] = stage.brokers[source].url()
        publish(settings["FLEET_SEEDS"], crawl, urls)
    stage.site.requests.clear()
    worker = stage.fleet.start_worker(**settings)
    process, readings = psutil.Process(worker.process.pid), []
    for count in (1, len(urls)):
        stage.wait_for_requests(count)
        readings.append((time.monotonic(), sum(process.cpu_times()[:2])))
    assert worker.wait() == 0, worker.log
    seconds, cpu = (last - first for first, last in zip(*readings, strict=True))
    return len(urls) / seconds, 1000 * cpu / len(urls)


def speed(stack: ExitStack, options) -> bool:
    stage, sources = Stage(stack, *SERVERS), ["lpush", *SERVERS]
    urls = [stage.site.url(number) for number in range(options.jobs or 5000)]
    rates, costs = ({source: [] for source in sources} for _ in range(2))
    # Every order in turn, since the machine's speed drifts by more than the sources differ.
    orders = itertools.cycle(itertools.permutations(sources))
    for trial in range(1, options.trials + 1):
        for source in next(orders):
            rate, cost = _speed_trial(stage, source, f"{source}{trial}", urls)
            rates[source].append(rate)
            costs[source].append(cost)
            print(f"round {trial}: {source} {rate:.0f} pages/s, {cost:.2f} ms a page", flush=True)
    print("| source | pages/s | worker CPU ms a page | of lpush: median | mean | range |")
    shares = []
    for source, own in rates.items():
        ratios = [rate / peer for rate, peer in zip(own, rates["lpush"], strict=True)]
        # The median decides, since a busy neighbour can halve the speed of a few trials.
        shares.append(statistics.median(ratios))
        spread = f"{statistics.geometric_mean(ratios):.1%} | {min(ratios):.0%} to {max(ratios):.0%}"
        rate, cost = statistics.median(own), statistics.median(costs[source])
        print(f"| {source} | {rate:.0f} | {cost:.2f} | {shares[-1]:.1%} | {spread} |")
    return min(shares) >= 0.9


def main() -> int:
    runs = {run.__name__: run for run in (chaos, backlog, speed)}
    parser = parser_for("benchmarks.brokers", __doc__)
    parser.add_argument("run", choices=runs)
    parser.add_argument("--broker", choices=SERVERS, default="rabbitmq", help="for chaos")
    parser.add_argument("--jobs", type=positive)
    parser.add_argument(
        "--seconds", type=positive, default=3600, help="the longest that backlog watches"
    )
    parser.add_argument(
        "--publish-for", type=positive, default=1800, help="the most seconds that backlog publishes"
    )
    parser.add_argument("--trials", type=positive, default=12, help="rounds of speed")
    options = parser.parse_args()
    with ExitStack() as stack:
        return 0 if runs[options.run](stack, options) else 1


if __name__ == "__main__":
    sys.exit(main())
