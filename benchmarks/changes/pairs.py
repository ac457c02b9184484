"""The CPU that keeping runs takes, from pairs of workers that share a core.

Two trials in turn differ by several percent on a shared machine. Two that take turns on one core,
every few milliseconds, meet the same machine.
"""

import json
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from scrapy import signals

import crawler.pipelines.base
import crawler.scheduling.output
from benchmarks.throughput import trial
from crawler.runs.stats import RunStats


class Work(NamedTuple):
    """What both workers of a pair do. The project's own spiders always have a store."""

    workload: trial.Workload
    saved: Path | None
    store: str | None


class Paired:
    """An add-on that has a worker begin with its twin, and notes its CPU up to the run's end."""

    def __init__(self, scrapy_crawler) -> None:
        self._report = Path(scrapy_crawler.settings["PAIR_REPORT"])
        if not scrapy_crawler.settings.getbool("KEEPS_RUNS"):
            # The tracking of records and pages, and the history's stats and counts.
            crawler.pipelines.base.RunTracker = lambda *_: None
            crawler.scheduling.output.count_dropped_links = lambda _: None
            RunStats.share = lambda _: {}
        scrapy_crawler.signals.connect(self._began, signals.engine_started, weak=False)
        scrapy_crawler.signals.connect(self._ended, signals.engine_stopped, weak=False)

    @classmethod
    def from_crawler(cls, scrapy_crawler):
        return cls(scrapy_crawler)

    def update_settings(self, settings) -> None:
        core = max(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {core})

    def _began(self) -> None:
        self._report.touch()
        deadline = time.monotonic() + 20
        while len(list(self._report.parent.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.001)
        self._cpu_at_start = time.process_time()

    def _ended(self) -> None:
        self._report.write_text(json.dumps(time.process_time() - self._cpu_at_start))


def _trial(work: Work, report: Path, keeps_runs: bool) -> tuple[float, float]:
    """The CPU of the worker and of its Redis, in milliseconds a page."""
    trial.CONTENDERS[report.name] = {
        "ADDONS": {"crawler.Fleet": 0, f"{__name__}.Paired": 1},
        "FLEET_STORE": work.store,
        "PAIR_REPORT": str(report),
        "KEEPS_RUNS": keeps_runs,
    }
    redis = trial.run_trial(report.name, work.workload, work.saved)["redis_cpu_ms_per_page"]
    return 1000 * json.loads(report.read_text()) / work.workload.pages, redis


def _pair(work: Work, control: bool, swapped: bool) -> list[tuple[float, float]]:
    """Without runs, then with them. ``swapped`` says which is started first."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as threads:
        sides = [(Path(folder, "one"), False), (Path(folder, "two"), not control)]
        order = -1 if swapped else 1
        return list(threads.map(lambda side: _trial(work, *side), sides[::order]))[::order]


def compare(work: Work, rounds: int, control: bool) -> None:
    results = [_pair(work, control, bool(number % 2)) for number in range(rounds)]
    print("| CPU ms a page | without | with | cost, with its standard error |")
    print("| --- | --- | --- | --- |")
    for index, name in enumerate(("worker", "Redis")):
        without, with_ = ([pair[side][index] for pair in results] for side in (0, 1))
        costs = [100 * (b / a - 1) for a, b in zip(without, with_, strict=True)]
        error = statistics.stdev(costs) / rounds**0.5 if rounds > 1 else float("nan")
        means = f"{statistics.mean(without):.3f} | {statistics.mean(with_):.3f}"
        print(f"| {name} | {means} | {statistics.mean(costs):.2f}% ± {error:.2f} |")
