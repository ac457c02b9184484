"""Reads the request that a downloader middleware gave in place of a job's response."""

from typing import Any
from urllib.parse import urlsplit

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse, Response
from twisted.python.failure import Failure

from crawler.compat import proxy_meta
from crawler.frontier import origins
from crawler.frontier.jobs import Field, NewJob, derive_id, pack_payload, unpack_payload
from crawler.policy.pages import classify_page, is_sign_in_path
from crawler.scheduling.classify import describe
from crawler.scheduling.codec import Payload
from crawler.scheduling.family import NOT_STORED
from crawler.scheduling.job import Job
from crawler.scheduling.visits import under_another_id

_CARRIED = (
    *(Field.ATTEMPTS, Field.HISTORY, Field.FIRST_FAILED_AT, Field.ITEMS_DROPPED),
    *(Field.ORIGIN, Field.FIRST_JOB, Field.FROM_START, Field.REPLAYED_AT),
    *(Field.SIGN_IN_ROUND, Field.SIGN_INS),
)


def veto(crawler: Crawler, request: Request) -> str:
    """Why a receiver of ``request_scheduled``, such as the offsite filter, refuses it."""
    answers = crawler.signals.send_catch_log(
        signals.request_scheduled, request=request, spider=crawler.spider, dont_log=IgnoreRequest
    )
    errors = (answer.value for _, answer in answers if isinstance(answer, Failure))
    return next((describe(error) for error in errors if isinstance(error, IgnoreRequest)), "")


def lasting_name(job: Job) -> bytes:
    """Names a job under every id that it takes on its way, so that its items are known again."""
    # On a Cluster, ids are unique only within a host's shard.
    return job.payload.get(Field.FIRST_NAME) or derive_id(job.id, job.lease.job.host.encode())


def carry_over(job: Job, request: Request) -> Payload:
    """The fields that the request inherits from the job. Takes from it what must not be stored."""
    carried: Payload = {field: job.payload[field] for field in _CARRIED if field in job.payload}
    carried[Field.FIRST_NAME] = lasting_name(job)
    if is_elsewhere(job, request):
        carried.setdefault(Field.ORIGIN, job.request.url)
        if not job.local:
            carried.setdefault(Field.FIRST_JOB, origins.as_origin(job.lease.job))
    # What was true of the last visit says nothing of another URL, or of a browser's view.
    for condition in job.payload.get(Field.VALIDATORS, ()):
        request.headers.pop(condition, None)
    # The next worker has its own environment's proxy, and the password must stay out of Redis.
    if request.meta.pop(proxy_meta.FROM_ENVIRONMENT, None):
        request.meta.pop("proxy", None)
        request.meta.pop(proxy_meta.AUTHORISED_FOR, None)
        request.headers.pop(b"Proxy-Authorization", None)
    return carried


def rose(counter: str, job: Job, request: Request) -> bool:
    return bool(request.meta.get(counter, 0) > job.request.meta.get(counter, 0))


def is_itself(job: Job, request: Request) -> bool:
    """A job is no duplicate of itself, as when a site sets a cookie and sends it back."""
    identify = job.dupefilter.request_id
    own_urls = (job.request.url, *request.meta.get("redirect_urls", ()))
    return identify(request) in {identify(request.replace(url=url)) for url in own_urls}


def is_elsewhere(job: Job, request: Request) -> bool:
    return request.url != job.request.url


def holds_for_all(job: Job, request: Request) -> bool:
    """Whether any job for this URL would go the same way. Only a permanent redirect says so."""
    if not is_elsewhere(job, request):
        return request.method == job.request.method
    reasons = request.meta.get("redirect_reasons") or [None]
    return rose("redirect_times", job, request) and reasons[-1] in (301, 308)


def as_follower(job: Job, target: bytes, run: int) -> dict[str, Any]:
    """What ``lua/parts/followers.lua`` needs if another job already has the target's id."""
    return {
        "origin": origins.origin_id(job.lease.job, job.payload),
        "url": origins.url_key(job.payload.get(Field.ORIGIN, job.request.url)),
        "ticket": _next_id(job, target),
        "since": max(run, int(job.payload.get(Field.REPLAYED_AT, 0) * 1000)),
        "from_start": Field.FROM_START in job.payload,
    }


def as_local_follower(job: Job, request: Request, carried: Payload, run: int) -> dict[str, Any]:
    """The same for a request that cannot be stored, which Redis can bury but cannot queue."""
    payload: Payload = {Field.URL: request.url, Field.CALLBACK: NOT_STORED} | carried
    if job.family and (parent := job.family.parent_for_replay()):
        payload[Field.PARENT_JOB] = parent
    return as_follower(job, job.dupefilter.request_id(request), run) | {
        "payload": pack_payload(payload),
        "fails_as": "login_page" if is_sent_to_sign_in(request) else "bad_request",
    }


def _next_id(job: Job, purpose: bytes) -> bytes:
    """The same if the job's worker is killed and it runs again, but not if it is replayed."""
    stored = job.lease.job
    return derive_id(stored.id, b"%f" % stored.queued_at, purpose)


def from_the_start(job: Job) -> NewJob:
    """The job again, as it was before any redirect."""
    first = origins.origin_of(job.lease.job)
    payload = under_another_id(unpack_payload(first.payload))
    payload.pop(Field.SIGN_IN_ROUND, None)
    payload[Field.FIRST_NAME] = lasting_name(job)
    if Field.SIGN_INS in job.payload:
        payload[Field.SIGN_INS] = job.payload[Field.SIGN_INS]
    new_id = _next_id(job, b"from the start")
    return NewJob(new_id, first.host, pack_payload(payload), first.pool, first.priority, False)


def is_follower(job: Job) -> bool:
    """Whether it was redirected to a URL that was seen, and asks for that all the same."""
    is_filtered = Field.ORIGIN in job.payload and not job.request.dont_filter
    return is_filtered and job.lease.job.id != job.dupefilter.request_id(job.request)


def is_sent_to_sign_in(request: Request) -> bool:
    """Whether it was redirected from an ordinary URL to one that reads like a sign-in page's."""
    first = (request.meta.get("redirect_urls") or [request.url])[0]
    return is_sign_in_path(urlsplit(request.url).path) and not is_sign_in_path(urlsplit(first).path)


def is_sign_in_page(response: Response | None) -> bool:
    """Whether it would be a ``login_page`` to a job that was redirected to it."""
    if not isinstance(response, HtmlResponse) or not is_sign_in_path(response.url):
        return False
    return classify_page(response.body, "/", urlsplit(response.url).path) == "login_page"
