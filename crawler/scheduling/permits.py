"""A worker's permits: waiting for one, using it for a download, and giving it back."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from time import monotonic
from typing import TypeVar
from weakref import WeakValueDictionary

from scrapy import Request
from scrapy.exceptions import DownloadConnectionRefusedError, DownloadTimeoutError

from crawler.compat.engine import Engine
from crawler.frontier.client import FrontierClient
from crawler.frontier.leases import Permit, Refusal
from crawler.scheduling.enqueuer import host_of
from crawler.scheduling.job import HandBack, Job

T = TypeVar("T")

#: On a loop that is always late, a request goes out after this many new starts.
MOST_RENEWALS = 3


class Permits:
    """The permits that Redis has granted to this worker, and what it knows of paused hosts."""

    def __init__(
        self, frontier: FrontierClient, engine: Engine, hand_back_jobs: Callable[[], None]
    ) -> None:
        self.release, self.note_crawl_delay = frontier.release, frontier.note_crawl_delay
        self._frontier = frontier
        self._engine = engine
        self._hand_back_jobs = hand_back_jobs
        #: By host, the jobs that have not used the permit that came with their lease.
        self._unused: dict[str, set[Job]] = {}
        #: The permits of the downloads that are under way, with their jobs if they have one.
        self._in_use: dict[Request, tuple[Permit, Job | None]] = {}
        #: By host, how many downloads have a permit and wait for it to be due.
        self._not_due: Counter[str] = Counter()
        self._holds: dict[str, float] = {}
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def add(self, job: Job) -> None:
        if job.permit:
            self._unused.setdefault(job.permit.host, set()).add(job)

    def waiting_hosts(self) -> Collection[str]:
        return self._unused.keys() | self._not_due.keys()

    def hold(self, host: str, seconds: float) -> None:
        self._holds[host] = monotonic() + seconds

    def forget_old_holds(self, now: float) -> None:
        self._holds = {host: until for host, until in self._holds.items() if until > now}

    def _is_held(self, host: str) -> bool:
        return host in self._holds and self._holds[host] > monotonic()

    def is_usable(self, permit: Permit | None) -> bool:
        return bool(permit and monotonic() <= permit.stale_at and not self._is_held(permit.host))

    def take(self, job: Job) -> Permit | None:
        """Take from a job the permit that came with its lease, if it still has it."""
        permit, job.permit = job.permit, None
        if permit:
            jobs = self._unused[permit.host]
            jobs.discard(job)
            if not jobs:
                del self._unused[permit.host]
        return permit

    def give_back(self, job: Job) -> None:
        """Return a job's permit to Redis, if no download has used it."""
        if permit := self.take(job):
            self.release(permit, unused=True)

    def end_use(self, request: Request) -> tuple[Permit, Job | None] | None:
        """A finished download's permit and job. The caller must ``release`` the permit."""
        return self._in_use.pop(request, None)

    def end_download(self, request: Request) -> None:
        """Give back a permit whose download ended with nothing to report."""
        if used := self._in_use.pop(request, None):
            self.release(used[0])

    async def ask_once(self, name: str) -> Permit | Refusal:
        """A permit that belongs to no job, if there is one now. The caller must ``release`` it."""
        return await self._wait(self._frontier.ask(name), None)

    async def acquire(self, request: Request, job: Job | None, for_robots: bool = False) -> Permit:
        """Returns when the download may start. Raises HandBack if its job should wait in Redis."""
        permit = self.take(job) if job else None
        if (
            permit is None
            or not permit.due <= monotonic() <= permit.stale_at
            or self._is_held(permit.host)
            or not self._frontier.is_fresh(permit.host)
        ):
            permit = await self._await_start(request, job, permit, for_robots)
        self.end_download(request)  # In case the same object is being downloaded twice.
        self._in_use[request] = (permit, job)
        return permit

    async def _await_start(
        self, request: Request, job: Job | None, permit: Permit | None, for_robots: bool
    ) -> Permit:
        """The slow way: for a permit that is early, late or missing, or after a silence."""
        frontier = self._frontier
        host = job.lease.job.host if job else host_of(request)
        renewals = 0
        try:
            while True:
                permit = permit or await self._ask(request, host, job, for_robots)
                await self._until_due(permit, host, job)
                if permit.owner != frontier.owner or self._is_held(host):
                    self.release(permit, unused=True)
                    permit = None
                    if job:
                        raise HandBack
                    await asyncio.sleep(0.1)
                elif monotonic() <= permit.stale_at or renewals == MOST_RENEWALS:
                    return permit
                else:
                    renewals += 1
                    answer = await self._wait(frontier.ask(host, renew=True), job)
                    if isinstance(answer, Refusal):
                        self.hold(host, answer.retry_in)
                    elif answer.owner == permit.owner:
                        permit = answer
        except BaseException:
            if permit:
                self.release(permit, unused=True)
            raise

    async def _until_due(self, permit: Permit, host: str, job: Job | None) -> None:
        """Meanwhile the host counts as waiting, so Redis tells of its holds."""
        self._not_due[host] += 1
        try:
            await self._wait(asyncio.sleep(max(permit.due - monotonic(), 0)), job)
            if not self._frontier.is_fresh(host):
                await self._wait(self._frontier.refresh(), job)
        finally:
            self._not_due -= Counter([host])

    async def _ask(self, request: Request, host: str, job: Job | None, for_robots: bool) -> Permit:
        give_up_at = monotonic() + request.meta.get("download_timeout", 180)
        # One at a time, or a page's hundred images would all poll Redis.
        async with self._queues.setdefault(host, asyncio.Lock()):
            while True:
                # A job that has a permit may be waiting for this very download.
                spares = None if job else self._unused.get(host)
                if spares and (spare := self.take(next(iter(spares)))):
                    return spare
                answer = await self._wait(self._frontier.ask(host), job)
                if isinstance(answer, Permit):
                    return answer
                if answer.hold and (job or for_robots):
                    raise HandBack
                if answer.hold and self._engine.is_closing:
                    # First, or the jobs that want this download would be done without it.
                    self._hand_back_jobs()
                    raise HandBack
                if answer.hold == "down":
                    raise DownloadConnectionRefusedError(f"{host} was given up as down.")
                if answer.hold and monotonic() + answer.retry_in > give_up_at:
                    raise DownloadTimeoutError(f"{host} is paused for {answer.retry_in:.0f} s.")
                await asyncio.sleep(min(answer.retry_in, 1 if answer.hold else 0.05))

    async def _wait(self, awaitable: Awaitable[T], job: Job | None) -> T:
        """A job gives up if its lease ends, or if the worker is asked to stop meanwhile."""
        future = asyncio.ensure_future(awaitable)
        try:
            while not (await asyncio.wait([future], timeout=0.2))[0]:
                is_unwanted = job and (job.settled or self._engine.is_closing)
                if is_unwanted or self._frontier.has_given_up:
                    raise HandBack
        except BaseException:
            if isinstance(future, asyncio.Task):
                future.cancel()
            else:
                future.add_done_callback(self._return_late_permit)
            raise
        return future.result()

    def _return_late_permit(self, future: asyncio.Future[T]) -> None:
        if isinstance(permit := future.result(), Permit) and not permit.is_renewal:
            self.release(permit, unused=True)
