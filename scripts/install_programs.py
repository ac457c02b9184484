"""Installs the programs of programs.txt that the tests would not find."""

import functools
import os
import shutil
import sys

from scripts.sync_venv import CHECKOUT, TOOLS, run, setup_lock
from tests.support.servers import find_program, is_ci


@functools.cache
def update_apt() -> None:
    run("apt-get", "update", "-qq")


def from_apt(package: str) -> bool:
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        return False
    print(f"Installing {package} with apt", file=sys.stderr)
    update_apt()
    options = ["-y", "-qq", "--no-install-recommends"]
    run("apt-get", "install", *options, package, DEBIAN_FRONTEND="noninteractive")
    return True


def from_conda(package: str) -> bool:
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if not installer:
        return False
    print(f"Installing {package} from conda-forge", file=sys.stderr)
    # An environment cannot be built elsewhere and moved, so a mark tells of an interrupted one.
    folder = TOOLS / "pinned" / package.replace("=", "-") if "=" in package else TOOLS / package
    folder.parent.mkdir(exist_ok=True)
    mark = folder.with_name(f"{folder.name}.unfinished")
    mark.touch()
    options = ["-y", "-q", "--override-channels", "-c", "conda-forge"]
    run(installer, "create", *options, "-p", folder, package)
    mark.unlink()
    return True


INSTALLERS = {"apt": from_apt, "conda": from_conda}


def install(name: str, sources: list[str]) -> bool:
    for source in sources:
        kind, package = source.split(":")
        try:
            if INSTALLERS[kind](package) and find_program(name):
                return True
        except SystemExit as failure:
            print(failure, file=sys.stderr)
            remove_unfinished()
    return False


def remove_unfinished() -> None:
    for mark in (*TOOLS.glob("*.unfinished"), *TOOLS.glob("pinned/*.unfinished")):
        shutil.rmtree(mark.with_suffix(""), ignore_errors=True)
        mark.unlink()


def main() -> None:
    remove_unfinished()
    missing = []
    for line in (CHECKOUT / "scripts/programs.txt").read_text().splitlines():
        if words := line.partition("#")[0].split():
            name, *sources = words
            if not find_program(name) and not install(name, sources):
                missing.append(f"  {name} ({' or '.join(sources)})")
    if missing:
        advice = "Put them on PATH, or install micromamba (apt needs root) and try again."
        report = "\n".join(["These programs could not be installed:", *missing, advice])
        if is_ci():
            sys.exit(report)
        print(report, "The tests that need them will be skipped.", sep="\n", file=sys.stderr)


if __name__ == "__main__":
    with setup_lock():
        main()
