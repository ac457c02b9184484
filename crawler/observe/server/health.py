"""One word on whether a crawl is healthy, and the reasons if it is not."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

#: The share of failed attempts above which a crawl needs a look.
_FAILING = 0.2
#: Fewer failures a second say little, whatever their share.
_FEW_FAILURES = 0.1
_LONG_HOLD = 60


class Health(NamedTuple):
    """How a crawl is doing at this moment, as the dashboard shows it."""

    #: ``good``, ``warn``, ``bad`` or ``idle``.
    level: str
    word: str
    reasons: list[str]


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _worries(view: Mapping[str, Any], is_working: bool) -> Iterator[str]:
    for host, why in list(view["paused_hosts"].items())[:3]:
        yield f"{host} is paused: {why}"
    if is_working:
        for pool, figures in view["pools"].items():
            if figures["queued"] and not figures["workers"]:
                yield f"No worker takes the pool {pool}, with {_many(figures['queued'], 'job')}."
        if view["open_breakers"]:
            yield f"The breaker is open for {_many(view['open_breakers'], 'host')}."
        for route in [one for one in view["routes"] if one["state"] == "quarantined"][:3]:
            yield f"The route {route['name']} is quarantined: {route['reason']}"
        for host in [one for one in view["held_hosts"] if one["reason"] == "Retry-After"][:3]:
            if host["due_in"] > _LONG_HOLD:
                yield f"{host['host']} asked for a pause: {host['due_in'] / 60:,.0f} min are left."
        if (pace := view["history"]["pace"]) and pace["failed"] >= _FEW_FAILURES:
            share = pace["failed"] / pace["attempts"]
            if share > _FAILING:
                yield f"{share:.0%} of the latest attempts failed."
    for queue in view["queues"]:
        if queue["holds"] == "records" and queue["ready"] and not queue["consumers"]:
            yield f"Nothing reads {queue['queue']}, with {_many(queue['ready'], 'record')}."
    yield from view["errors"]


def health(view: Mapping[str, Any]) -> Health:
    waiting = view["waiting"]
    is_open = view["run"] == "running"
    has_work = bool(waiting) or (is_open and view["start"] == "pending")
    reasons = list(_worries(view, has_work and bool(view["workers"])))
    if view["paused"]:
        return Health("warn", "Paused", reasons)
    if has_work and not view["workers"]:
        left = f"{_many(waiting, 'job')} to do" if waiting else "start() has not finished"
        return Health("bad", "No workers", [f"No worker is alive, with {left}.", *reasons])
    if has_work:
        return Health(
            "warn" if reasons else "good", "Needs a look" if reasons else "Running", reasons
        )
    if view["dead"]:
        reasons.append(f"It has {_many(view['dead'], 'dead letter')}.")
    word = "Waiting for seeds" if is_open and view["workers"] else "Finished"
    return Health("warn" if reasons else "idle", word, reasons)
