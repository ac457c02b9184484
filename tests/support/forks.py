"""Starts workers and commands as forks of a process that has Scrapy loaded already.

Importing Scrapy and its libraries would be half of the suite's time. A fork is a real process with
its own folder, environment and outputs, and it imports all of this project's code itself.
"""

import atexit
import contextlib
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.wait import wait_for

#: Set by the tests' conftest. Benchmarks and tests that are marked ``cold`` start new interpreters.
is_on = False

_LIBRARIES = [
    "aiohttp",
    "cryptography.fernet",
    "redis.asyncio",
    "scrapy.cmdline",
    "scrapy.core.downloader.handlers.http11",
    "scrapy.core.engine",
    "scrapy.downloadermiddlewares.cookies",
    "scrapy.extensions.feedexport",
    "scrapy_redis.spiders",
    "uvloop",
]
_READ_AT_START = ("HOME", "LANG", "LC_", "PYTHON", "SSL_", "TZ")
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, *_LIBRARIES])


def can_fork(command: list[str], environment: dict, usual: dict) -> bool:
    """Not if a new interpreter would make something else of ``environment`` than of the usual."""
    changed = {name for name, _ in environment.items() ^ usual.items()}
    return (
        is_on
        and command[:3] in ([sys.executable, "-m", module] for module in ("scrapy", "crawler.cli"))
        and not any(name.startswith(_READ_AT_START) for name in changed)
    )


class Fork:
    """The part of ``subprocess.Popen`` that the tests use. It has a session of its own."""

    def __init__(self, command: list[str], directory: Path, environment: dict, *files: Path | str):
        """``files`` are its standard input, output and error."""
        self.args = command
        self._process = _context.Process(target=_run, args=(command, directory, environment, files))
        self._process.start()
        self.pid = self._process.pid
        wait_for(self._is_on_its_own)

    def _is_on_its_own(self) -> bool:
        with contextlib.suppress(ProcessLookupError):
            return os.getsid(self.pid) == self.pid
        return True

    def poll(self) -> int | None:
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout: float | None = None) -> int:
        self._process.join(timeout)
        if (code := self.poll()) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def _run(command: list[str], directory: Path, environment: dict, files: tuple) -> None:
    appending = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    for number, file in enumerate(files):
        os.dup2(os.open(file, appending if number else os.O_RDONLY, 0o644), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout.reconfigure(write_through=True)
    os.setsid()
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.insert(0, os.getcwd())
    sys.argv = command[2:]
    try:
        runpy.run_module(command[2], run_name="__main__", alter_sys=True)
    finally:
        # multiprocessing would leave without them.
        atexit._run_exitfuncs()
