"""The checks of a chaos run's history. Each finding is a list of what is wrong."""

import heapq
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

from benchmarks.chaos import pages
from benchmarks.chaos.history import ROBOTS, History, Hit
from benchmarks.chaos.pages import Host

#: What docs/failures.md makes of a page that never answers otherwise.
_DEAD = {403: "forbidden", 500: "server_error"}
#: Redis counts whole milliseconds, and a worker's timers do too.
_CLOCK_STEP = 0.002
#: The seconds within which a worker sends a request that had its permit when the permit lapsed.
_LAST_DOWNLOADS = 1


def check_records(history: History) -> dict[str, list]:
    """The store against what the site has, whether or not the crawl asked for it."""
    good = (page for page in range(history.size) if pages.status(page) == 200)
    titles = {pages.url(page): pages.title(page) for page in good}
    copies: Counter[str] = Counter()
    for record in history.records:
        copies[record.url] += record.revision
    asked = {hit.page for hit in history.hits}
    return {
        "lost": [url for url in titles if url not in copies],
        "never_asked_for": [pages.url(page) for page in range(history.size) if page not in asked],
        "twice": [url for url, count in copies.items() if count > 1],
        "wrong": [one.url for one in history.records if one.title != titles.get(one.url)],
    }


def check_account(history: History) -> dict[str, list]:
    """The run's counts, verdict and dead letters against the answers in the site's log."""
    answers = {hit.page: hit.status for hit in history.hits if hit.page != ROBOTS}
    answers |= {
        hit.page: hit.status for hit in history.hits if hit.status == pages.status(hit.page)
    }
    answers.pop(ROBOTS, None)
    statuses = Counter(answers.values())
    letters = {
        pages.url(page): _DEAD[status] for page, status in answers.items() if status in _DEAD
    }
    logged = {
        "runs": 1,
        "verdict": "degraded" if letters else "ok",
        "complete": True,
        "reasons": 1 if letters else 0,
        "done": statuses[200],
        "skipped": statuses[404],
        "skipped_by_reason": {"not_found": statuses[404]} if statuses[404] else {},
        "dead": len(letters),
        "dead_by_class": dict(Counter(letters.values())),
        **dict.fromkeys(("seen", "new"), statuses[200]),
        **dict.fromkeys(("changed", "unchanged", "gone"), 0),
    }
    run = history.runs[0] if history.runs else {"jobs": {}, "records": {}, "reasons": []}
    told = run | run["jobs"] | run["records"]
    told |= {"runs": len(history.runs), "reasons": len(run["reasons"])}
    listed = Counter(letter["url"] for letter in history.dead)
    listed.subtract(letters.keys())
    return {
        "miscounted": [
            f"{name} is {told.get(name)}, and {value} by the site's log"
            for name, value in logged.items()
            if told.get(name) != value
        ],
        "wrong_dead_letters": [url for url, surplus in listed.items() if surplus],
    }


def _crowded(hits: list[Hit], host: Host) -> Iterator[Hit]:
    """The requests that came while the host was answering as many as it allows."""
    ends: list[float] = []
    for hit in hits:
        while ends and ends[0] <= hit.arrived:
            heapq.heappop(ends)
        if len(ends) >= host.concurrency:
            yield hit
        heapq.heappush(ends, hit.answered)


def _early(hits: list[Hit], host: Host) -> Iterator[Hit]:
    """The requests with which some stretch of time, of any length, has too many.

    The fleet spaces the starts, and the site sees arrivals. Those that started before a stretch and
    arrive in it held permits as it began, so it may have ``concurrency`` more than the delay gives.
    """
    turn = -math.inf
    for hit in hits:
        if hit.arrived < turn - host.concurrency * host.delay - _CLOCK_STEP:
            yield hit
        else:
            turn = max(turn, hit.arrived) + host.delay


def _last_downloads(hits: list[Hit], host: Host, lapses: list[dict]) -> set[Hit]:
    """The requests that a worker may have had permits for when it lost them.

    These are the limit in docs/guarantees.md: at most ``concurrency`` each time.
    """
    found: set[Hit] = set()
    for lapse in lapses:
        first, last = (
            bisect_left(hits, lapse["at"] + shift, key=attrgetter("arrived"))
            for shift in (-_LAST_DOWNLOADS, _LAST_DOWNLOADS)
        )
        own = (
            h for h in hits[first:last] if h.client == lapse["client"] and h.answered > lapse["at"]
        )
        found.update(islice(own, host.concurrency))
    return found


def check_limits(history: History, lapses: list[dict]) -> dict[str, list]:
    """``lapses`` are the moments at which a worker was left with requests and no permits."""
    by_host = defaultdict(list)
    for hit in sorted(history.hits, key=attrgetter("arrived")):
        by_host[hit.host].append(hit)
    found: dict[str, list] = {"over_concurrency": [], "over_rate": []}
    for number, hits in by_host.items():
        host = pages.HOSTS[number]
        if excused := _last_downloads(hits, host, lapses):
            hits = [hit for hit in hits if hit not in excused]
        found["over_concurrency"] += _crowded(hits, host)
        found["over_rate"] += _early(hits, host) if host.delay else ()
    return found


def check_processes(history: History) -> dict[str, list]:
    missing = history.of("began")[0]["faults"] - len(history.of("fault"))
    return {
        "stalls": [stall["why"] for stall in history.of("stall")]
        or ([f"{missing} faults never struck"] if missing else []),
        "bad_exits": [
            f"{one['log']} exited with {one['code']}"
            for one in history.of("exit")
            if one["code"] != one["expected"]
        ],
    }


def check(history: History) -> dict:
    """The run's figures. It passed if ``problems`` is empty."""
    strictly = check_limits(history, [])
    over = sum(map(len, strictly.values()))
    limits = check_limits(history, history.of("thaw") + history.of("void")) if over else strictly
    findings = check_processes(history) | check_records(history) | limits | check_account(history)
    began, faults = history.of("began")[0], history.of("fault")
    run = history.runs[0] if history.runs else {}
    return {
        "redis": began["redis"],
        "pages": history.size,
        "faults": dict(Counter(fault["kind"] for fault in faults).most_common()),
        "faults_after_the_last_page": sum(fault["pages"] == history.size for fault in faults),
        "seconds": round(max(event["at"] for event in history.events) - began["at"]),
        "requests": len(history.hits),
        "times_leases_were_void": len(history.of("void")),
        "records": len(history.records),
        "verdict": run.get("verdict"),
        "jobs": run.get("jobs"),
        **{name: len(found) for name, found in findings.items()},
        "over_a_limit_by_last_downloads": over - sum(map(len, limits.values())),
        "problems": [
            f"{name}: {len(found):,}, such as " + "; ".join(map(str, found[:5]))
            for name, found in findings.items()
            if found
        ],
    }
