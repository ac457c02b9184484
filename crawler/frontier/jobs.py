"""Jobs as the frontier sees them. The payload is a msgpack map that only workers interpret."""

import hashlib
import re
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgpack
from w3lib.url import canonicalize_url

from crawler.policy.failures import FailureReason

DEFAULT_POOL = "default"
#: Lua's numbers print exactly up to here.
MAX_PRIORITY = 10**13
HISTORY_KEPT = 20


class Field(IntEnum):
    """The payload's keys. One that holds its default is left out. Stored: never renumber."""

    URL = 0
    CALLBACK = 1
    ERRBACK = 2
    METHOD = 3
    HEADERS = 4
    BODY = 5
    COOKIES = 6
    META = 7
    CB_KWARGS = 8
    ENCODING = 9
    FLAGS = 10
    DONT_FILTER = 11
    CLASS = 12
    EXTRA = 13
    DEPTH = 14
    #: How many leading characters the referrer shares with the URL, and the rest of it.
    REFERER = 15
    #: Failed attempts since the job was queued or replayed.
    ATTEMPTS = 16
    HISTORY = 17
    FIRST_FAILED_AT = 18
    #: The URL that was asked for, where redirects led elsewhere.
    ORIGIN = 19
    FROM_START = 20
    #: A seed that could not be read, as it was pushed.
    RAW_SEED = 21
    #: Marks a revisit, and holds the headers that make it conditional.
    VALIDATORS = 22
    #: The page that led to it. See ``scheduling/visits.py``.
    PARENT = 23
    #: The job as it was before its first redirect. See ``origins.py``.
    FIRST_JOB = 30
    REPLAYED_AT = 31
    #: The fewest items that pipelines dropped in an attempt in which one of them raised.
    ITEMS_DROPPED = 32
    #: The sign-in under which its first request was sent. See ``sessions/sign_in.py``.
    SIGN_IN_ROUND = 33
    #: Marks a job that has met a sign-in page, and counts the sign-ins that it began.
    SIGN_INS = 34
    #: What it was known by before a redirect or a sign-in gave it another id.
    FIRST_NAME = 35
    #: What a ``CrawlSpider``'s rule is, beside its position. See ``scheduling/rules.py``.
    RULE = 40
    #: Marks a parent of local requests that runs again: its first id, and its first run.
    FAMILY = 41
    #: In the dead letter of a local request: the job that a replay runs in its stead.
    PARENT_JOB = 42
    #: In place of a request that cannot be stored: its seed, and which of that seed's it is.
    MADE_FROM = 43
    #: As ``FAMILY``, for a job that keeps its own id. See ``scheduling/lineage.py``.
    CLAIMS_AS = 44
    #: The ids under which it was in a lasting seen set before it was redirected.
    SEEN_AS = 45


class Attempt(NamedTuple):
    """One entry in a job's history of failures."""

    at: float
    worker: str
    failure: str
    status: int | None
    detail: str
    evidence: str = ""


def pack_payload(payload: dict[int, Any]) -> bytes:
    packed: bytes = msgpack.packb(payload)
    return packed


def unpack_payload(packed: bytes) -> dict[int, Any]:
    """Leaves a spider's own values packed, as extension types."""
    payload: dict[int, Any] = msgpack.unpackb(packed, strict_map_key=False)
    return payload


def with_attempt(
    payload: dict[Any, Any], why: FailureReason, now: float, worker: str, evidence: str = ""
) -> dict[Any, Any]:
    """A copy of the payload, with one more failed attempt counted and in its history."""
    attempt = Attempt(now, worker, why.name, why.status, why.detail, evidence)
    return payload | {
        Field.ATTEMPTS: payload.get(Field.ATTEMPTS, 0) + why.was_tried,
        Field.HISTORY: [*payload.get(Field.HISTORY, ()), list(attempt)][-HISTORY_KEPT:],
        Field.FIRST_FAILED_AT: payload.get(Field.FIRST_FAILED_AT, now),
    }


def renewed(payload: dict[int, Any]) -> dict[int, Any]:
    """The payload with a whole new budget."""
    for field in (Field.ATTEMPTS, Field.FIRST_FAILED_AT, Field.SIGN_IN_ROUND, Field.SIGN_INS):
        payload.pop(field, None)
    # It is no start request of the next run, but only one of those may read a file.
    if not str(payload.get(Field.URL)).startswith("file:"):
        payload.pop(Field.FROM_START, None)
    for name in ("deadline_at", "retry_times"):
        payload.get(Field.META, {}).pop(name, None)
    # The life of the session that it was queued in may be long over.
    payload.get(Field.META, {}).get("_fleet", {}).pop("epoch", None)
    return payload


def derive_id(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"\0".join(parts), digest_size=8).digest()


def member(job_id: bytes) -> str:
    """An id as the signed integer that Redis packs into 8 bytes."""
    return str(int.from_bytes(job_id, "big", signed=True))


@dataclass(slots=True)
class NewJob:
    """A job to queue, unless its id is known: to the seen set if ``filtered``, else to this run."""

    id: bytes
    host: str
    payload: bytes
    pool: str = DEFAULT_POOL
    priority: int = 0
    filtered: bool = True
    #: See ``lua/parts/enqueue.lua``.
    extras: dict[str, Any] | None = None
    #: Set when Redis answers that it already had the id.
    was_known: bool = False
    #: Room in Redis is kept for it, so it is not moved to a broker any more.
    is_placed: bool = False

    def wire(self) -> list[Any]:
        priority = max(-MAX_PRIORITY, min(self.priority, MAX_PRIORITY))
        kind = 0 if self.filtered else 1
        extras = self.extras or False
        return [
            member(self.id),
            kind,
            self.host,
            self.pool,
            priority,
            self.id,
            self.payload,
            extras,
        ]


@dataclass(slots=True)
class StoredJob:
    """A job as Redis holds it, with its payload still packed."""

    id: bytes
    host: str
    pool: str
    priority: int
    queued_at: float
    expiries: int
    payload: bytes

    @classmethod
    def read(cls, row: list[Any]) -> "StoredJob":
        host, pool, priority, entry = row[:4]
        queued_at = int.from_bytes(entry[8:14], "big") / 1000
        return cls(
            entry[:8], host.decode(), pool.decode(), priority, queued_at, entry[14], entry[15:]
        )

    @classmethod
    def unpack(cls, packed: bytes) -> "StoredJob":
        return cls.read(msgpack.unpackb(packed, raw=True))

    def row(self) -> list[Any]:
        """The reverse of ``read``."""
        header = int(self.queued_at * 1000).to_bytes(6, "big") + bytes([self.expiries])
        return [self.host, self.pool, self.priority, self.id + header + self.payload]

    def fields(self) -> dict[int, Any]:
        """The payload, which is empty if it is not one."""
        try:
            fields = unpack_payload(self.payload)
        except (TypeError, ValueError):
            return {}
        return fields if isinstance(fields, dict) else {}

    def is_for(self, url: str) -> bool:
        """Whether it asks for ``url``, or did before it was redirected."""
        if telltale(url) not in self.payload:
            return False
        fields, wanted = self.fields(), canonical(url)
        urls = (fields[field] for field in (Field.URL, Field.ORIGIN) if field in fields)
        return any(canonical(own) == wanted for own in urls)


@lru_cache(maxsize=8)
def telltale(url: str) -> bytes:
    """What every job for ``url`` holds, so that most others need not be unpacked."""
    last = urlsplit(url).path.rstrip("/").rpartition("/")[2]
    # Any other character may be stored percent-encoded.
    return re.split(r"[^A-Za-z0-9._-]", last, maxsplit=1)[0].encode()


@lru_cache(maxsize=8)
def canonical(url: str) -> str:
    try:
        return canonicalize_url(url)
    except ValueError:
        return url


@dataclass(slots=True)
class EndedJob:
    """A dead letter with its failure class, or a skipped job with its reason."""

    job: StoredJob
    at: float
    label: str

    @classmethod
    def read(cls, packed: bytes) -> "EndedJob":
        row = msgpack.unpackb(packed, raw=True)
        return cls(StoredJob.read(row), row[4] / 1000, row[5].decode())
