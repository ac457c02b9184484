"""Reads Scrapy's responses and exceptions as failure classes."""

import math
import socket
import ssl
from collections.abc import Callable
from urllib.parse import urlsplit

from OpenSSL import SSL
from scrapy import Request, exceptions
from scrapy.http import HtmlResponse, Response
from twisted.internet import error as twisted

from crawler.outcomes import JobFailed
from crawler.policy import failures
from crawler.policy.failures import FailureReason
from crawler.policy.pages import classify_page
from crawler.policy.seeds import parse_moment

_TURNED_AWAY = {"deadline", "host_down", "no_browser", "no_route", "session_lost", "unsafe_target"}
_EXCEPTIONS: tuple[tuple[str, tuple[type[BaseException], ...]], ...] = (
    ("dns", (exceptions.CannotResolveHostError, twisted.DNSLookupError, socket.gaierror)),
    ("timeout", (exceptions.DownloadTimeoutError, twisted.TimeoutError, TimeoutError)),
    ("too_large", (exceptions.DownloadCancelledError,)),
    ("bad_request", (exceptions.UnsupportedURLSchemeError, exceptions.NotSupported)),
    ("connect", (exceptions.DownloadConnectionRefusedError, twisted.ConnectError)),
)


def describe(error: BaseException) -> str:
    """Never raises, and gives text that can be stored: it is used while errors are handled."""
    try:
        text = f"{type(error).__name__}: {error}"
    except Exception:
        text = type(error).__name__
    return text[:500].encode(errors="backslashreplace").decode()


def deadline_of(request: Request) -> float:
    deadline = request.meta.get("deadline_at")
    try:
        return math.inf if deadline is None else parse_moment(deadline)
    except ValueError as error:
        raise JobFailed("bad_request", f"meta['deadline_at'] {error}") from None


def _is_tls(error: BaseException) -> bool:
    """Download handlers wrap the cause, Twisted's in a list of its own."""
    for cause in (error, error.__cause__):
        wrapped = [reason.value for reason in getattr(cause, "reasons", ())]
        if any(isinstance(one, ssl.SSLError | SSL.Error) for one in (cause, *wrapped)):
            return True
    return False


def classify_exception(error: BaseException) -> FailureReason | None:
    """None if a middleware chose to ignore the request, or the spider to stop its download."""
    if isinstance(error, JobFailed):
        return FailureReason(
            error.failure, error.detail, was_tried=error.failure not in _TURNED_AWAY
        )
    if isinstance(error, exceptions.IgnoreRequest):
        if "max redirections" in str(error):
            return FailureReason("redirect_loop", str(error))
        return FailureReason("too_large", str(error)) if "DOWNLOAD_MAXSIZE" in str(error) else None
    if isinstance(error, exceptions.StopDownload):
        return None
    if _is_tls(error):
        return FailureReason("tls", describe(error))
    # A proxy refuses a tunnel before there is any response.
    if getattr(error.__cause__, "status", None) == 407 or "'status': 407" in str(error):
        return FailureReason("proxy_auth", "the proxy refused the credentials", 407)
    name = next((name for name, kinds in _EXCEPTIONS if isinstance(error, kinds)), "download_error")
    return FailureReason(name, describe(error))


def retry_after(response: Response, now: float, longest: float) -> float | None:
    if response.status < 400 or not (value := response.headers.get(b"Retry-After")):
        return None
    # A date is meant by the server's clock.
    sent = failures.parse_http_date((response.headers.get(b"Date") or b"").decode("latin-1"))
    return failures.parse_retry_after(value.decode("latin-1"), sent or now, longest)


def classify_response(request: Request, response: Response) -> str | None:
    by_status = failures.classify_status(response.status)
    if by_status and response.headers.get(b"Cf-Mitigated") == b"challenge":
        return "challenge"
    if response.status not in {200, 403, 503} or request.method == "HEAD":
        return by_status
    if not isinstance(response, HtmlResponse):
        return by_status or (None if response.body else "empty_page")
    final = urlsplit(response.url).path
    redirects = request.meta.get("redirect_urls")
    by_page = classify_page(
        response.body, urlsplit(redirects[0]).path if redirects else final, final
    )
    return by_page if by_page == "challenge" or not by_status else by_status


def classify(
    request: Request,
    result: Response | BaseException,
    classifier: Callable[..., str | None] | None,
    now: float,
    longest_pause: float,
) -> FailureReason | None:
    """``classifier`` is the user's, which has the last word."""
    if isinstance(result, Response):
        name = classify_response(request, result)
        if classifier:
            name = classifier(request, result, name)
        if name is None:
            return None
        wait = retry_after(result, now, longest_pause)
        return FailureReason(name, f"HTTP {result.status}", result.status, wait)
    failure = classify_exception(result)
    if failure and classifier and not isinstance(result, JobFailed):
        return FailureReason(
            classifier(request, result, failure.name) or failure.name, failure.detail
        )
    return failure
