"""Items that entered this worker's pipelines and may not have been stored."""

import asyncio
from collections.abc import Iterable

from cachetools import LRUCache

from crawler.frontier.jobs import Field
from crawler.scheduling.job import Job

_JOBS_KEPT = 10_000


class UnstoredItems:
    """Tells when a pipeline has dropped an item that an earlier attempt failed to store.

    A filter of duplicates does that. A retry's payload says how many items were dropped before,
    but an attempt that lost its lease writes no payload, so the worker remembers that itself:
    for as long as a filter in its memory does.
    """

    def __init__(self) -> None:
        #: The fewest items that pipelines dropped in an attempt that did not store the others.
        self._dropped: LRUCache[tuple[bytes, float], int] = LRUCache(_JOBS_KEPT)

    def note(self, job: Job) -> None:
        """For an attempt that was cancelled, or in which a pipeline raised."""
        if job.items > job.dropped:
            key = _key(job)
            self._dropped[key] = min(job.dropped, self._dropped.get(key, job.dropped))

    async def were_dropped(self, job: Job, active: Iterable[Job]) -> bool:
        """Waits for any earlier attempt among the ``active`` jobs, which may yet fail."""
        key = _key(job)
        earlier = [one.task for one in active if one.settled and one.task and _key(one) == key]
        if earlier and not job.settled:
            await asyncio.wait(earlier)
        before = job.payload.get(Field.ITEMS_DROPPED, job.dropped)
        return bool(job.dropped > min(before, self._dropped.get(key, before)))

    def forget(self, job: Job) -> None:
        """For a job that is done."""
        if self._dropped:
            self._dropped.pop(_key(job), None)


def _key(job: Job) -> tuple[bytes, float]:
    """The same for each attempt, but not for a revisit. A local request is made anew each time."""
    return job.lease.job.id, 0 if job.local else job.lease.job.queued_at
