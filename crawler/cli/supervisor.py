"""Keeps several workers of one run going on this machine.

The first worker starts alone and opens or resumes the run, so a mistake is reported once. All later
ones, restarts included, only follow: however late they come, they never begin another run.
"""

import asyncio
import logging
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from crawler.cli.supervised import JOINED, LEAVING, STOP
from crawler.errors import FleetError
from crawler.frontier.address import Address
from crawler.frontier.connection import connected
from crawler.frontier.crawl import Crawl
from crawler.observe.progress import show_progress
from crawler.scheduling.watchdog import HUNG_EXIT_CODE

logger = logging.getLogger(__name__)

#: A worker is given up after this many deaths in a row, each within ``_HEALTHY_SECONDS``.
#: Three pages that kill it take eleven to become dead letters.
_MOST_DEATHS = 12
_HEALTHY_SECONDS = 20
_LONGEST_PAUSE = 2
_CLEAR_LINE = b"\r\x1b[K"


@dataclass(frozen=True)
class WorkerExit:
    """How a worker's process ended."""

    code: int
    joined: bool
    #: It chose to exit, as opposed to being killed or crashing.
    orderly: bool
    seconds: float

    def __str__(self) -> str:
        if self.code < 0:
            return f"was killed by signal {-self.code}"
        return f"exited with {self.code}"

    def is_final(self, follows: bool) -> bool:
        """Whether another process would only come to the same end."""
        if self.joined or self.code <= 0:
            return self.orderly
        # The first worker could join, so a follower that cannot has met an outage.
        return not follows or self.code != FleetError.exit_code


class Supervisor:
    """The parent process of ``fleet crawl --workers``. It restarts a worker that dies."""

    def __init__(self, worker_command: list[str], count: int, address: Address) -> None:
        self._worker_command = worker_command
        self._count = count
        self._address = address
        #: The first worker chooses it, by its arguments.
        self._crawl = ""
        self._children: dict[asyncio.subprocess.Process, asyncio.StreamWriter] = {}
        self._run_is_open = asyncio.Event()
        self._stopping = False
        #: The second signal, if one came while workers were left.
        self._killed_by = 0

    async def run(self, progress: bool) -> int:
        """The exit code: the worst of the workers that ended of their own accord."""
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        workers = [asyncio.create_task(self._supervise(0))]
        opened = asyncio.create_task(self._run_is_open.wait())
        await asyncio.wait([*workers, opened], return_when=asyncio.FIRST_COMPLETED)
        if self._run_is_open.is_set():
            workers += [
                asyncio.create_task(self._supervise(index)) for index in range(1, self._count)
            ]
        display = asyncio.create_task(self._show_progress()) if progress and opened.done() else None
        codes = [code for code in await asyncio.gather(*workers) if code is not None]
        if display:
            display.cancel()
        if self._killed_by:
            logger.error("Killed the workers. Their jobs return when their leases end.")
            return 128 + self._killed_by
        if not codes and not self._stopping:
            raise FleetError(
                "Every worker keeps dying, so the crawl is unfinished. Mend the cause in the log "
                "above and run the same command again: it resumes."
            )
        return max(codes, default=0)

    def _on_signal(self, number: int) -> None:
        if not self._stopping:
            logger.info("Stopping the workers after their jobs in flight. Repeat to kill them.")
        for child, channel in self._children.items():
            if self._stopping:
                self._killed_by = number
                with suppress(ProcessLookupError):
                    child.kill()
            else:
                channel.write(STOP)
        self._stopping = True

    async def _supervise(self, index: int) -> int | None:
        """Run one worker, again if it dies. Returns its exit code, unless it never chose one."""
        deaths = 0
        while not self._stopping:
            follows = self._run_is_open.is_set()
            end = await self._run_worker(index, follows)
            if end.is_final(follows):
                return end.code
            if self._stopping:
                return end.code if end.code == HUNG_EXIT_CODE else None
            # The job that hung it is a dead letter, so the crawl has moved on.
            if end.seconds > _HEALTHY_SECONDS or end.code == HUNG_EXIT_CODE:
                deaths = 0
            # While the others wait out an outage, so does this one.
            if not (end.orderly and self._children):
                deaths += 1
            if deaths == _MOST_DEATHS:
                logger.error(
                    "Worker %d %s, %d times in a row. Giving it up.", index + 1, end, deaths
                )
                break
            logger.warning("Worker %d %s. Starting it again.", index + 1, end)
            pause = _LONGEST_PAUSE if end.orderly else 0.05 * 2**deaths
            await asyncio.sleep(min(pause, _LONGEST_PAUSE))
        return None

    async def _run_worker(self, index: int, follows: bool) -> WorkerExit:
        began = monotonic()
        ours, theirs = socket.socketpair()
        reader, channel = await asyncio.open_connection(sock=ours)
        with theirs:
            child = await asyncio.create_subprocess_exec(
                *self._worker_command,
                f"--supervisor-socket={theirs.fileno()}",
                *(["--follow-run"] if follows else []),
                stdin=asyncio.subprocess.DEVNULL,
                # A worker that sees no terminal draws no progress of its own.
                stderr=asyncio.subprocess.PIPE if sys.stderr.isatty() else None,
                pass_fds=[theirs.fileno()],
                # Out of reach of the terminal's Ctrl-C, which comes through us.
                start_new_session=True,
            )
        logger.info("Worker %d of %d is process %d.", index + 1, self._count, child.pid)
        self._children[child] = channel
        if self._stopping:
            channel.write(STOP)
        messages = bytearray()
        readers = [asyncio.create_task(self._listen(reader, messages))]
        if child.stderr:
            readers.append(asyncio.create_task(_relay_log(child.stderr)))
        # Not child.wait(): that also waits for the pipe, which the worker's own children may hold.
        while child.returncode is None:
            await asyncio.sleep(0.05)
        del self._children[child]
        await asyncio.wait(readers, timeout=1)
        channel.close()
        orderly = LEAVING in messages and child.returncode >= 0
        return WorkerExit(child.returncode, JOINED in messages, orderly, monotonic() - began)

    async def _listen(self, reader: asyncio.StreamReader, messages: bytearray) -> None:
        with suppress(ConnectionError):
            async for line in reader:
                messages += line[:1]
                if line.startswith(JOINED):
                    self._crawl = line[1:-1].decode()
                    self._run_is_open.set()

    async def _show_progress(self) -> None:
        while sys.stderr.isatty():
            # The workers report an outage, and the display comes back after it.
            with suppress(FleetError):
                async with connected(self._address) as redis:
                    await show_progress(Crawl(redis, self._crawl))
            await asyncio.sleep(1)


async def _relay_log(log: asyncio.StreamReader) -> None:
    """Copy whole lines to the terminal, in place of the progress line."""
    rest = b""
    while chunk := await log.read(65536):
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        if newline:
            sys.stderr.buffer.write(_CLEAR_LINE + lines + newline)
            sys.stderr.buffer.flush()
    sys.stderr.buffer.write(rest)
