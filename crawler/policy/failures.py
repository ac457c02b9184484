"""Failure classes, and what follows each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import StrEnum


class Action(StrEnum):
    """What is done about a failure class. ``FLEET_FAILURES`` names these."""

    RETRY = "retry"
    DEAD = "dead"
    SKIP = "skip"
    QUARANTINE = "quarantine"
    STOP = "stop"
    #: Not a failure: the spider gets the response.
    PASS = "pass"
    #: Back to the queue, with no attempt spent.
    WAIT = "wait"


OUTCOMES = {
    "dns": Action.RETRY,
    "connect": Action.RETRY,
    "tls": Action.RETRY,
    "timeout": Action.RETRY,
    "download_error": Action.RETRY,
    "server_error": Action.RETRY,
    "throttled": Action.RETRY,
    "not_found": Action.SKIP,
    "forbidden": Action.DEAD,
    "proxy_auth": Action.DEAD,
    "proxy_error": Action.RETRY,
    "no_route": Action.DEAD,
    "session_lost": Action.DEAD,
    "browser_error": Action.RETRY,
    "no_browser": Action.DEAD,
    "http_error": Action.DEAD,
    "redirect_loop": Action.DEAD,
    "too_large": Action.DEAD,
    "challenge": Action.DEAD,
    # Another project's spider may be looking for just these.
    "login_page": Action.PASS,
    "empty_page": Action.PASS,
    "callback_error": Action.RETRY,
    "pipeline_error": Action.RETRY,
    "invalid_item": Action.QUARANTINE,
}
#: Users cannot change these.
FIXED_OUTCOMES = {
    "store_down": Action.WAIT,
    "handed_back": Action.WAIT,
    "lease_expired": Action.DEAD,
    "hung": Action.DEAD,
    "deadline": Action.DEAD,
    "host_down": Action.DEAD,
    "bad_seed": Action.DEAD,
    "bad_request": Action.DEAD,
    "unsafe_target": Action.DEAD,
}
#: Sending one of these twice does what sending it once does (RFC 9110, section 9.2.2).
IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
NO_ANSWER = frozenset({"dns", "connect", "tls", "timeout", "download_error"})


@dataclass(frozen=True, slots=True)
class FailureReason:
    """Why an attempt failed, or why a job was skipped. ``name`` is the failure class."""

    name: str
    detail: str = ""
    status: int | None = None
    retry_after: float | None = None
    #: False for a job that was turned away before any request.
    was_tried: bool = True


@dataclass(frozen=True, slots=True)
class Budget:
    """How many retries, and how much time, a job has."""

    #: Failed attempts, the one at hand included.
    attempts: int
    retries: int
    deadline: float


@dataclass(frozen=True, slots=True)
class Step:
    """What follows one failed attempt."""

    action: Action
    failure: FailureReason
    wait: float = 0


@dataclass(frozen=True)
class Rules:
    """The retry policy: decides whether to retry a failed attempt, and after what wait."""

    outcomes: Mapping[str, Action] = field(default_factory=lambda: OUTCOMES | FIXED_OUTCOMES)
    #: A project's own ``RETRY_HTTP_CODES``, which then decide for every status.
    retry_statuses: frozenset[int] | None = None
    backoff: float = 1
    longest_backoff: float = 600

    def action(self, failure: FailureReason) -> Action:
        action = self.outcomes.get(failure.name, Action.RETRY)
        if self.retry_statuses is None or failure.name != classify_status(failure.status or 200):
            return action
        if failure.status in self.retry_statuses:
            return Action.RETRY
        return Action.DEAD if action is Action.RETRY else action

    def wait_before_retry(self, attempts: int, luck: float) -> float:
        """Doubles with each attempt. ``luck``, from 0 to 1, keeps retries from moving in step."""
        doubled: float = self.backoff * 2 ** min(attempts - 1, 40)
        return min(doubled, self.longest_backoff) * (0.5 + luck / 2)

    def next_step(self, failure: FailureReason, budget: Budget, now: float, luck: float) -> Step:
        action = self.action(failure)
        if action is not Action.RETRY:
            return Step(action, failure)
        if budget.attempts > budget.retries:
            # A 404 that the project chose to retry is still only a missing page.
            is_skip = self.outcomes.get(failure.name) is Action.SKIP
            return Step(Action.SKIP if is_skip else Action.DEAD, failure)
        wait = max(self.wait_before_retry(budget.attempts, luck), failure.retry_after or 0)
        if now + wait >= budget.deadline:
            detail = f"no time left to retry after {failure.name}: {failure.detail}"
            return Step(Action.DEAD, replace(failure, name="deadline", detail=detail))
        return Step(action, failure, wait)


def unless_harmful(step: Step, method: str, items_before_error: int) -> Step:
    """``step``, or a dead letter if it would repeat more than the work that raised an error.

    ``items_before_error`` is how many items a callback that raised had yielded.
    """
    failure = step.failure
    if step.action is not Action.RETRY or failure.name not in {"callback_error", "pipeline_error"}:
        return step
    if method not in IDEMPOTENT:
        why = f"not retried, as that would send the {method} again"
    elif items_before_error:
        why = "not retried, as the callback would yield its items again"
    else:
        return step
    return Step(Action.DEAD, replace(failure, detail=f"{failure.detail} ({why})"))


def classify_status(status: int) -> str | None:
    if 200 <= status < 300:
        return None
    if status >= 500:
        return "server_error"
    if status in {408, 425, 429}:
        return "throttled"
    if status in {404, 410}:
        return "not_found"
    if status in {401, 403}:
        return "forbidden"
    return "proxy_auth" if status == 407 else "http_error"


def strike(name: str | None, status: int | None) -> float | None:
    """How far an outcome moves its host's breaker, which opens at 1. None for a sign of health."""
    if name in NO_ANSWER:
        return 1 / 5
    if name != "server_error":
        return None
    # A plain 500 is mostly one page's fault, so it takes many to condemn the host.
    return 1 / 25 if status in {500, 501} else 1 / 5


def parse_retry_after(value: str, now: float, longest: float) -> float | None:
    """Seconds to wait, from either form of the header. ``now`` is best the server's own time."""
    try:
        seconds = float(value)
    except ValueError:
        moment = parse_http_date(value)
        if moment is None:
            return None
        seconds = moment - now
    return min(seconds, longest) if seconds > 0 else None


def parse_http_date(value: str) -> float | None:
    try:
        moment = parsedate_to_datetime(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
