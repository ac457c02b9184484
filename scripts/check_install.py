"""Installs scrapy-fleet into fresh environments with pip, and tries it as a new user would.

Run it before a release, with the oldest and the newest Python that pyproject.toml declares:

    .venv/bin/python -m scripts.check_install python3.11 python3.15

The git URL gives the last commit, and the wheel the work tree. Both need a package index.
"""

import argparse
import re
import shlex
import tempfile
from pathlib import Path

from scripts.sync_venv import CHECKOUT, run
from tests.release.stranger import Stranger, build_wheel

SOURCES = {"wheel": build_wheel, "git": lambda folder: f"git+{CHECKOUT.as_uri()}"}


def check(python: str, source: str, folder: Path) -> None:
    venv = folder / "venv"
    run(python, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--quiet", SOURCES[source](folder))
    stranger = Stranger(venv, folder / "home")
    stranger.run("fleet", "doctor")
    assert "none lost" in stranger.run("fleet", "demo").stdout
    stranger.seeds_crawls_and_exports()
    stranger.runs_own_spiders_and_pipelines()
    stranger.adds_one_line_to_a_new_project()

    export = ("fleet", "export", "pages", "-o", "pages.parquet")
    advice = re.search(r"Run: (.*)", stranger.run(*export, code=2).stderr)
    stranger.run(*shlex.split(advice[1]))
    stranger.run(*export)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pythons", nargs="+", metavar="PYTHON")
    parser.add_argument("--source", choices=list(SOURCES), help="only this one")
    options = parser.parse_args()
    for python in options.pythons:
        for source in [options.source] if options.source else SOURCES:
            with tempfile.TemporaryDirectory(prefix="fleet-install-") as folder:
                check(python, source, Path(folder))
            print(f"Passed: {python}, from the {source}", flush=True)


if __name__ == "__main__":
    main()
