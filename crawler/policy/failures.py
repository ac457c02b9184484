"""Failure classes, and what follows each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import StrEnum


class Outcome(StrEnum):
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
    "dns": Outcome.RETRY,
    "connect": Outcome.RETRY,
    "tls": Outcome.RETRY,
    "timeout": Outcome.RETRY,
    "download_error": Outcome.RETRY,
    "server_error": Outcome.RETRY,
    "throttled": Outcome.RETRY,
    "not_found": Outcome.SKIP,
    "forbidden": Outcome.DEAD,
    "proxy_auth": Outcome.DEAD,
    "proxy_error": Outcome.RETRY,
    "no_route": Outcome.DEAD,
    "session_lost": Outcome.DEAD,
    "browser_error": Outcome.RETRY,
    "no_browser": Outcome.DEAD,
    "http_error": Outcome.DEAD,
    "redirect_loop": Outcome.DEAD,
    "too_large": Outcome.DEAD,
    "challenge": Outcome.DEAD,
    # Another project's spider may be looking for just these.
    "login_page": Outcome.PASS,
    "empty_page": Outcome.PASS,
    "callback_error": Outcome.RETRY,
    "pipeline_error": Outcome.RETRY,
    "invalid_item": Outcome.QUARANTINE,
}
#: Users cannot change these.
FIXED_OUTCOMES = {
    "store_down": Outcome.WAIT,
    "handed_back": Outcome.WAIT,
    "lease_expired": Outcome.DEAD,
    "deadline": Outcome.DEAD,
    "host_down": Outcome.DEAD,
    "bad_seed": Outcome.DEAD,
    "bad_request": Outcome.DEAD,
    "unsafe_target": Outcome.DEAD,
}
NO_ANSWER = frozenset({"dns", "connect", "tls", "timeout", "download_error"})


@dataclass(frozen=True, slots=True)
class FailureReason:
    name: str
    detail: str = ""
    status: int | None = None
    retry_after: float | None = None
    #: False for a job that was turned away before any request.
    was_tried: bool = True


@dataclass(frozen=True, slots=True)
class Budget:
    #: Failed attempts, the one at hand included.
    attempts: int
    retries: int
    deadline: float


@dataclass(frozen=True, slots=True)
class Step:
    outcome: Outcome
    failure: FailureReason
    wait: float = 0


@dataclass(frozen=True)
class Rules:
    outcomes: Mapping[str, Outcome] = field(default_factory=lambda: OUTCOMES | FIXED_OUTCOMES)
    #: A project's own ``RETRY_HTTP_CODES``, which then decide for every status.
    retry_statuses: frozenset[int] | None = None
    backoff: float = 1
    longest_backoff: float = 600

    def outcome(self, failure: FailureReason) -> Outcome:
        outcome = self.outcomes.get(failure.name, Outcome.RETRY)
        if self.retry_statuses is None or failure.name != classify_status(failure.status or 200):
            return outcome
        if failure.status in self.retry_statuses:
            return Outcome.RETRY
        return Outcome.DEAD if outcome is Outcome.RETRY else outcome

    def wait_before_retry(self, attempts: int, luck: float) -> float:
        """Doubles with each attempt. ``luck``, from 0 to 1, keeps retries from moving in step."""
        doubled: float = self.backoff * 2 ** min(attempts - 1, 40)
        return min(doubled, self.longest_backoff) * (0.5 + luck / 2)

    def next_step(self, failure: FailureReason, budget: Budget, now: float, luck: float) -> Step:
        outcome = self.outcome(failure)
        if outcome is not Outcome.RETRY:
            return Step(outcome, failure)
        if budget.attempts > budget.retries:
            # A 404 that the project chose to retry is still only a missing page.
            is_skip = self.outcomes.get(failure.name) is Outcome.SKIP
            return Step(Outcome.SKIP if is_skip else Outcome.DEAD, failure)
        wait = max(self.wait_before_retry(budget.attempts, luck), failure.retry_after or 0)
        if now + wait >= budget.deadline:
            detail = f"no time left to retry after {failure.name}: {failure.detail}"
            return Step(Outcome.DEAD, replace(failure, name="deadline", detail=detail))
        return Step(outcome, failure, wait)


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
