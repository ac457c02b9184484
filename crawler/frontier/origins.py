"""Where a redirected job began, which is where it begins again when it is replayed."""

from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from crawler.frontier.jobs import Field, StoredJob, canonical, derive_id, pack_payload

#: What a job has learnt on its way, and keeps when it begins again.
_KEPT = (Field.HISTORY, Field.SIGN_INS, Field.ITEMS_DROPPED, Field.REPLAYED_AT)


def url_key(url: str) -> bytes:
    """The id under which Redis keeps what became of a URL, whatever its job's id was."""
    return derive_id(b"url", canonical(url).encode(errors="replace"))


def as_origin(job: StoredJob) -> list[Any]:
    """The value of ``Field.FIRST_JOB``."""
    return [job.id, job.host, job.pool, job.priority, job.payload]


def origin_id(job: StoredJob, fields: dict[int, Any]) -> bytes:
    return bytes(fields[Field.FIRST_JOB][0]) if Field.FIRST_JOB in fields else job.id


def origin_of(job: StoredJob) -> StoredJob:
    """The job as it was before its first redirect, with the history that it has gathered since."""
    last = job.fields()
    # A request that could not be stored is replayed through its parent.
    if Field.ORIGIN not in last or Field.PARENT_JOB in last:
        return job
    if Field.FIRST_JOB in last:
        job_id, host, pool, priority, payload = last[Field.FIRST_JOB]
        job = replace(job, id=job_id, host=host, pool=pool, priority=priority, payload=payload)
    fields = job.fields() | {name: last[name] for name in _KEPT if name in last}
    # A seed can bring a whole payload, which must not turn into a file:// request of start().
    fields.pop(Field.FROM_START, None)
    if Field.ORIGIN in fields:
        job = _at_first_url(job, fields)
    return replace(job, payload=pack_payload(fields))


def _at_first_url(job: StoredJob, fields: dict[int, Any]) -> StoredJob:
    """For a revisit, or a job of version 0.1, which knows only the URL at which it began."""
    url = fields[Field.URL] = fields.pop(Field.ORIGIN)
    for name in (Field.REFERER, Field.VALIDATORS, Field.PARENT):
        fields.pop(name, None)
    meta = fields.get(Field.META, {})
    for count in ("times", "ttl", "urls", "reasons"):
        meta.pop(f"redirect_{count}", None)
    host = job.host if "download_slot" in meta else urlsplit(url).hostname or ""
    return replace(job, id=url_key(url), host=host)
