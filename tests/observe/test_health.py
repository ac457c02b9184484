import pytest

from crawler.observe.server.health import health

HEALTHY = {
    "run": "running",
    "start": "done",
    "run_verdict": "running",
    "run_reasons": [],
    "paused": False,
    "waiting": 10,
    "done": 100,
    "skipped": 0,
    "dead": 0,
    "dead_in_run": 0,
    "workers": [{"name": "one"}],
    "pools": {"default": {"queued": 10, "workers": 1}},
    "paused_hosts": {},
    "held_hosts": [{"host": "a.example", "reason": "its limits", "due_in": 300}],
    "open_breakers": 0,
    "routes": [{"name": "near", "state": "ok"}],
    "queues": [],
    "errors": [],
    "history": {"pace": {"attempts": 10, "failed": 1}},
}
OVER = {"waiting": 0, "run": "finished", "workers": [], "run_verdict": "ok"}
BROKEN = {"host": "a", "reason": "breaker open", "failure": "HTTP 503", "due_in": 5}
PARTLY_BROKEN = BROKEN | {
    "reason": "a failing section",
    "sections": [{"section": "http://a/b/", "failure": "HTTP 502", "robots": False}],
}


@pytest.mark.parametrize(
    ("change", "level", "word"),
    [
        ({}, "good", "Running"),
        ({"paused": True, "workers": []}, "warn", "Paused"),
        ({"workers": []}, "bad", "No workers"),
        ({"workers": [], "waiting": 0, "start": "pending"}, "bad", "No workers"),
        ({"waiting": 0, "start": "unplanned"}, "idle", "Waiting for seeds"),
        (OVER, "idle", "Finished"),
        (OVER | {"dead": 2}, "warn", "Finished"),
        (OVER | {"run_verdict": "failed"}, "bad", "Failed"),
        (OVER | {"run_verdict": "degraded"}, "warn", "Degraded"),
        (OVER | {"run_verdict": "stopped"}, "warn", "Stopped"),
        ({"waiting": 0, "workers": []}, "warn", "Unfinished"),
    ],
)
def test_the_word_for_a_crawl(change, level, word):
    assert health(HEALTHY | change)[:2] == (level, word)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"paused_hosts": {"a.example": "drift: title"}}, "a.example is paused: drift: title"),
        ({"pools": {"browser": {"queued": 1, "workers": 0}}}, "pool browser, with 1 job."),
        ({"open_breakers": 2}, "open for 2 hosts"),
        ({"open_breakers": 1, "held_hosts": [BROKEN]}, "open for a (HTTP 503)."),
        ({"held_hosts": [PARTLY_BROKEN]}, "Pages fail at http://a/b/ (HTTP 502)."),
        ({"dead": 9, "dead_in_run": 9}, "9 of 109 jobs died so far."),
        ({"run_reasons": ["start() failed"]}, "start() failed"),
        ({"held_hosts": [{"host": "a", "reason": "Retry-After", "due_in": 600}]}, "10 min"),
        ({"routes": [{"name": "far", "state": "quarantined", "reason": "407"}]}, "far is quar"),
        ({"history": {"pace": {"attempts": 10, "failed": 5}}}, "50% of the latest attempts"),
        ({"queues": [{"holds": "records", "queue": "q", "ready": 3, "consumers": 0}]}, "reads q"),
        ({"errors": ["Cannot use the store"]}, "Cannot use the store"),
    ],
)
def test_a_crawl_that_needs_a_look_says_why(change, reason):
    level, word, (given,) = health(HEALTHY | change)
    assert (level, word) == ("warn", "Needs a look")
    assert reason in given
