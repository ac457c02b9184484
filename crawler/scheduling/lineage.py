"""What a job must remember of its earlier forms, once it is queued with another id or payload."""

from crawler.frontier.jobs import Field, pack_payload, unpack_payload
from crawler.scheduling.codec import Payload
from crawler.scheduling.job import Job


def claims_of(job: Job, run: int) -> Payload:
    """For a job that may have run before. Its local requests are new only to their first parent."""
    origin = job.payload.get(Field.CLAIMS_AS) or job.payload.get(Field.FAMILY)
    if not (origin or job.lease.job.expiries):
        return {}
    return {Field.CLAIMS_AS: origin or (job.lease.job.id, run)}


def with_fields(payload: bytes, fields: Payload) -> bytes:
    """Added once the job has its id, which must not depend on how often its source ran."""
    return pack_payload(unpack_payload(payload) | fields) if fields else payload
