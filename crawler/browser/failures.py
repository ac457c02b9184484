"""Reads Playwright's errors as failures of the network or of the browser."""

import re
from functools import cache
from typing import NamedTuple

from playwright.async_api import Error
from playwright.async_api import TimeoutError as PlaywrightTimeoutError
from scrapy.exceptions import DownloadFailedError, DownloadTimeoutError

from crawler.browser.relay import Relay
from crawler.outcomes import JobFailed

_NETWORK_ERROR = re.compile(r"net::(ERR_\w+)")


class Attempt(NamedTuple):
    """How far a page's download got."""

    host: str
    #: DOWNLOAD_TIMEOUT, which is not the only limit: Playwright's errors name their own.
    timeout: float
    was_answered: bool


def explain(error: Exception, attempt: Attempt, relay: Relay, is_alive: bool) -> Exception:
    """The error that an HTTP handler would have raised if the network is at fault, or JobFailed."""
    text = str(error).strip().partition("\n")[0][:500]
    network = _NETWORK_ERROR.search(text)
    if relay.proxy_error:
        return _also_playwrights(relay.proxy_error, error, text)
    if network and relay.errors:
        found = relay.errors.get(attempt.host) or [*relay.errors.values()][-1]
        return _also_playwrights(found, error, text)
    if network and "TOO_MANY_REDIRECTS" in network[1]:
        return JobFailed("redirect_loop", text)
    if network and is_alive:
        if "CERT" in network[1] or "SSL" in network[1]:
            return JobFailed("tls", text)
        return _also_playwrights(DownloadFailedError(text), error, text)
    if _is_our_timeout(error):
        if not attempt.was_answered:
            return DownloadTimeoutError(f"No page came within {attempt.timeout:g} s.")
        text = f"the page did not finish within {attempt.timeout:g} s"
    elif isinstance(error, PlaywrightTimeoutError) and not attempt.was_answered:
        return _also_playwrights(DownloadTimeoutError(text), error, text)
    return JobFailed("browser_error", text or type(error).__name__)


def cause_of(error: Exception) -> Exception | None:
    """What an errback gets in place of a JobFailed. Our own timeout would tell it nothing."""
    return None if _is_our_timeout(error) else error


def _is_our_timeout(error: Exception) -> bool:
    return isinstance(error, TimeoutError) and not error.args


def _also_playwrights(ours: Exception, theirs: Exception, text: str) -> Exception:
    """The fleet knows a network failure by Scrapy's class, and an errback by Playwright's."""
    if isinstance(ours, JobFailed) or not isinstance(theirs, Error):
        return ours
    message = text if str(ours) == text else f"{text} ({ours})"
    bases: tuple[type, ...] = type(theirs), type(ours)
    return _class_of(bases)(message)


@cache
def _class_of(bases: tuple[type, ...]) -> type[Exception]:
    return type(bases[-1].__name__, bases, {"__module__": bases[-1].__module__})
