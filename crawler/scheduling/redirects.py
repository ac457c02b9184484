"""Reads the request that a downloader middleware gave in place of a job's response."""

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from twisted.python.failure import Failure

from crawler.compat import proxy_meta
from crawler.frontier.jobs import Field
from crawler.scheduling.classify import describe
from crawler.scheduling.codec import Payload
from crawler.scheduling.job import Job

_CARRIED = (Field.ATTEMPTS, Field.HISTORY, Field.FIRST_FAILED_AT, Field.ORIGIN, Field.FROM_START)


def veto(crawler: Crawler, request: Request) -> str:
    """Why a receiver of ``request_scheduled``, such as the offsite filter, refuses it."""
    answers = crawler.signals.send_catch_log(
        signals.request_scheduled, request=request, spider=crawler.spider, dont_log=IgnoreRequest
    )
    errors = (answer.value for _, answer in answers if isinstance(answer, Failure))
    return next((describe(error) for error in errors if isinstance(error, IgnoreRequest)), "")


def carry_over(job: Job, request: Request) -> Payload:
    """The fields that the request inherits from the job. Takes from it what must not be stored."""
    carried: Payload = {field: job.payload[field] for field in _CARRIED if field in job.payload}
    if request.url != job.request.url:
        carried.setdefault(Field.ORIGIN, job.request.url)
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
