"""Compare the pages a second of one worker, on loopback.

The rate is the pages divided by the time from the first request, as the site saw it, to the last
item in the pipeline, so start-up and shutdown count for nobody. CPU is counted from the spider's
opening to its closing. Each trial has a new Redis without persistence, and must fetch every page.
Contenders take turns within each round: compare figures only within one run.

Only fleet has the link helper and the spiders pages, news and bbc_news, which store their records
in SQLite. On those workloads the others show their trials of the plain spider. The real workloads
need --saved, and real-bbc also --saved-bbc.
The contenders crawlee and native need `uv sync --inexact --group benchmarks`.
"""

import argparse
import json
import os
import platform
import sys
import time
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from benchmarks.arguments import parser_for, positive
from benchmarks.throughput import report
from benchmarks.throughput.site import saved_pages
from benchmarks.throughput.trial import (
    CONTENDERS,
    WORKLOADS,
    TrialFailed,
    Workload,
    as_run_by,
    run_trial,
)


def parse_arguments() -> argparse.Namespace:
    parser = parser_for(__package__, __doc__)
    add = parser.add_argument
    add("--contenders", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS))
    add("--workloads", nargs="+", choices=list(WORKLOADS), help="default: all")
    add("--saved", type=Path, metavar="FOLDER", help="NAME.html.gz files, for the real workloads")
    add("--saved-bbc", type=Path, metavar="FOLDER", help="the same of BBC articles, for real-bbc")
    add("--rounds", type=positive, default=5, help="default: 5")
    add("--pages", type=positive, help="default: each workload's own")
    add("--minutes", type=positive, default=60, help="begin no round that would end later (60)")
    add("--output", type=Path, default=Path("data/benchmarks"), help="for the JSON and the plot")
    options = parser.parse_args()
    if not options.workloads:
        options.workloads = [name for name, one in WORKLOADS.items() if has_pages(one, options)]
    for name in options.workloads:
        if not has_pages(WORKLOADS[name], options):
            flags = "--saved FOLDER" + " and --saved-bbc FOLDER" * (name == "real-bbc")
            parser.error(f"{name} needs {flags}, with NAME.html.gz files in it")
    return options


def folder_of(workload: Workload, options: argparse.Namespace) -> Path | None:
    return options.saved_bbc if workload.spider == "bbc_news" else options.saved


def has_pages(workload: Workload, options: argparse.Namespace) -> bool:
    folders = (options.saved, folder_of(workload, options)) if workload.real else ()
    return all(folder and saved_pages(folder) for folder in folders)


def run_round(number: int, workloads: dict[str, Workload], options: argparse.Namespace) -> dict:
    contenders = options.contenders
    shift = number % len(contenders)
    done, results = {}, {}
    for name, workload in workloads.items():
        for contender in contenders[shift:] + contenders[:shift]:
            trial = (contender, as_run_by(contender, workload))
            if trial not in done:
                done[trial] = run_trial(*trial, folder_of(trial[1], options))
                rate = done[trial]["pages_per_second"]
                print(f"round {number + 1}: {name}, {contender}: {rate:.1f}/s", file=sys.stderr)
            results[name, contender] = done[trial]
    return results


def main() -> None:
    options = parse_arguments()
    options.output.mkdir(parents=True, exist_ok=True)
    workloads = {
        name: replace(WORKLOADS[name], pages=options.pages or WORKLOADS[name].pages)
        for name in options.workloads
    }
    rounds, began = [], time.monotonic()
    for number in range(options.rounds):
        if rounds and (time.monotonic() - began) / number * (number + 1) > options.minutes * 60:
            print(f"Round {number + 1} would not fit. Raise --minutes for more.", file=sys.stderr)
            break
        rounds.append(run_round(number, workloads, options))

    summary = {}
    for name, workload in workloads.items():
        trials = {who: [results[name, who] for results in rounds] for who in options.contenders}
        summary[name] = asdict(workload) | {"contenders": report.summarise(trials)}
    document = {
        "format": 1,
        "method": __doc__,
        "rounds": len(rounds),
        "machine": f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in ("scrapy", "scrapy-redis", "scrapy-fleet")},
        "workloads": summary,
    }
    (options.output / "throughput.json").write_text(json.dumps(document, indent=2) + "\n")
    report.plot(summary, options.output / "throughput.png")
    print(f"Rounds: {len(rounds)}. Machine: {document['machine']}.\n\n{report.table(summary)}")
    print(f"Wrote throughput.json and throughput.png to {options.output}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except TrialFailed as error:
        sys.exit(str(error))
