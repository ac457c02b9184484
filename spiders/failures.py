"""Tells an errback which job ended, and how."""

from enum import Enum

from scrapy import Request
from scrapy.spidermiddlewares.httperror import HttpError
from twisted.python.failure import Failure

from crawler.policy.failures import classify_status
from crawler.scheduling.classify import classify_exception


class Ending(Enum):
    """Why a job gave no response. The value completes a sentence in a log."""

    MISSING = "it does not exist"
    #: By robots.txt or another rule on our side.
    REFUSED = "it may not be fetched"
    #: The job is a dead letter.
    FAILED = "it could not be fetched"


def request_of(failure: Failure) -> Request:
    """Scrapy adds it to the failure that it gives an errback."""
    request: Request = failure.request  # type: ignore[attr-defined]
    return request


def ending_of(failure: Failure) -> Ending:
    error = failure.value
    assert error is not None
    if isinstance(error, HttpError):
        missing = classify_status(error.response.status) == "not_found"
        return Ending.MISSING if missing else Ending.FAILED
    return Ending.FAILED if classify_exception(error) else Ending.REFUSED
