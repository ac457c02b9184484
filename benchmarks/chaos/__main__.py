"""Crawl a loopback site into MongoDB under faults, then compare the store with the site.

Workers are killed, and frozen past their lease. Redis is killed and restarted, or fails over to a
replica that lacks its last writes. MongoDB is killed and restarted. Connections are cut and replies
dropped. The site answers with errors, slowly, by halves or not at all. Faults are spread evenly
over the pages.

The seed fixes the faults and their order; the processes' timing still differs between runs. Prints
one JSON object, and exits with 1 unless every page is stored exactly once and accounted for.

With --pace it measures instead how fast a host's healthy pages go while one fault lasts, and exits
with 1 unless they keep 80% of their pace and none is lost.
"""

import argparse
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.arguments import parser_for, positive
from benchmarks.chaos import pace
from benchmarks.chaos.pace_faults import FAULTS
from benchmarks.chaos.run import run
from tests.support.servers import TOPOLOGIES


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
    add("--redis", choices=list(TOPOLOGIES), default="sentinel", help="default: sentinel")
    add("-s", type=setting, action="append", default=[], metavar="NAME=VALUE", help="for workers")
    known = {fault.__name__: fault for fault in FAULTS}
    add("--pace", nargs="*", choices=list(known), metavar="FAULT", help=f"of: {', '.join(known)}")
    options = parser.parse_args()
    options.pages = options.pages or (50_000 if options.pace is None else 300)
    if options.pace is None and options.pages < 10 * (options.faults + 2):
        parser.error(f"{options.faults} faults need at least {10 * (options.faults + 2)} pages")
    directory = Path(tempfile.mkdtemp(prefix="fleet-chaos-"))
    say = partial(print, file=sys.stderr)
    say(f"Logs and data are in {directory}, which is kept if the run fails.")
    if options.pace is not None:
        faults = [known[name] for name in options.pace or known]
        result = pace.run(directory, faults, options.pages, dict(options.s), say)
    else:
        result = run(
            directory,
            seed=options.seed,
            pages=options.pages,
            faults=options.faults,
            workers=options.workers,
            topology=options.redis,
            settings=dict(options.s),
            say=say,
        )
    print(json.dumps(result, indent=2))
    if result["problems"]:
        sys.exit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
