"""What becomes of a job whose session is gone."""

import inspect
import logging
from collections.abc import AsyncIterable
from typing import Any, NoReturn

from scrapy import Request, Spider
from scrapy.utils.asyncgen import collect_asyncgen
from scrapy.utils.misc import arg_to_iter

from crawler.outcomes import JobFailed, Skip
from crawler.scheduling.classify import describe
from crawler.scheduling.enqueuer import Enqueuer
from crawler.scheduling.job import Job, Source

logger = logging.getLogger(__name__)

#: In meta: the epoch that was lost, and how many were. Part of a request's identity, so that the
#: flow's second pass is no duplicate of its first, and all its lost jobs start the same one.
RESTART = "_fleet_restart"
MOST_RESTARTS = 3
_PASSED_ON: tuple[str, ...] = ("cookiejar", "session_key", "market")


async def restart_flow(
    spider: Spider, enqueuer: Enqueuer, job: Job, lost_epoch: bytes, why: str
) -> NoReturn:
    """Queue what the spider's ``session_lost`` gives, and end the job."""
    meta = job.request.meta
    restarts = meta[RESTART][1] if RESTART in meta else 0
    if not can_start_again(spider):
        raise JobFailed("session_lost", f"{why}. A session_lost() method would start it again")
    if restarts >= MOST_RESTARTS:
        raise JobFailed("session_lost", f"{why}, after {restarts} new starts")
    source = Source(id=job.id, dupefilter=job.dupefilter, inherited=passed_on(job))
    for request in await requests_to_start_again(spider, job, why):
        restarted = request.meta | {RESTART: [lost_epoch.hex(), restarts + 1]}
        enqueuer.schedule(request.replace(meta=restarted, dont_filter=False), source)
    if source.problem:
        raise JobFailed(source.problem.name, source.problem.detail)
    raise Skip("session_restarted", why)


def can_start_again(spider: Spider) -> bool:
    return callable(getattr(spider, "session_lost", None))


def passed_on(job: Job) -> dict[str, Any]:
    """The meta that says whose session it is."""
    return {name: job.request.meta[name] for name in _PASSED_ON if name in job.request.meta}


async def requests_to_start_again(spider: Any, job: Job, why: str) -> list[Request]:
    """What the spider's ``session_lost`` gives. Raises JobFailed if that is nothing."""
    try:
        requests = await _requests_of(spider.session_lost(job.request))
    except Exception as error:
        logger.exception("Error in session_lost() for %s", job.request)
        raise JobFailed("callback_error", f"session_lost(): {describe(error)}") from error
    if not requests:
        raise JobFailed("session_lost", f"{why}, and session_lost() gave no request")
    return requests


async def _requests_of(output: Any) -> list[Request]:
    if inspect.isawaitable(output):
        output = await output
    if isinstance(output, AsyncIterable):
        output = await collect_asyncgen(aiter(output))
    requests = list(arg_to_iter(output))
    if not all(isinstance(request, Request) for request in requests):
        raise TypeError("it may give only requests")
    return requests
