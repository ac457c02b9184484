"""Tells an errback how its job ended."""

from enum import Enum

from scrapy.exceptions import IgnoreRequest
from scrapy.spidermiddlewares.httperror import HttpError
from twisted.python.failure import Failure

from crawler.outcomes import JobFailed


class Ending(Enum):
    MISSING = "it does not exist"
    #: By robots.txt or another rule on our side.
    REFUSED = "it may not be fetched"
    #: The job is a dead letter.
    FAILED = "it could not be fetched"


def ending_of(failure: Failure) -> Ending:
    error = failure.value
    if isinstance(error, HttpError):
        return Ending.MISSING if error.response.status in (404, 410) else Ending.FAILED
    if isinstance(error, IgnoreRequest) and not isinstance(error, JobFailed):
        return Ending.REFUSED
    return Ending.FAILED
