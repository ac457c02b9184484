"""Requests that cannot be stored, and the job or ``start()`` that Redis keeps in their stead."""

import asyncio
import os
from dataclasses import dataclass, field
from typing import Any

from scrapy import Request

from crawler.frontier.jobs import (
    Field,
    NewJob,
    derive_id,
    member,
    pack_payload,
    renewed,
    unpack_payload,
)
from crawler.frontier.leases import Lease, LeaseOutcome, Settlement
from crawler.scheduling.dupefilter import DupeFilter

#: In place of a callback. No spider has it, which keeps a replay from running half a request.
NOT_STORED = "(not stored)"


@dataclass(eq=False, slots=True)
class Family:
    """The local requests that descend from one parent, with no stored job in between.

    It counts them and does not list them, so a long chain keeps none of its earlier links alive.
    """

    #: The parent's id and the run in which it first ran. The same each time that it runs.
    origin: tuple[bytes, int]
    #: The parent's. None for ``start()``, and for a request that nothing yielded.
    lease: Lease | None = None
    #: The parent's, for its requests to use. None for one without memory.
    dupefilter: DupeFilter | None = None
    is_orphan: bool = False
    #: How many of its requests have not ended.
    unfinished: int = 0
    seen: set[bytes] = field(default_factory=set)
    #: How the parent ended, which Redis is told last.
    answer: tuple[LeaseOutcome, Settlement] | None = None
    #: The parent will run again, so what is left of this attempt does not count.
    is_abandoned: bool = False
    has_overflowed: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    #: The parent's id in a replay: one for all of the family's dead letters.
    replay_id: bytes = field(default_factory=lambda: os.urandom(8))

    @property
    def is_get(self) -> bool:
        """Whether its parent is a job that may be sent again for no more than convenience."""
        return self.lease is not None and Field.METHOD not in self.lease.job.fields()

    def with_origin(self, payload: dict[int, Any]) -> bytes:
        return pack_payload(payload | {Field.FAMILY: self.origin})

    def parent_for_replay(self) -> list[Any] | None:
        """``Field.PARENT_JOB``: the arguments of a ``NewJob``."""
        if self.lease is None:
            return None
        job = self.lease.job
        payload = renewed(unpack_payload(job.payload))
        payload.pop(Field.VALIDATORS, None)
        return [self.replay_id, job.host, self.with_origin(payload), job.pool, job.priority]


def claim(job: NewJob, origin: tuple[bytes, int]) -> NewJob:
    """Queues nothing. Puts the id in the seen set, where it stays new to this one family."""
    mark = member(derive_id(job.id, origin[0], b"%d" % origin[1]))
    extras = (job.extras or {}) | {"claim": mark}
    return NewJob(job.id, job.host, b"", filtered=job.filtered, extras=extras)


@dataclass(eq=False, slots=True)
class LocalRequest:
    """A request that waits in this worker's memory, as others wait in Redis."""

    request: Request
    #: What can be stored of it: its payload has the URL and the history.
    job: NewJob
    family: Family
    #: How many local requests led to it, itself included.
    depth: int
    queued_at: float
    _as_yielded: tuple[dict[str, Any], dict[bytes, list[bytes]]] | None = None

    def for_attempt(self) -> Request:
        """The spider's own object, without what middlewares added in an earlier attempt."""
        request = self.request
        meta, headers = self._as_yielded or (request.meta, request.headers)
        meta, headers = dict(meta), {name: list(own) for name, own in dict.items(headers)}
        self._as_yielded = meta, headers
        request.meta.clear()
        request.meta.update(meta)
        request.headers.clear()
        request.headers.update(headers)
        return request
