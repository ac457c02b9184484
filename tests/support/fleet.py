"""A user's Scrapy project in a temporary folder, with real workers and commands."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from crawler.config.table import SHARED_NAMES
from tests.projects import project_file
from tests.support import forks
from tests.support.servers import CHECKOUT
from tests.support.wait import wait_for

SPIDER = project_file("walk")
PIPELINE = project_file("append")


def clean_environment(**extra: str) -> dict[str, str]:
    """This process's environment, less whatever could send a worker somewhere else."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy")
        and not name.startswith(("FLEET_", "REDIS_", "SCRAPY_"))
        and name not in {*SHARED_NAMES, "PYTHONDONTWRITEBYTECODE"}
    }
    return kept | {"PYTHONPATH": str(CHECKOUT), "PYTHONUNBUFFERED": "1"} | extra


def setting_arguments(settings: dict) -> list[str]:
    """Settings as ``-s`` arguments. Dicts travel as JSON."""
    arguments = []
    for name, value in settings.items():
        arguments += ["-s", f"{name}={json.dumps(value) if isinstance(value, dict) else value}"]
    return arguments


def run_to_end(
    command: list[str], directory: Path, environment: dict, input: str = "", timeout: float = 120
) -> subprocess.CompletedProcess:
    if not forks.can_fork(command, environment, clean_environment()):
        options = {"cwd": directory, "env": environment, "input": input, "timeout": timeout}
        return subprocess.run(command, capture_output=True, text=True, **options)
    with tempfile.TemporaryDirectory() as folder:
        given, *outputs = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        given.write_text(input)
        process = forks.Fork(command, directory, environment, given, *outputs)
        try:
            code = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(command, code, *(one.read_text() for one in outputs))


class Worker:
    """A process in a session of its own, with both its outputs in ``log``."""

    def __init__(self, command: list[str], directory: Path, environment: dict, log_file: Path):
        self.log_file = log_file
        with log_file.open("ab") as log:
            if forks.can_fork(command, environment, clean_environment()):
                files = os.devnull, log_file, log_file
                self.process = forks.Fork(command, directory, environment, *files)
            else:
                self.process = subprocess.Popen(
                    command,
                    cwd=directory,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        self.pid = self.process.pid

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def stat(self, name: str) -> int:
        """One of the figures that Scrapy logs when it closes."""
        found = re.search(rf"'{name}': (\d+)", self.log)
        return int(found[1]) if found else 0

    def wait(self, timeout: float = 120) -> int:
        """The exit code."""
        wait_for(lambda: not self.running, timeout, lambda: f"an exit:\n{self.log[-6000:]}")
        return self.process.returncode

    def wait_for_log(self, text: str | re.Pattern, timeout: float = 60) -> re.Match:
        pattern = re.compile(re.escape(text)) if isinstance(text, str) else text

        def complaint() -> str:
            return f"{text!r} in the log:\n{self.log[-6000:]}"

        wait_for(lambda: not self.running or pattern.search(self.log), timeout, complaint)
        match = pattern.search(self.log)
        assert match, f"The process exited without {complaint()}"
        return match

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def terminate(self) -> None:
        self.process.terminate()

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)


class Fleet:
    """A project whose spider, until ``write_spider``, follows every link from ``START_URL``.

    ``settings`` becomes its settings.py at each start; without ``REDIS_URL`` it uses the embedded
    server. Its one pipeline waits ``PIPELINE_DELAY`` seconds, then appends the item to a file.
    """

    def __init__(self, directory: Path, **settings):
        self.directory = directory
        self.workers: list[Worker] = []
        self.environment = clean_environment(FLEET_EMBEDDED_IDLE_SECONDS="3")
        self.settings = {
            "ADDONS": {"crawler.Fleet": 0},
            "SPIDER_MODULES": ["project.spider"],
            "ITEM_PIPELINES": {"project.pipelines.Append": 500},
            "ITEMS_FILE": str(directory / "items.jsonl"),
            "LOG_LEVEL": "INFO",
            "TELNETCONSOLE_ENABLED": False,
            "REMOTE_CONTROL_ENABLED": False,
        } | settings
        self.write("scrapy.cfg", "[settings]\ndefault = project.settings\n")
        self.write("project/__init__.py", "")
        self.write("project/pipelines.py", PIPELINE)
        self.write("items.jsonl", "")
        self.write_spider(SPIDER)

    def write(self, path: str, text: str) -> Path:
        """Put a file into the project. Its modules are imported as ``project.NAME``."""
        file = self.directory / path
        file.parent.mkdir(parents=True, exist_ok=True)
        # A worker that is starting must never read half a file.
        draft = file.with_suffix(".draft")
        draft.write_text(textwrap.dedent(text))
        # Python takes a source of the same size and second for the one it compiled.
        for compiled in file.parent.glob(f"__pycache__/{file.stem}.*.pyc"):
            compiled.unlink(missing_ok=True)
        return draft.replace(file)

    def write_spider(self, source: str, **settings) -> None:
        """Replace the spider. The first ``name = "..."`` in ``source`` becomes ``self.name``."""
        self.name = re.search(r"""\bname = ["'](.+?)["']""", source)[1]
        self.write("project/spider.py", source)
        self.settings |= settings

    def _command(self, module: str, args: tuple, settings: dict) -> list[str]:
        lines = [f"{name} = {value!r}\n" for name, value in self.settings.items()]
        self.write("project/settings.py", "".join(lines))
        return [sys.executable, "-m", module, *map(str, args), *setting_arguments(settings)]

    def start(self, *args, module: str = "crawler.cli", **settings) -> Worker:
        """Start ``fleet ARGS`` in the background. Keywords become ``-s`` arguments."""
        log_file = self.directory / f"worker-{len(self.workers)}.log"
        command = self._command(module, args, settings)
        self.workers.append(Worker(command, self.directory, self.environment, log_file))
        return self.workers[-1]

    def start_worker(self, *args, **settings) -> Worker:
        """Start ``scrapy crawl NAME ARGS`` in the background."""
        return self.start("crawl", self.name, *args, module="scrapy", **settings)

    def crawl(self, *args, **settings) -> Worker:
        """Run one worker to a successful end."""
        worker = self.start_worker(*args, **settings)
        assert worker.wait() == 0, worker.log
        return worker

    def run(self, *args, input: str = "", **settings) -> subprocess.CompletedProcess:
        """Run ``fleet ARGS`` to its end, whatever its exit code."""
        command = self._command("crawler.cli", args, settings)
        return run_to_end(command, self.directory, self.environment, input)

    def json_lines(self, *args, **settings) -> list:
        """What a successful ``fleet ARGS --json`` prints."""
        result = self.run(*args, "--json", **settings)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def status(self, **settings) -> dict:
        result = self.run("status", self.name, "--json", **settings)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def dead_letters(self, **settings) -> list[dict]:
        return self.json_lines("dead", "list", self.name, **settings)

    def items(self) -> list[dict]:
        """Every item that reached the pipeline, repeats included."""
        *whole_lines, _ = (self.directory / "items.jsonl").read_bytes().split(b"\n")
        return [json.loads(line) for line in whole_lines]

    def stored_urls(self) -> set[str]:
        return {item["url"] for item in self.items()}

    def close(self) -> None:
        for worker in self.workers:
            if worker.running:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(worker.pid, signal.SIGKILL)
                worker.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error) -> None:
        self.close()
