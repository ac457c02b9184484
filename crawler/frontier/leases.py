"""What a worker holds: leases on jobs, and permits for hosts. Times are on the monotonic clock."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypedDict

import msgpack

from crawler.frontier.jobs import StoredJob
from crawler.frontier.keys import SOLO, SUSPECT
from crawler.frontier.replies import ExchangeReply, PermitRow
from crawler.policy.limits import Politeness

#: How many probes follow the opening of a host's breaker without a wait.
QUICK_PROBES = 2
#: An address has its permits and limits as if it were a host in this domain.
ADDRESS = "@"


@dataclass(slots=True, eq=False)
class Permit:
    """The right to start one download from a host, between ``due`` and ``stale_at``."""

    host: str
    owner: str
    due: float
    stale_at: float
    #: The host's spacing when this was granted, in seconds.
    gap: float
    grant: int
    #: Whether its outcome decides if the host's breaker closes.
    probe: bool
    #: Some of its host's URLs fail, so its report must say which one it was used for.
    is_watched: bool = False
    #: It is a probe that is best made with a URL that worked.
    wants_witness: bool = False
    #: A new start for a permit that the worker already had.
    is_renewal: bool = False

    @classmethod
    def read(cls, row: PermitRow, host: str, owner: str, now: float, doubt: float) -> "Permit":
        """``doubt`` is how long the answer may have lain unread."""
        if isinstance(row, int):
            return cls(host, owner, now, float("inf"), 0, row, False)
        wait, gap = row[0] / 1000, row[1] / 1000
        stale_at = now + wait - doubt + max(gap / 5, 0.05) if gap else float("inf")
        return cls(host, owner, now + wait, stale_at, gap, row[2], *map(bool, row[3:]))


@dataclass(slots=True, eq=False)
class Lease:
    """One worker's sole right to a job, until it settles the job or falls silent."""

    token: int
    owner: str
    job: StoredJob
    #: None if the job's host was given up.
    permit: Permit | None
    #: The job is suspected of crashing workers, and must be the only one that this worker has.
    solo: bool
    #: The job is less suspect than that: the worker may have others, but no second suspect.
    suspect: bool = False

    @classmethod
    def read_all(cls, reply: ExchangeReply, owner: str, now: float, doubt: float) -> list["Lease"]:
        leases, marks = [], dict(reply.get("marks", ()))
        granted = zip(reply.get("attached", ()), reply.get("permits", ()), strict=True)
        for token, (packed, row) in enumerate(granted, reply.get("first_token", 0)):
            job, mark = StoredJob.unpack(packed), marks.get(b"%d" % token, b"").decode()
            permit = Permit.read(row, job.host, owner, now, doubt) if row else None
            leases.append(cls(token, owner, job, permit, mark == SOLO, mark == SUSPECT))
        return leases

    @property
    def is_local(self) -> bool:
        """Whether its worker made it up, for a request that cannot be stored."""
        return self.token < 0


class LeaseOutcome(StrEnum):
    """How a lease ends. ``lua/parts/settle.lua`` acts on each, and refuses any other."""

    DONE = "done"
    SKIP = "skip"
    DEAD = "dead"
    RETRY = "retry"
    #: Queued again, with no attempt spent.
    BACK = "back"
    #: The job goes on under another id, which is already queued.
    MOVED = "moved"
    #: Treated like a job whose worker died.
    EXPIRE = "expire"


class Settlement(TypedDict, total=False):
    """What Redis is told with a lease's outcome. Times are in milliseconds."""

    label: str
    payload: bytes
    wait: int
    tally: str
    records: int
    revisit: tuple[str, bytes, bytes, int, int]
    #: A skipped job's members of the seen set, which a later run is not to find there.
    unseen: list[str]
    marks: list[str]
    visit: bytes
    #: More of the run's counters, and what each rises by.
    tallies: dict[str, int]
    #: The id with which a dead job began, under which its letter is kept.
    origin: bytes
    #: The job that stands for a moved one from now on, if that is on the same shard.
    moved_to: bytes
    #: A job that is redirected to its URL must ask for that itself.
    unshared: bool
    #: The pool that the job moves to.
    pool: str
    #: For a job that only its worker had, and so has no lease in Redis: its ``StoredJob.row``.
    row: list[Any]


class LeaseHolder:
    """Whoever a ``FrontierClient`` leases jobs for. This base wants none."""

    def want(self) -> int:
        return 0

    def has_jobs(self) -> bool:
        return False

    def has_local_requests(self) -> bool:
        return False

    def has_suspect(self) -> bool:
        return False

    def has_jobs_in_reserve(self) -> bool:
        """Whether it has jobs to go on with, so that the next exchange can wait to fill up."""
        return False

    def waiting_hosts(self) -> Collection[str]:
        """The hosts for which it has permits that it has not used yet."""
        return ()

    def on_leased(self, leases: list[Lease]) -> None: ...
    def on_hold(self, host: str, seconds: float) -> None: ...
    def on_full(self) -> None:
        """Redis has begun to refuse new jobs: a job that was enqueued may be long on its way."""

    def on_lost(self) -> None:
        """All its leases and permits are void, and Redis may have forgotten jobs that it queued."""


@dataclass(slots=True)
class Refusal:
    """Redis's answer when a host has no permit to give."""

    retry_in: float
    #: "down" (given up), "pause", or nothing for a host that is only busy.
    hold: str = ""


@dataclass(frozen=True)
class Terms:
    """The settings that a worker sends to Redis: its limits, lease time, pools and order."""

    politeness: Politeness = field(default_factory=Politeness)
    lease_seconds: float = 30
    #: Empty for all.
    pools: tuple[str, ...] = ()
    lifo: bool = False
    job_id_seconds: float = 86400
    #: Capacity and error rate, for a seen set that is a Bloom filter.
    bloom: tuple[int, float] | None = None

    def limits(self) -> dict[str, list[float]]:
        """The policy of ``lua/parts/limits.lua``."""
        politeness = self.politeness
        named = {"*": politeness.default}
        named |= {f".{domain}": limits for domain, limits in politeness.domains.items()}
        if politeness.per_address:
            named[f".{ADDRESS}"] = politeness.per_address
        named |= {f"={slot}": limits for slot, limits in politeness.slots.items()}
        return {
            name: [one.delay * 1000, one.concurrency, one.jitter, one.interval * 1000, one.burst]
            for name, one in named.items()
        }

    def bloom_per_shard(self, shards: int) -> dict[str, Any]:
        return {"bloom": [max(self.bloom[0] // shards, 1000), self.bloom[1]]} if self.bloom else {}

    def wire(self, shards: int) -> dict[str, Any]:
        """The arguments that every exchange repeats."""
        give_up = self.politeness.give_up_after * 1000
        fields: dict[str, Any] = {
            "lease": int(self.lease_seconds * 1000),
            "policy": hashlib.sha1(msgpack.packb(sorted(self.limits().items()))).hexdigest()[:16],
            "breaker": {"first": min(2000, give_up / 4), "longest": min(30_000, give_up / 4)},
            "job_id_ttl": int(self.job_id_seconds * 1000),
            "lifo": self.lifo,
            **self.bloom_per_shard(shards),
        }
        fields["breaker"] |= {"give_up": give_up, "quick": QUICK_PROBES}
        if self.pools:
            fields["pools"] = self.pools
        if auto := self.politeness.auto:
            fields["auto"] = {
                "start": auto.start * 1000,
                "longest": auto.longest * 1000,
                "concurrency": auto.concurrency,
            }
        return fields
