"""A short run of benchmarks/chaos, and its checks on histories that were tampered with."""

import json
import subprocess
import sys

import pytest

from benchmarks.chaos import pages
from benchmarks.chaos.checks import check
from benchmarks.chaos.history import History, Hit, Stored
from benchmarks.chaos.network import can_isolate
from benchmarks.chaos.pages import Host
from tests.support.fleet import clean_environment
from tests.support.servers import CHECKOUT, is_ci, program

SIZE = 400
SPACED = pages.HOSTS.index(Host(1, delay=0.1))
NARROW = pages.HOSTS.index(Host(2, latency=0.1))


def test_every_page_is_stored_once_whatever_fails(tmp_path):
    program("mongod"), program("ip")
    if not (is_ci() or can_isolate()):
        pytest.skip("This user may not make network namespaces.")
    options = ["--pages", "800", "--faults", "15", "--workers", "2", "--keep", tmp_path / "run"]
    command = [sys.executable, "-m", "benchmarks.chaos", *options]
    done = subprocess.run(
        command, cwd=CHECKOUT, env=clean_environment(), capture_output=True, text=True, timeout=500
    )
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert result["problems"] == []
    assert (result["records"], result["jobs"]["skipped"], result["jobs"]["dead"]) == (797, 1, 2)
    assert len(result["faults"]) == 15


@pytest.fixture
def history():
    """That of a faultless run, with a request each second."""
    good = [page for page in range(SIZE) if pages.status(page) == 200]
    jobs = {"done": 397, "skipped": 1, "dead": 2, "skipped_by_reason": {"not_found": 1}}
    jobs["dead_by_class"] = {"forbidden": 1, "server_error": 1}
    records = {"seen": 397, "new": 397, "changed": 0, "unchanged": 0, "gone": 0}
    run = {"verdict": "degraded", "complete": True, "reasons": ["2 of 400 jobs died."]}
    return History(
        events=[{"event": "began", "at": 0, "pages": SIZE, "faults": 0, "redis": "cluster"}],
        hits=[Hit(pages.host_of(n), n, n + 0.01, "a", n, pages.status(n)) for n in range(SIZE)],
        records=[Stored(pages.url(page), pages.title(page), 1) for page in good],
        runs=[run | {"jobs": jobs, "records": records}],
        dead=[{"url": pages.url(202)}, {"url": pages.url(303)}],
    )


def failed(history):
    return [problem.partition(":")[0] for problem in check(history)["problems"]]


def burst(history, host, count, gap, lasting, client="a"):
    starts = [1000 + gap * turn for turn in range(count)]
    history.hits += [Hit(host, at, at + lasting, client, 1, 200) for at in starts]


def note(history, event, at=0, **details):
    history.events.append({"event": event, "at": at, **details})


def change_record(history, **fields):
    history.records[0] = history.records[0]._replace(**fields)


@pytest.mark.parametrize(
    ("tamper", "found"),
    [
        (lambda h: None, []),
        (lambda h: h.records.pop(), ["lost"]),
        (lambda h: h.hits.pop(101), ["never_asked_for", "miscounted"]),
        (lambda h: h.records.append(h.records[0]), ["twice"]),
        (lambda h: change_record(h, revision=2), ["twice"]),
        (lambda h: change_record(h, title="Status 503"), ["wrong"]),
        (lambda h: h.records.append(Stored(pages.url(202), "Status 403", 1)), ["wrong"]),
        (lambda h: burst(h, NARROW, 9, gap=0.051, lasting=0.1), []),
        (lambda h: burst(h, NARROW, 3, gap=0.01, lasting=0.1), ["over_concurrency"]),
        (lambda h: burst(h, SPACED, 99, gap=0.1, lasting=0.001), []),
        (lambda h: burst(h, SPACED, 3, gap=0.04, lasting=0.001), ["over_rate"]),
        (lambda h: burst(h, SPACED, 99, gap=0.098, lasting=0.001), ["over_rate"]),
        (lambda h: h.runs[0]["jobs"].update(done=398), ["miscounted"]),
        (lambda h: h.runs[0]["jobs"].update(dead_by_class={"forbidden": 2}), ["miscounted"]),
        (lambda h: h.runs[0]["records"].update(new=396, unchanged=1), ["miscounted"]),
        (lambda h: h.runs[0].update(verdict="ok"), ["miscounted"]),
        (lambda h: h.runs.append(h.runs[0]), ["miscounted"]),
        (lambda h: h.runs.clear(), ["miscounted"]),
        (lambda h: h.dead[0].update(url=pages.url(1)), ["wrong_dead_letters"]),
        (lambda h: note(h, "exit", log="worker.log", code=0, expected=None), ["bad_exits"]),
        (lambda h: note(h, "stall", why="Nothing has moved."), ["stalls"]),
        (lambda h: h.events[0].update(faults=1), ["stalls"]),
    ],
)
def test_each_check_can_fail(history, tamper, found):
    tamper(history)
    assert failed(history) == found


@pytest.mark.parametrize(
    ("late", "client", "thawed_at", "is_excused"),
    [(2, "b", 999.9, True), (3, "b", 999.9, False), (2, "c", 999.9, False), (2, "b", 998, False)],
)
def test_only_the_last_downloads_of_a_worker_that_lost_its_permits_may_pass_a_limit(
    history, late, client, thawed_at, is_excused
):
    burst(history, NARROW, 2, gap=0.001, lasting=0.1)
    burst(history, NARROW, late, gap=0.002, lasting=0.1, client="b")
    note(history, "thaw", thawed_at, client=client)
    assert failed(history) == ([] if is_excused else ["over_concurrency"])
