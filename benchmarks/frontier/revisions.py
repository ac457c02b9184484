"""Compares Redis's CPU an operation in the working tree with that in a git revision.

Each side runs its own ``client.py`` against a Redis of its own, and they take their rounds in turn.
"""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

from benchmarks.frontier.servers import KINDS, cpu, redis

WORKING_TREE = Path(__file__).parents[2]
WAITING, OPERATIONS, HOSTS = 100_000, 8000, (1000, 10)
_CLIENT = """
import sys
from benchmarks.frontier.client import run
url, action, *numbers = sys.argv[1:]
first, count, hosts = map(int, numbers)
run(url, action, range(first, first + count), hosts)
"""


@contextmanager
def checked_out(revision: str) -> Iterator[Path]:
    command = ["git", "archive", "--end-of-options", revision]
    archive = subprocess.run(command, cwd=WORKING_TREE, capture_output=True, check=False)
    if archive.returncode:
        sys.exit(f"Cannot read {revision} ({archive.stderr.decode().strip()}). Give a commit's id.")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        if not Path(folder, "benchmarks/frontier/client.py").exists():
            sys.exit(f"{revision} does not have this benchmark. Give a later commit.")
        yield Path(folder)


def _spent(tree: Path, server, action: str, first: int, count: int, hosts: int) -> float:
    """Redis's µs an operation. The client imports from ``tree``, which is where it starts."""
    before, arguments = cpu(server), map(str, (server.url, action, first, count, hosts))
    subprocess.run([sys.executable, "-c", _CLIENT, *arguments], cwd=tree, check=True)
    return (cpu(server) - before) / count * 1e6


def _rounds(trees: list[Path], kind, hosts: int, rounds: int) -> list[list[float]]:
    """For each round, the cost in each tree."""
    with ExitStack() as stack:
        sides = [(tree, stack.enter_context(redis(kind))[0]) for tree in trees]
        for side in sides:
            _spent(*side, "fill", 0, WAITING, hosts)
        return [
            [_spent(*side, "churn", number * 10**9, OPERATIONS, hosts) for side in sides]
            for number in range(1, rounds + 1)
        ]


def compare(revision: str, rounds: int) -> None:
    with checked_out(revision) as other:
        print(f"| Redis | hosts | µs an operation at {revision} | in the working tree | ratio |")
        print("|---|---|---|---|---|")
        for (name, kind), hosts in product(KINDS.items(), HOSTS):
            costs = _rounds([other, WORKING_TREE], kind, hosts, rounds)
            theirs, ours = map(statistics.median, zip(*costs, strict=True))
            ratios = sorted(own / its for its, own in costs)
            ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"| {name} | {hosts:,} | {theirs:.0f} | {ours:.0f} | {ratio} |", flush=True)
