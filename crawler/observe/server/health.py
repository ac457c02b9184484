"""One word on whether a crawl is healthy, and the reasons if it is not."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from crawler.policy.verdict import Verdict

#: The share of failed attempts above which a crawl needs a look.
_FAILING = 0.2
#: The same for the share of its ended jobs that died.
_DYING = 0.05
#: Fewer failures a second say little, whatever their share.
_FEW_FAILURES = 0.1
_LONG_HOLD = 60
_HOSTS_NAMED = 3
#: The level and the word for a run that is over, by its verdict.
_ENDED = {
    Verdict.DEGRADED: ("warn", "Degraded"),
    Verdict.STOPPED: ("warn", "Stopped"),
    Verdict.FAILED: ("bad", "Failed"),
}


class Health(NamedTuple):
    """How a crawl is doing at this moment, as the dashboard shows it."""

    #: ``good``, ``warn``, ``bad`` or ``idle``.
    level: str
    word: str
    reasons: list[str]


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _trouble(host: Mapping[str, Any]) -> str:
    """Short waits and single retries are usual, and are left to the table of hosts."""
    name, reason, minutes = host["host"], host["reason"], f"{host['due_in'] / 60:,.0f} min"
    failure = f" ({host['failure']})" if host.get("failure") else ""
    if reason == "breaker open":
        return f"The breaker is open for {name}{failure}."
    if reason == "Retry-After" and host["due_in"] > _LONG_HOLD:
        return f"{name} asked for a pause{failure}: {minutes} are left."
    if reason == "retry backoff" and host["due_in"] > _LONG_HOLD:
        return f"{name} failed{failure}, and is tried again in {minutes}."
    for section in host.get("sections", ()):
        what = "robots.txt fails" if section["robots"] else "Pages fail"
        return f"{what} at {section['section']} ({section['failure']})."
    return ""


def _failing_hosts(view: Mapping[str, Any]) -> Iterator[str]:
    hosts = [host for host in view["held_hosts"] if _trouble(host)][:_HOSTS_NAMED]
    yield from map(_trouble, hosts)
    named = sum(host["reason"] in {"breaker open", "a failing robots.txt"} for host in hosts)
    if view["open_breakers"] > named:
        yield f"The breaker is open for {_many(view['open_breakers'], 'host')} in all."


def _worries(view: Mapping[str, Any], is_working: bool) -> Iterator[str]:
    for host, why in list(view["paused_hosts"].items())[:3]:
        yield f"{host} is paused: {why}"
    if is_working:
        for pool, figures in view["pools"].items():
            if figures["queued"] and not figures["workers"]:
                yield f"No worker takes the pool {pool}, with {_many(figures['queued'], 'job')}."
        yield from _failing_hosts(view)
        for route in [one for one in view["routes"] if one["state"] == "quarantined"][:3]:
            yield f"The route {route['name']} is quarantined: {route['reason']}"
        if (pace := view["history"]["pace"]) and pace["failed"] >= _FEW_FAILURES:
            share = pace["failed"] / pace["attempts"]
            if share > _FAILING:
                yield f"{share:.0%} of the latest attempts failed."
        dead = view["dead_in_run"]
        if dead > _DYING * (ended := view["done"] + view["skipped"] + dead):
            yield f"{dead:,} of {_many(ended, 'job')} died so far."
    for queue in view["queues"]:
        if queue["holds"] == "records" and queue["ready"] and not queue["consumers"]:
            yield f"Nothing reads {queue['queue']}, with {_many(queue['ready'], 'record')}."
    yield from view["errors"]


def health(view: Mapping[str, Any]) -> Health:
    waiting, workers = view["waiting"], view["workers"]
    is_open = view["run"] == "running"
    has_work = bool(waiting) or (is_open and view["start"] == "pending")
    verdict, of_run = view["run_verdict"], view["run_reasons"]
    worries = list(_worries(view, has_work and bool(workers)))
    reasons = [*of_run, *worries]
    if view["paused"]:
        return Health("warn", "Paused", reasons)
    if has_work and not workers:
        left = f"{_many(waiting, 'job')} to do" if waiting else "start() has not finished"
        return Health("bad", "No workers", [f"No worker is alive, with {left}.", *reasons])
    if has_work:
        return Health("warn", "Needs a look", reasons) if reasons else Health("good", "Running", [])
    if verdict in _ENDED:
        return Health(*_ENDED[verdict], reasons)
    if view["dead"]:
        reasons.append(f"It has {_many(view['dead'], 'dead letter')}.")
    if verdict != Verdict.RUNNING:
        return Health("warn" if worries or view["dead"] else "idle", "Finished", reasons)
    if not workers and view["start"] != "unplanned":
        return Health("warn", "Unfinished", ["No worker is alive to end the run.", *reasons])
    word = "Waiting for seeds" if is_open else "Ending"
    return Health("warn" if reasons else "idle", word, reasons)
