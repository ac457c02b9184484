"""Ends a worker whose event loop hangs, and charges that to the job that hangs it."""

import asyncio
import logging
import os
import signal
import threading
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from time import monotonic
from types import FrameType
from typing import Any, NoReturn

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from crawler.compat.frames import frame_of
from crawler.config.startup import startup_of
from crawler.config.table import FleetSettings
from crawler.errors import FleetError
from crawler.frontier import rescue
from crawler.frontier.client import FrontierClient
from crawler.frontier.jobs import pack_payload, unpack_payload, with_attempt
from crawler.frontier.leases import LeaseOutcome, Settlement
from crawler.policy.failures import FailureReason
from crawler.scheduling.job import Job, dead_letter
from crawler.scheduling.leased_jobs import LeasedJobs
from crawler.scheduling.local_reports import add_job

logger = logging.getLogger(__name__)

#: The exit code of a worker that a job hung. It is worth starting again.
HUNG_EXIT_CODE = 3
#: How long the worker's last words, to the log and to Redis, may take.
LAST_WORDS_SECONDS = 15
#: The least that FLEET_BLOCK_MAX is by default: a busy machine can hold any process for seconds.
SHORTEST_BLOCK_MAX = 10
#: A person is at the keyboard.
_DEBUGGERS = ("bdb", "pdb", "pydevd", "debugpy", "scrapy.shell")


class Watchdog:
    """A thread that watches the event loop.

    While one job blocks the loop, it keeps the worker's leases. After ``FLEET_BLOCK_MAX`` it makes
    that job a dead letter, hands the others back and ends the process, since nothing can stop a
    callback. Code that is no job's, such as ``start()``, has until ``FLEET_LEASE_MAX``.
    """

    def __init__(self, crawler: Crawler, frontier: FrontierClient, jobs: LeasedJobs) -> None:
        config, given = startup_of(crawler).config, FleetSettings(crawler.settings).FLEET_BLOCK_MAX
        self._frontier = frontier
        self._jobs = jobs
        self._terms = config.terms
        self._longest_block = given or max(2 * config.terms.lease_seconds, SHORTEST_BLOCK_MAX)
        self._longest_lease = max(config.longest_lease, self._longest_block)
        self._step = min(config.terms.lease_seconds / 5, self._longest_block / 2, 1)
        self._loop_thread = threading.get_ident()
        self._has_beaten = True
        #: What the thread saw at its last look, if the loop was blocked.
        self._frame: FrameType | None = None
        self._suspect: Job | None = None
        self._blocked_for, self._looked_at = 0.0, monotonic()
        self._stopped = threading.Event()
        #: With these the timer's handler wakes the thread, and waits until it has looked.
        self._looked = threading.Event()
        self._woken = threading.Event()

    async def run(self) -> None:
        """Shows that the loop is alive, and is watched for as long as it does."""
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
        has_timer = self._take_timer()
        try:
            while True:
                self._has_beaten = True
                if has_timer:
                    # Short, because on a busy machine a step of CPU time can outlast the lease.
                    signal.setitimer(signal.ITIMER_VIRTUAL, self._step * 0.6, self._step / 5)
                await asyncio.sleep(self._step / 2)
        finally:
            self._stopped.set()
            if has_timer:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                signal.signal(signal.SIGVTALRM, signal.SIG_IGN)

    def _take_timer(self) -> bool:
        """A regular expression that backtracks lets no thread run, but it does run a signal's
        handler. The timer counts CPU time, so that SIGALRM stays the project's."""
        is_main = threading.current_thread() is threading.main_thread()
        if not (is_main and hasattr(signal, "SIGVTALRM")):
            return False
        if callable(signal.getsignal(signal.SIGVTALRM)):
            return False
        signal.signal(signal.SIGVTALRM, self._let_thread_look)
        signal.siginterrupt(signal.SIGVTALRM, False)
        return True

    def _let_thread_look(self, *_: object) -> None:
        self._looked.clear()
        self._woken.set()
        # Once the job is condemned, the thread has its last words to say.
        self._looked.wait(LAST_WORDS_SECONDS if self._is_too_long() else 5 * self._step)

    def _watch(self) -> None:
        while not self._stopped.is_set():
            if self._look():
                # One connection for the whole block: making one takes long on a Cluster.
                keeping = rescue.keep_leases(self._frontier, self._terms, self._is_still_blocked)
                _try(keeping, self._longest_block)
            if (frame := self._frame) and self._is_too_long():
                self._end_worker(self._suspect, frame, self._blocked_for)

    async def _is_still_blocked(self) -> bool:
        return self._look() and not self._is_too_long()

    def _is_too_long(self) -> bool:
        return self._blocked_for > (self._longest_block if self._suspect else self._longest_lease)

    def _look(self) -> bool:
        """Wait for one step. True if a job blocked the loop all that time."""
        self._looked.set()
        self._woken.wait(self._step)
        self._woken.clear()
        # A process that was frozen or suspended has not been blocked meanwhile.
        now = monotonic()
        passed, self._looked_at = min(now - self._looked_at, 3 * self._step), now
        frame = None if self._has_beaten else frame_of(self._loop_thread)
        self._has_beaten = False
        if frame is None or _is_debugged(frame) or self._stopped.is_set():
            self._frame, self._suspect, self._blocked_for = None, None, 0
            return False
        job = self._job_of(frame)
        before = self._blocked_for if job is self._suspect else 0
        self._frame, self._suspect, self._blocked_for = frame, job, before + passed
        if not job and before <= self._longest_block < self._blocked_for:
            logger.warning("The event loop is blocked for %s", _where(frame, self._blocked_for))
        return job is not None

    def _job_of(self, frame: FrameType) -> Job | None:
        """Read from the stack, since another thread cannot see a task's context."""
        for outer, _ in traceback.walk_stack(frame):
            if _module_of(outer).startswith(("crawler.", "scrapy.")):
                for value in list(outer.f_locals.values()):
                    request = value.request if isinstance(value, Response) else value
                    job = self._jobs.active.get(request) if isinstance(request, Request) else value
                    if isinstance(job, Job):
                        return job
        return None

    def _end_worker(self, job: Job | None, frame: FrameType, seconds: float) -> NoReturn:
        code = HUNG_EXIT_CODE if job else FleetError.exit_code
        # The blocked code may hold the log's lock.
        threading.Timer(LAST_WORDS_SECONDS, os._exit, [code]).start()
        try:
            where, culprit = _where(frame, seconds), None
            if job:
                why = FailureReason("hung", f"blocked its worker for {where}")
                stored = unpack_payload(job.lease.job.payload)
                payload = with_attempt(stored, why, self._frontier.now(), self._frontier.worker, "")
                letter: Settlement = {"label": why.name, "payload": pack_payload(payload)}
                if job.local:
                    add_job(letter, job.local, job.lease, LeaseOutcome.DEAD)
                culprit = (job.lease, letter)
            leaving = rescue.leave_for(self._frontier, self._terms, culprit)
            is_buried = _try(leaving, LAST_WORDS_SECONDS * 2 / 3) and job
            if job and is_buried:
                message = f"Dead letter (hung): {job.request.url}: it blocked the event loop"
            else:
                message = f"{job.request if job else 'Code of no job'} blocked the event loop"
            logger.error(
                "%s for %s\nThis worker exits. Start it again, or let `fleet crawl --workers` do "
                "that. If the code is only slow, raise %s.",
                *(message, where, "FLEET_BLOCK_MAX" if job else "FLEET_LEASE_MAX"),
                extra=dead_letter("hung") if is_buried else None,
            )
        finally:
            os._exit(code)


def _try(call: Coroutine[Any, Any, None], seconds: float) -> bool:
    """Whether it worked. Without Redis, the leases expire as a dead worker's do."""
    with suppress(FleetError, OSError):
        asyncio.run(asyncio.wait_for(call, seconds))
        return True
    return False


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_debugged(frame: FrameType) -> bool:
    return any(_module_of(outer).startswith(_DEBUGGERS) for outer, _ in traceback.walk_stack(frame))


def _where(frame: FrameType, seconds: float) -> str:
    """The innermost frames of the blocked code, without the signal handler's."""
    stack = traceback.extract_stack(frame)
    end = next((at for at, entry in enumerate(stack) if entry.filename == __file__), len(stack))
    lines = traceback.format_list(stack[max(end - 8, 0) : end])
    return f"{seconds:.0f} s, at:\n{''.join(lines).rstrip()}"
