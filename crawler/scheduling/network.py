"""Tells a failure of the network, which counts against a host, from any other exception."""

import ssl

from OpenSSL import SSL
from scrapy import Request, exceptions
from twisted.internet import error as twisted
from twisted.web.client import ResponseFailed

from crawler.policy.failures import NO_ANSWER, FailureReason
from crawler.scheduling.classify import classify_exception

_BROKEN_DOWNLOADS = (
    exceptions.DownloadFailedError,
    exceptions.ResponseDataLossError,
    ConnectionError,
    ssl.SSLError,
    SSL.Error,
    twisted.ConnectionClosed,
    ResponseFailed,
)


def failure_of_host(request: Request, error: BaseException) -> FailureReason | None:
    """How the request's host failed. None for an error of the spider, the request or the worker."""
    failure = classify_exception(error)
    if (
        failure is None
        or failure.name not in NO_ANSWER
        or isinstance(error, exceptions.IgnoreRequest)
    ):
        return None
    # Any exception that has no class of its own is a download_error.
    if failure.name == "download_error" and not isinstance(error, _BROKEN_DOWNLOADS):
        return None
    # The only connection that the worker makes for such a request is to its proxy.
    return None if failure.name in {"connect", "dns"} and request.meta.get("proxy") else failure
