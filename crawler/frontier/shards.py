"""A worker's dealings with one shard: what waits to be sent there, and when to ask for work."""

import asyncio
import math
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from crawler.frontier.batches import answer_bytes, fitting, job_bytes, jobs_in_call
from crawler.frontier.jobs import NewJob
from crawler.frontier.keys import Keys
from crawler.frontier.leases import LeaseOutcome, Permit, Refusal
from crawler.frontier.overflow import Answer

FASTEST_POLL, IDLE_POLL = 0.005, 0.1
#: Shards with plenty of work are asked once in this many rounds, for as many times more.
TURNS = 8
_SUCCESS = {"answered": True, "ok": True}


def shortened(answer: Answer) -> Answer | str:
    """A job that is simply done goes as its token alone, which Redis reads much faster."""
    return str(answer[0]) if len(answer) == 2 and answer[1] == LeaseOutcome.DONE else answer


@dataclass(eq=False)
class Shard:
    """What a ``FrontierClient`` has yet to send to one shard, and the state of its calls."""

    keys: Keys
    seq: int = 0
    confirmed: int = 0
    #: When Redis last renewed the tenure, in milliseconds on its own clock.
    renewed: int = 0
    jobs: list[NewJob] = field(default_factory=list)
    #: New jobs that Redis had no memory for.
    refused: list[NewJob] = field(default_factory=list)
    releases: list[dict[str, Any] | str] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    asks: list[tuple[str, bool, "asyncio.Future[Permit | Refusal]"]] = field(default_factory=list)
    synced_at: float = -math.inf
    #: When the call was sent that last brought news of its hosts' holds.
    news_at: float = -math.inf
    poll_at: float = 0
    poll_pause: float = FASTEST_POLL
    #: Whether suspects waited there when it was last asked for work.
    has_suspects: bool = False
    #: Whether it then gave all that was asked for, and had more.
    has_plenty: bool = False
    asked_at: float = -math.inf

    def release(self, permit: Permit, report: dict[str, Any]) -> None:
        """A plain success goes as the host's name alone, which Redis reads much faster."""
        if report == _SUCCESS and not permit.probe:
            self.releases.append(permit.host)
        else:
            report |= {"host": permit.host, "grant": permit.grant, "probe": permit.probe}
            self.releases.append(report)

    def has_local_ends(self) -> bool:
        return any(answer[0] < 0 for answer in self.answers)

    def answers_in_call(self, most: int, jobs: int) -> int:
        """How many of the first ``most`` answers go into a call with the first ``jobs`` jobs."""
        sizes = map(answer_bytes, islice(self.answers, most))
        return fitting(sizes, beside=sum(map(job_bytes, islice(self.jobs, jobs))))

    def fits_a_call(self, jobs: int, answers: int) -> bool:
        """Whether so many of its first jobs and answers go into one call."""
        return (
            jobs_in_call(self.jobs, jobs) == jobs and self.answers_in_call(answers, jobs) == answers
        )

    def plan_poll(self, now: float, due: float, asked: int, given: int) -> None:
        """``due`` is the time until Redis expects to have more."""
        gave_jobs, self.asked_at = given > 0, now
        self.has_plenty = given >= asked and due <= 0 and not self.has_suspects
        self.poll_pause = FASTEST_POLL if gave_jobs else min(self.poll_pause * 2, IDLE_POLL)
        # A host that is due and gave nothing is being left to other workers.
        self.poll_at = now + (
            min(due, self.poll_pause) if due > 0 or gave_jobs else self.poll_pause
        )


def shares(shards: list[Shard], want: int, in_turns: bool) -> dict[Shard, int]:
    """How many jobs to ask each shard for. Most of what leasing costs Redis is by the call."""
    share = math.ceil(want / max(len(shards), 1))
    rich = sorted((s for s in shards if s.has_plenty and in_turns), key=lambda s: s.asked_at)
    chosen = rich[: math.ceil(len(rich) / TURNS)]
    larger = {shard: math.ceil(share * len(rich) / len(chosen)) for shard in chosen}
    return dict.fromkeys(shards, share) | dict.fromkeys(rich, 0) | larger
