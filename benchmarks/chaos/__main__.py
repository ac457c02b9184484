"""Crawl a site into MongoDB under faults, then check the history against the site's own log.

Each worker, each Redis node and the store has a network namespace of its own, inside one that is
cut off from the machine's network. Workers, primaries and the store are killed and frozen. Packets
are dropped in silence between a worker and Redis, a worker and the store, and the nodes. Primaries
fail over and fill up, slots move, the workers are replaced in turn, and the site answers badly.
Faults are spread evenly over the pages and overlap, except that Redis gets one at a time.

The seed fixes the faults and their order; the processes' timing still differs between runs. Prints
one JSON object, and exits with 1 unless every page is stored exactly once, no host was over its
limits, and the run's counts and verdict are those of the site's log. Needs root or user namespaces.

With --pace it measures instead how fast a host's healthy pages go while one fault lasts, and exits
with 1 unless they keep 80% of their pace and none is lost.
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.arguments import parser_for, positive
from benchmarks.chaos import faults, pace
from benchmarks.chaos.checks import check
from benchmarks.chaos.history import History
from benchmarks.chaos.network import isolate
from benchmarks.chaos.pace_faults import FAULTS
from benchmarks.chaos.run import run
from benchmarks.chaos.servers import TOPOLOGIES


def setting(text: str) -> list[str]:
    if "=" not in text:
        raise argparse.ArgumentTypeError("write it as NAME=VALUE")
    return text.split("=", 1)


def main() -> None:
    parser = parser_for(__package__, __doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="default: 1")
    add("--pages", type=positive, help="default: 50000, or 300 with --pace")
    add("--faults", type=positive, default=100, help="default: 100")
    add("--workers", type=positive, default=3, help="default: 3")
    add("--redis", choices=list(TOPOLOGIES), default="cluster", help="default: cluster")
    kinds = {kind.__name__: kind for kind in faults.KINDS}
    add("--only", nargs="+", choices=list(kinds), metavar="KIND", help=f"of: {', '.join(kinds)}")
    add("-s", type=setting, action="append", default=[], metavar="NAME=VALUE", help="for workers")
    add("--keep", type=Path, metavar="FOLDER", help="a new folder for the logs and the history")
    add("--check", type=Path, metavar="FOLDER", help="only check a history that was kept")
    known = {fault.__name__: fault for fault in FAULTS}
    add("--pace", nargs="*", choices=list(known), metavar="FAULT", help=f"of: {', '.join(known)}")
    options = parser.parse_args()
    if options.check:
        if not (options.check / "events.jsonl").exists():
            parser.error(f"{options.check} has no history. Name a folder that --keep made")
        return report(check(History.read(options.check)))
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists. Give --keep a new folder")
    options.pages = options.pages or (50_000 if options.pace is None else 300)
    if options.pace is None:
        possible = faults.kinds_for(options.redis)
        chosen = [kinds[name] for name in options.only] if options.only else possible
        if not set(chosen) <= set(possible):
            parser.error("--only names a fault that needs --redis cluster")
        if options.pages < 10 * (options.faults + 2):
            parser.error(f"{options.faults} faults need at least {10 * (options.faults + 2)} pages")
        isolate()
    directory = (options.keep or Path(tempfile.mkdtemp(prefix="fleet-chaos-"))).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    say = partial(print, file=sys.stderr)
    say(f"Logs and data are in {directory}" + ("." if options.keep else ", kept if the run fails."))
    if options.pace is not None:
        lasting = [known[name] for name in options.pace or known]
        report(pace.run(directory, lasting, options.pages, dict(options.s), say))
    else:
        luck = random.Random(options.seed)
        run(
            directory,
            faults.plan(chosen, options.faults, options.pages, options.workers, luck),
            pages=options.pages,
            workers=options.workers,
            topology=options.redis,
            settings=dict(options.s),
            say=say,
        )
        report({"seed": options.seed} | check(History.read(directory)))
    if not options.keep:
        shutil.rmtree(directory)


def report(result: dict) -> None:
    print(json.dumps(result, indent=2))
    if result["problems"]:
        sys.exit(1)


if __name__ == "__main__":
    main()
