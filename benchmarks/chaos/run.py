"""One chaos run: strikes the faults as the crawl goes on, and saves its history."""

import math
import random
import threading
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path

from benchmarks.chaos.faults import Fault
from benchmarks.chaos.stage import Stage
from tests.support.wait import wait_for

_PATIENCE_SECONDS = 120
_REPORT_SECONDS = 60
#: The crawl may be this many faults ahead of one that is overdue.
_LEAD = 12


class Striker(threading.Thread):
    """Strikes one target with its faults, one after another."""

    def __init__(self, stage: Stage, target: str | int, faults: list[Fault]):
        super().__init__(daemon=True)
        self.waiting = list(faults)
        self.struck = 0
        self.error: Exception | None = None
        self._stage = stage
        self._at = target
        self._post = stage.posts[target] if isinstance(target, int) else None

    def run(self) -> None:
        try:
            while self.waiting:
                while self._stage.site.progress < self.waiting[0].due:
                    time.sleep(0.05)
                with self._post.lock if self._post else nullcontext():
                    self._strike(self.waiting[0])
                del self.waiting[0]
                self.struck += 1
        except Exception as error:
            self.error = error
            raise

    def _strike(self, fault: Fault) -> None:
        stage, post = self._stage, self._post
        if post:
            wait_for(post.is_at_work, _PATIENCE_SECONDS, "a worker to strike")
        if self._at == "redis":
            stage.redis.wait_until_whole()
        began, progress = time.time(), stage.site.progress
        fault.kind(stage, random.Random(fault.seed), *([post] if post else []))
        if self._at == "redis":
            stage.redis.wait_until_whole()
        target = post.machine.address if post else self._at
        stage.note("fault", kind=fault.kind.__name__, target=target, began=began, pages=progress)


class Progress:
    """Reports how far the run is, and raises when it stands still."""

    def __init__(self, stage: Stage, strikers: list[Striker], say):
        self._stage, self._strikers, self._say = stage, strikers, say
        self._began = self._moved_at = self._said_at = time.monotonic()
        self._last, self._said = (0, 0), 0

    def look(self) -> None:
        now, pages = time.monotonic(), self._stage.site.progress
        faults = sum(striker.struck for striker in self._strikers)
        if (pages, faults) != self._last:
            self._last, self._moved_at = (pages, faults), now
        if now - self._said_at > _REPORT_SECONDS:
            pace = (pages - self._said) / (now - self._said_at)
            self._say(f"{now - self._began:.0f} s: {pages:,} pages, {pace:.0f}/s, {faults} faults")
            self._said_at, self._said = now, pages
        for striker in self._strikers:
            assert not striker.error, f"{striker.waiting[0].kind.__name__}: {striker.error!r}"
        # The run's ending goes through all of its records.
        ending = pages / 2000 if pages == self._stage.site.size else 0
        assert now - self._moved_at < _PATIENCE_SECONDS + ending, (
            f"Nothing has moved for {now - self._moved_at:.0f} s, "
            f"after {pages:,} pages and {faults} faults."
        )


def _crawl(stage: Stage, plan: dict[str | int, list[Fault]], say) -> None:
    strikers = [Striker(stage, target, faults) for target, faults in plan.items()]
    progress = Progress(stage, strikers, say)
    lead = _LEAD * stage.site.size / (sum(map(len, plan.values())) + 10 * _LEAD)
    for striker in strikers:
        striker.start()
    is_over = False
    while not is_over:
        time.sleep(0.1)
        progress.look()
        dues = [fault.due for striker in strikers for fault in striker.waiting[:1]]
        stage.site.allowance = min(dues, default=math.inf) + lead
        is_over = not dues
        for post in stage.posts:
            if post.lock.acquire(blocking=False):
                is_over &= post.is_at_work()
                post.lock.release()
    stage.last_fault_file.touch()
    while any(post.worker.running for post in stage.posts):
        time.sleep(0.1)
        progress.look()
    for post in stage.posts:
        post.note_exit(expected=0)


def _diagnosis(stage: Stage) -> str:
    status = stage.fleet.run("status", stage.fleet.name)
    parts = [f"fleet status:\n{status.stdout}{status.stderr}"]
    for post in stage.posts:
        state = "running" if post.worker.running else "ended"
        last_lines = "\n".join(post.worker.log.splitlines()[-8:])
        parts.append(f"{post.worker.log_file.name}, {state}:\n{last_lines}")
    return "\n\n".join(parts)


def _save_results(stage: Stage, directory: Path) -> None:
    """What a user would read after the run."""
    fleet = stage.fleet
    commands = {
        "runs": ("runs", fleet.name, "--json"),
        "dead": ("dead", "list", fleet.name, "--json"),
    }
    export = fleet.start("export", fleet.name, "-o", directory / "records.jsonl")
    for name, command in commands.items():
        result = fleet.run(*command)
        (directory / f"{name}.jsonl").write_text(result.stdout)
        stage.note("exit", log=f"{name}: {result.stderr}", code=result.returncode, expected=0)
    stage.note("exit", log=export.log_file.name, code=export.wait(900), expected=0)


def run(
    directory: Path,
    plan: dict[str | int, list[Fault]],
    *,
    pages: int,
    workers: int,
    topology: str,
    settings: dict,
    say=print,
) -> None:
    """Leaves in ``directory`` what ``History.read`` takes."""
    with ExitStack() as stack:
        stage = Stage(stack, directory, pages, workers, topology, settings)
        stage.note("began", pages=pages, redis=topology, faults=sum(map(len, plan.values())))
        try:
            _crawl(stage, plan, say)
        except AssertionError as stall:
            stage.note("stall", why=str(stall))
            say(f"{stall}\n\n{_diagnosis(stage)}")
        stage.note("ended")
        stage.note_void_leases()
        _save_results(stage, directory)
