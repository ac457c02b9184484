"""How much one call to Redis may carry."""

from collections.abc import Iterable
from itertools import islice

from crawler.frontier.jobs import NewJob
from crawler.frontier.overflow import Answer

#: Bounds the time for which one call keeps Redis busy.
JOBS_A_CALL = 1000
#: No Redis can be set to refuse less than 1 MB a call.
BYTES_A_CALL = 512 * 1024
#: What a job takes beside its payload, roughly.
JOB_BYTES = 128


def job_bytes(job: NewJob) -> int:
    return len(job.payload) + JOB_BYTES


def answer_bytes(answer: Answer) -> int:
    details = answer[2] if len(answer) > 2 else {}
    parts = (*details.values(), *details.get("revisit", ()), *details.get("marks", ()))
    parts += tuple(details.get("row", ()))
    return sum(len(part) for part in parts if isinstance(part, bytes | str))


def fitting(sizes: Iterable[int], beside: int = 0) -> int:
    """How many of the first go into a call that has ``beside`` bytes. A large one goes alone."""
    count, total = 0, beside
    for size in sizes:
        total += size
        if (count or beside) and total > BYTES_A_CALL:
            break
        count += 1
    return count


def jobs_in_call(jobs: list[NewJob], most: int) -> int:
    """How many of the first ``most`` jobs go into one call."""
    return fitting(map(job_bytes, islice(jobs, min(most, JOBS_A_CALL))))
