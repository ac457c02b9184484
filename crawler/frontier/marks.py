"""Members of a run's set that say what became of a job, in 8 bytes. Stored: never change one."""

from crawler.frontier.jobs import NewJob, canonical, derive_id, member


def skipped(url: str, reason: str) -> str:
    text = (part.encode(errors="replace") for part in (reason, canonical(url)))
    return member(derive_id(b"skipped", *text))


def spilled(job_id: bytes) -> str:
    return member(derive_id(b"spilled", job_id))


def spilled_unfiltered(request_member: str) -> str:
    """Such a job's id does not follow from its URL, and it makes no other request a duplicate."""
    return member(derive_id(b"spilled unfiltered", request_member.encode()))


def of_spilled(job: NewJob) -> list[str]:
    request_member = (job.extras or {}).get("mark")
    return [spilled(job.id), *([spilled_unfiltered(request_member)] if request_member else ())]


def charged(job_member: str) -> str:
    """The run's budget has paid for the job."""
    return member(derive_id(b"charged", job_member.encode()))


def over_budget(job_member: str) -> str:
    """It was never queued. An unfiltered job has a second such mark, of its request's member."""
    return member(derive_id(b"over budget", job_member.encode()))
