"""One worker's metrics. Most are read from Scrapy's stats when Prometheus asks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from time import monotonic
from typing import Any

from prometheus_client import Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.statscollectors import MemoryStatsCollector

from crawler.config.table import FleetSettings
from crawler.download_state import state_of
from crawler.observe.labels import BoundedLabel
from crawler.scheduling.enqueuer import host_of
from crawler.scheduling.job import Job
from crawler.scheduling.worker import Worker
from crawler.stores.shared import CrawlerStores

_PREFIX = "fleet_worker_"
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180)
_SECONDS_TO_DAYS = (0.1, 0.5, 1, 2.5, 5, 15, 30, 60, 300, 900, 3600, 14400, 86400)
_FROM_STATS = {
    "response_bytes": ("downloader/response_bytes", "Bytes received, before decompression."),
    "usable_records": ("item_scraped_count", "Items that passed every pipeline."),
    "invalid_records": ("fleet/quarantined", "Items that failed validation and are quarantined."),
    "duplicate_records": ("fleet/duplicates", "Items dropped as repeats of a stored record."),
    "browser_escalations": ("fleet/escalations", "Jobs sent on from HTTP to the browser."),
}
_OUTCOMES = ("done", "skip", "retry", "dead", "back", "moved", "expire", "lost")
_STATUS_PROBLEMS = {403: "403", 429: "429"}
# A proxy's 407 to a tunnel is no response, so it is known by its class.
_CLASS_PROBLEMS = {"proxy_auth": "407"} | {n: n for n in ("timeout", "no_route", "wrong_market")}


def _under(stats: Mapping[str, Any], prefix: str) -> dict[str, int]:
    return {name.removeprefix(prefix): n for name, n in stats.items() if name.startswith(prefix)}


class WorkerMetrics(Collector):
    """The Prometheus collector of one worker's own figures."""

    def __init__(self, crawler: Crawler, worker: Worker) -> None:
        self._crawler = crawler
        self._worker = worker
        self._crawl = worker.crawl.name
        self._classes = list(worker.config.rules.outcomes)
        self._host = BoundedLabel(FleetSettings(crawler.settings).FLEET_METRICS_MAX_HOSTS)
        self._failure = BoundedLabel(100, self._classes)
        self._reason = BoundedLabel(50)
        self._status = BoundedLabel(50, ["200"])
        self._endings: Counter[tuple[str, str]] = Counter()
        self._problems: Counter[tuple[str, str]] = Counter()
        self._histograms: list[Histogram] = []
        self._attempt = self._histogram(
            "attempt_duration_seconds", "From a job's lease to the end of that attempt.", _SECONDS
        )
        self._completion = self._histogram(
            "job_completion_seconds", "From a job's queueing to its end.", _SECONDS_TO_DAYS
        )
        if crawler.settings.get("FLEET_STORE"):
            writes = self._histogram(
                "store_write_seconds", "How long a batch of records took to store.", _SECONDS
            )
            CrawlerStores.of(crawler).records.observers.append(writes.observe)
        worker.jobs.observers.append(self._job_ended)
        crawler.signals.connect(self._downloaded, signals.response_downloaded)

    def _histogram(self, name: str, meaning: str, buckets: Iterable[float]) -> Histogram:
        family = Histogram(_PREFIX + name, meaning, ["crawl"], registry=None, buckets=[*buckets])
        self._histograms.append(family)
        return family.labels(self._crawl)

    def _downloaded(self, response: Response, request: Request) -> None:
        if problem := _STATUS_PROBLEMS.get(response.status):
            self._problems[self._host(host_of(request)), problem] += 1

    def _job_ended(self, job: Job, outcome: str, label: str) -> None:
        if label:
            if problem := _CLASS_PROBLEMS.get(label):
                self._problems[self._host(job.lease.job.host), problem] += 1
            label = self._reason(label) if outcome == "skip" else self._failure(label)
        elif outcome == "back" and (state := state_of(job)) and state.proxy_refused_login:
            # The route is blamed, so the job has no failure.
            self._problems[self._host(job.lease.job.host), "407"] += 1
        self._endings[outcome, label] += 1
        if outcome in {"done", "skip", "dead", "retry"}:
            self._attempt.observe(monotonic() - job.since)
            if outcome != "retry":
                self._completion.observe(max(self._worker.redis.now() - job.lease.job.queued_at, 0))

    def collect(self) -> Iterator[Metric]:
        source = self._crawler.stats
        # Another collector's are the whole fleet's, and reading them would block.
        stats = source.get_stats() if isinstance(source, MemoryStatsCollector) else {}
        yield from self._state()
        yield from self._links(stats)
        for name, (stat, meaning) in _FROM_STATS.items():
            yield self._counter(name, meaning, stats.get(stat, 0))
        statuses = self._status.fold(_under(stats, "downloader/response_status_count/"))
        yield self._by("responses", "Responses, robots.txt's too.", "status", {"200": 0} | statuses)
        stored = _under(stats, "fleet/stored/")
        yield self._by(
            "stored_records", "Records written, by the store's answer.", "result", stored
        )
        yield from self._jobs(stats)
        yield self._host_problems()
        for histogram in self._histograms:
            for family in histogram.collect():
                family.samples = [s for s in family.samples if not s.name.endswith("_created")]
                yield family

    def _state(self) -> Iterator[Metric]:
        worker = self._worker
        about = {"spider": worker.spider.name, "worker": worker.name, "role": worker.config.role}
        yield self._gauge("info", "Who this worker is.", 1, **about)
        yield self._gauge("active_jobs", "Jobs under way.", len(worker.jobs.active))
        yield self._gauge("ready", "0 while Redis, a store or a broker is away.", is_ready(worker))

    def _links(self, stats: Mapping[str, Any]) -> Iterator[Metric]:
        repeats = stats.get("dupefilter/filtered", 0)
        found = stats.get("scheduler/enqueued", 0) + repeats - stats.get("fleet/known_to_redis", 0)
        yield self._counter("links", "Requests that the spider yielded, repeats included.", found)
        yield self._counter("duplicate_links", "Requests dropped as already seen.", repeats)

    def _jobs(self, stats: Mapping[str, Any]) -> Iterator[Metric]:
        # A series that begins above zero hides its first increase from rate().
        no_failures = dict.fromkeys(self._classes, 0)
        outcomes = Counter(dict.fromkeys(_OUTCOMES, 0))
        labels: dict[str, dict[str, int]] = {outcome: {} for outcome in ("retry", "dead", "skip")}
        for (outcome, label), count in self._endings.items():
            outcomes[outcome] += count
            labels.get(outcome, {})[label] = count
        failures = no_failures | self._failure.fold(_under(stats, "fleet/failures/"))
        yield self._by("leases", "Leases that ended, by how.", "outcome", outcomes)
        yield self._by("failures", "Failed attempts.", "failure", failures)
        yield self._by(
            "retries", "Jobs delayed to retry.", "failure", no_failures | labels["retry"]
        )
        yield self._by("dead_letters", "Jobs given up.", "failure", no_failures | labels["dead"])
        yield self._by("skips", "Jobs skipped.", "reason", labels["skip"])

    def _host_problems(self) -> Metric:
        family = CounterMetricFamily(
            _PREFIX + "host_problems",
            "Refusals, timeouts, and jobs that missed their market.",
            labels=["crawl", "host", "problem"],
        )
        for host in {host for host, _ in self._problems}:
            for problem in (*_STATUS_PROBLEMS.values(), *_CLASS_PROBLEMS.values()):
                family.add_metric([self._crawl, host, problem], self._problems[host, problem])
        return family

    def _gauge(self, name: str, meaning: str, value: float, **labels: str) -> Metric:
        family = GaugeMetricFamily(_PREFIX + name, meaning, labels=["crawl", *labels])
        family.add_metric([self._crawl, *labels.values()], value)
        return family

    def _counter(self, name: str, meaning: str, value: float) -> Metric:
        family = CounterMetricFamily(_PREFIX + name, meaning, labels=["crawl"])
        family.add_metric([self._crawl], value)
        return family

    def _by(self, name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
        family = CounterMetricFamily(_PREFIX + name, meaning, labels=["crawl", label])
        for key, value in values.items():
            family.add_metric([self._crawl, key], value)
        return family


def is_ready(worker: Worker) -> bool:
    return worker.redis.away_since is None and not worker.jobs.stops - {"role"}
