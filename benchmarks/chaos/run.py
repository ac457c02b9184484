"""One chaos run, and the comparison of its store with the site."""

import random
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from benchmarks.chaos.faults import draw
from benchmarks.chaos.stage import Stage
from tests.support.wait import wait_for

_PATIENCE_SECONDS = 120


def compare(truth: dict[str, str], records: list[dict]) -> dict[str, list[str]]:
    """The URLs for which ``records`` is not exactly the site."""
    counts = Counter(record["url"] for record in records)
    return {
        "lost": sorted(truth.keys() - counts.keys()),
        "twice": sorted(url for url, count in counts.items() if count > 1),
        "wrong": sorted(r["url"] for r in records if r["title"] != truth.get(r["url"], ())),
    }


def _strike(stage: Stage, faults: list, luck: random.Random, say) -> None:
    """Spread the faults evenly over the pages, and hold the last ones back until they are over."""
    share = stage.site.pages / (len(faults) + 2)

    def tend_until(condition, message: str) -> None:
        wait_for(lambda: stage.tend() or condition(), _PATIENCE_SECONDS, message)

    for number, fault in enumerate(faults, 1):
        stage.site.allow(share * (number + 1) - 1)
        tend_until(
            lambda due=share * number: len(stage.site.asked) >= due and stage.active_workers(),
            f"the crawl to go on to fault {number}",
        )
        say(f"{len(stage.site.asked):,} pages: fault {number}, {fault.__name__}")
        # A generator of its own, so that what one fault draws does not change the next.
        fault(stage, random.Random(luck.random()))
    # A worker that started after the end would begin a second run, and mend what the first lost.
    tend_until(lambda: len(stage.active_workers()) == len(stage.workers), "every worker to join")
    stage.site.allow(float("inf"))


def run(
    directory: Path,
    *,
    seed: int,
    pages: int,
    faults: int,
    workers: int = 3,
    topology: str = "sentinel",
    settings: dict | None = None,
    say=print,
) -> dict:
    """The figures of one run. It passed if ``problems`` is empty."""
    luck = random.Random(seed)
    plan = draw(faults, topology, luck)
    began = time.monotonic()
    with ExitStack() as stack:
        stage = Stage(stack, directory, pages, topology, settings or {})
        problems = stage.problems
        for _ in range(workers):
            stage.add_worker()
        try:
            _strike(stage, plan, luck, say)
            for worker in stage.workers:
                if code := worker.wait(_PATIENCE_SECONDS + pages / (faults + 2) / 20):
                    problems.append(f"{worker.log_file.name} ended with {code}")
        except AssertionError as stall:
            problems.append(str(stall))
        status = stage.fleet.status()
        records = stage.fleet.json_lines("export", stage.fleet.name)
    differences = compare(stage.site.truth(), records)
    problems += [
        f"{len(urls)} {kind}, such as {urls[0]}" for kind, urls in differences.items() if urls
    ]
    expected = {"queued": 0, "delayed": 0, "leased": 0, "skipped": 0, "dead": 0, "done": pages}
    problems += [
        f"status has {name} {status[name]}, not {count}"
        for name, count in expected.items()
        if status[name] != count
    ]
    return {
        "seed": seed,
        "redis": topology,
        "pages": pages,
        "faults": dict(Counter(fault.__name__ for fault in plan).most_common()),
        "seconds": round(time.monotonic() - began),
        "requests": len(stage.site.requests),
        "lease_expirations": status["lease_expirations"],
        "records": len(records),
        **{kind: len(urls) for kind, urls in differences.items()},
        "problems": problems,
    }
