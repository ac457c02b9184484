"""Which answers, and which new jobs, may go to a Redis that has refused new jobs."""

import heapq
import logging
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from crawler.frontier.jobs import NewJob
from crawler.frontier.keys import shard_index
from crawler.frontier.leases import Lease, LeaseOutcome

logger = logging.getLogger(__name__)

#: A lease's token, outcome and details, as ``lua/parts/settle.lua`` reads them.
Answer = list[Any]

#: Bytes of Redis beside a job's payload, roughly: while it is queued, for good once it was, and
#: for a host that may be new.
QUEUED_BYTES, LASTING_BYTES, HOST_BYTES = 24, 24, 1024
#: Another worker may have filled what this one freed, so it counts on no more than this.
MOST_CREDIT = 512 * 1024
#: A Redis that is full again within this time has been full all along.
ROOM_FOR = 30
#: A full Redis that has taken no job and no answer for this long is said to hold the crawl.
STILL_FOR = 10


@dataclass(order=True)
class _HeldAnswer:
    """An answer that waits for the jobs that it ``needs``."""

    outbox: list[Answer] = field(compare=False)
    answer: Answer = field(compare=False)
    needs: list[NewJob] = field(compare=False)
    host: str = field(compare=False)
    #: The bytes that Redis gets back with it.
    frees: int = field(compare=False)
    #: By how much it would grow each shard together with its jobs, once all of those were refused.
    cost: Counter[int] = field(compare=False, default_factory=Counter)
    #: The most of that.
    growth: int = 0


class Overflow:
    """The answers that wait for new jobs which Redis does not have yet.

    Usually an answer waits for every job that was noted before it. On a full Redis that would stop
    all work, so from the first refusal each answer waits only for its own job's children. Those
    are let in past ``maxmemory`` if finished jobs, their parent among them, free as much on the
    same shard: another one may be on another node.
    """

    def __init__(self, unsent: Iterable[NewJob], shards: int) -> None:
        self._shards = shards
        self._unsent = {id(job): job for job in unsent}
        self._refused: set[int] = set()
        #: Only for the leases whose every child is known.
        self._children: dict[Lease, list[NewJob]] = {}
        self._held: list[_HeldAnswer] = []
        #: Those that could pay for their jobs: before their growth is known, and then as a heap.
        self._unpriced: list[_HeldAnswer] = []
        self._priced: list[_HeldAnswer] = []
        #: Those whose children are not known. Each needs all that the one before it does.
        self._vague: deque[_HeldAnswer] = deque()
        #: The bytes that were freed on each shard since Redis last had room, and not yet spent.
        self._credit: Counter[int] = Counter()
        self._refused_at = self._moved_at = monotonic()
        self._still_for = STILL_FOR

    def __len__(self) -> int:
        return len(self._held)

    def note_leases(self, leases: Iterable[Lease]) -> None:
        for lease in leases:
            self._children[lease] = []

    def note_job(self, job: NewJob, parent: Lease | bool) -> None:
        """``parent`` is as for ``FrontierClient.enqueue``."""
        self._unsent[id(job)] = job
        # A local request's children are also those of its parent, which is not named.
        if parent is True or (parent and parent.is_local):
            self._children.clear()
        elif parent and parent in self._children:
            self._children[parent].append(job)

    def note_refused(self, jobs: Iterable[NewJob]) -> None:
        self._refused.update(map(id, jobs))
        self._refused_at = monotonic()

    def note_sent(self, jobs: Iterable[NewJob]) -> None:
        for job in jobs:
            self._unsent.pop(id(job), None)
            self._refused.discard(id(job))

    def note_progress(self, had_room: bool) -> None:
        """Redis took jobs or answers. It ``had_room`` if it took new jobs by itself."""
        self._moved_at = monotonic()
        if had_room:
            self._credit.clear()

    def review(self, refused: int) -> bool:
        """Say so if ``refused`` jobs hold the crawl up. True once Redis is no longer full."""
        if refused and (still_for := monotonic() - self._moved_at) > self._still_for:
            # Later each time, or a slow host would have it said after every page.
            self._still_for *= 4
            logger.error(
                "This worker has finished nothing for %d s: Redis has no memory for %d new jobs, "
                "and none of the jobs that it has would free any. Nothing is lost, and it goes on "
                "once there is room. Raise maxmemory, or free memory with `fleet dead purge`.",
                still_for,
                refused,
            )
        if refused or self._held or monotonic() - self._refused_at <= ROOM_FOR:
            return False
        logger.info("Redis has room again.")
        return True

    def hold(self, answer: Answer, lease: Lease | None, outbox: list[Answer]) -> None:
        """Keep ``answer`` until ``release`` can put it in ``outbox``."""
        children = self._children.pop(lease, None) if lease else None
        needs = list(self._unsent.values()) if children is None else children
        host, frees = (lease.job.host, _freed_by(answer, lease)) if lease else ("", 0)
        self._held.append(held := _HeldAnswer(outbox, answer, needs, host, frees))
        if children is None:
            self._vague.append(held)
        elif frees and children:
            self._unpriced.append(held)

    def take_paid_jobs(self) -> list[NewJob]:
        """Refused jobs that finished ones make room for. Send them before the next ``release``."""
        self._price()
        paid: dict[int, NewJob] = {}
        while self._priced and (not self._priced[0].needs or self._priced[0].cost <= self._credit):
            held = heapq.heappop(self._priced)
            if jobs := {id(job): job for job in held.needs if id(job) in self._unsent}:
                paid |= jobs
                self._credit.subtract(held.cost)
                held.frees = 0
        while self._vague and self._pay_in_turn(self._vague[0], paid):
            self._vague.popleft()
        return list(paid.values())

    def _pay_in_turn(self, held: _HeldAnswer, paid: dict[int, NewJob]) -> bool:
        """Add its jobs to ``paid``, if there is credit for all of them."""
        jobs, left = {}, self._credit.copy()
        left[self._shard(held.host)] += held.frees
        for job in reversed(held.needs):
            if id(job) in self._unsent and id(job) not in paid:
                left.subtract(self._taken_by([job], held.host))
                if left[self._shard(job.host)] < 0 or id(job) not in self._refused:
                    return False
                jobs[id(job)] = job
        paid |= jobs
        self._credit, held.frees = left, 0
        return True

    def _price(self) -> None:
        unpriced, self._unpriced = self._unpriced, []
        for held in unpriced:
            held.needs = [job for job in held.needs if id(job) in self._unsent]
            # Any other has yet to pass the budget, and may be one that Redis knows.
            if not all(id(job) in self._refused for job in held.needs):
                self._unpriced.append(held)
            elif held.needs:
                held.cost = self._taken_by(held.needs, held.host)
                held.cost[self._shard(held.host)] -= held.frees
                held.growth = max(held.cost.values())
                heapq.heappush(self._priced, held)

    def _shard(self, host: str) -> int:
        return shard_index(host, self._shards)

    def _taken_by(self, jobs: list[NewJob], parents_host: str) -> Counter[int]:
        taken: Counter[int] = Counter()
        for job in jobs:
            taken[self._shard(job.host)] += len(job.payload) + QUEUED_BYTES + LASTING_BYTES
        for host in {job.host for job in jobs} - {parents_host}:
            taken[self._shard(host)] += HOST_BYTES
        return taken

    def release(self) -> None:
        for held in self._held:
            while held.needs and id(held.needs[-1]) not in self._unsent:
                held.needs.pop()
            if not held.needs:
                held.outbox.append(held.answer)
                self._credit[self._shard(held.host)] += held.frees
                held.frees = 0
        for shard, credit in self._credit.items():
            self._credit[shard] = min(credit, MOST_CREDIT)
        self._held = [held for held in self._held if held.needs]
        if len(self._priced) > 2 * len(self._held):
            self._priced = sorted(held for held in self._priced if held.needs)

    def forget_leases(self) -> None:
        self._children.clear()
        self._vague.clear()
        self._credit.clear()
        self._held, self._unpriced, self._priced = [], [], []


def _freed_by(answer: Answer, lease: Lease) -> int:
    details = answer[2] if len(answer) > 2 else {}
    # Redis remembers a skipped job whole, as it does a dead one.
    leaves = answer[1] in (LeaseOutcome.DONE, LeaseOutcome.MOVED)
    if not leaves or lease.is_local or "revisit" in details:
        return 0
    return len(lease.job.payload) + QUEUED_BYTES
