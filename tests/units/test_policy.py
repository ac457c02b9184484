import json
import random
import socket

import pytest
from scrapy.exceptions import CannotResolveHostError

from crawler.policy.failures import Action, Budget, FailureReason, Rules, parse_retry_after
from crawler.policy.pages import classify_page
from crawler.policy.seeds import ENVELOPE, LARGEST_SEED, BadSeed, Seed, parse_seed
from crawler.scheduling.classify import classify_exception

FOREVER = float("inf")


@pytest.mark.parametrize(
    ("failure", "budget", "outcome", "name", "wait"),
    [
        (FailureReason("timeout"), Budget(1, 2, FOREVER), Action.RETRY, "timeout", 1),
        (FailureReason("timeout"), Budget(4, 9, FOREVER), Action.RETRY, "timeout", 8),
        (FailureReason("timeout"), Budget(99, 999, FOREVER), Action.RETRY, "timeout", 600),
        (FailureReason("timeout"), Budget(3, 2, FOREVER), Action.DEAD, "timeout", 0),
        (FailureReason("timeout"), Budget(3, 9, 3), Action.DEAD, "deadline", 0),
        (
            FailureReason("throttled", retry_after=30),
            Budget(1, 2, FOREVER),
            Action.RETRY,
            "throttled",
            30,
        ),
        (FailureReason("forbidden"), Budget(1, 2, FOREVER), Action.DEAD, "forbidden", 0),
        (FailureReason("store_down"), Budget(9, 0, 0), Action.WAIT, "store_down", 0),
        (
            FailureReason("invalid_item"),
            Budget(1, 2, FOREVER),
            Action.QUARANTINE,
            "invalid_item",
            0,
        ),
    ],
)
def test_what_follows_a_failure(failure, budget, outcome, name, wait):
    step = Rules().next_step(failure, budget, now=0, luck=1)
    assert (step.action, step.failure.name, step.wait) == (outcome, name, wait)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        ("Thu, 01 Jan 1970 00:01:00 GMT", 60),
        ("999999", 3600),
        ("-5", None),
        ("nan", None),
        ("soon", None),
        ("Thu, 01 Jan 99999999999 00:01:00 GMT", None),
    ],
)
def test_retry_after(value, seconds):
    assert parse_retry_after(value, now=0, longest=3600) == seconds


@pytest.mark.parametrize("error", [CannotResolveHostError("x"), socket.gaierror(-2, "unknown")])
def test_a_name_that_does_not_resolve_is_the_class_dns(error):
    assert classify_exception(error).name == "dns"


@pytest.mark.parametrize(
    ("body", "asked", "final", "verdict"),
    [
        ("<title>Just a moment…</title>", "/a", "/a", "challenge"),
        ("<script>window._cf_chl_opt={}</script>", "/a", "/a", "challenge"),
        ("<title>Just a moment with the poet</title><p>Text", "/a", "/a", None),
        ("<title>Contact</title><div class=g-recaptcha></div>", "/a", "/a", None),
        ("<!DOCTYPE html>\n<html><body> </body></html>", "/a", "/a", "empty_page"),
        ("<input type=password>", "/a", "/users/sign_in", "login_page"),
        ("<title>Log in</title><input type=password>", "/login", "/login", None),
        ("<title>Shop</title><input type=password>", "/a", "/b", None),
    ],
)
def test_pages_that_are_not_the_page(body, asked, final, verdict):
    assert classify_page(body.encode(), asked, final) == verdict


def test_an_envelope_sets_the_jobs_budget_and_meta():
    envelope = {"url": "http://a/", "attempt": 2, "max_attempts": "4", "market": "de", "meta": None}
    seed = parse_seed(json.dumps(envelope | {"deadline_at": "1970-01-01T01:00+01:00"}).encode())
    meta = {"market": "de", "max_retry_times": 3, "deadline_at": 0}
    assert seed == Seed("http://a/", meta=meta, attempts=1)


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (b"ftp://a/", "http://"),
        (b"http://", "host"),
        (b"http://a:port/", "cannot be read"),
        (b'{"url": "http://a/", "priority": "high"}', "priority"),
        (b'{"url": "http://a/", "deadline_at": "soon"}', "deadline_at"),
        (b'{"url":' + b"[" * 100_000, "JSON"),
        (b"http://a/" + b"x" * LARGEST_SEED, "limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_seed_says_what_is_wrong(raw, words):
    with pytest.raises(BadSeed, match=words):
        parse_seed(raw)


def test_any_envelope_is_a_seed_or_a_bad_seed():
    chance = random.Random(3)
    values = [
        None,
        True,
        -1,
        10**400,
        1e999,
        "",
        "POST",
        "http://a/",
        "\ud800",
        [],
        [[1]],
        {"a": {}},
    ]
    verdicts = set()
    for _ in range(5000):
        names = chance.sample([*sorted(ENVELOPE), "extra"], chance.randrange(3))
        envelope = {"url": "http://a/"} | {name: chance.choice(values) for name in names}
        try:
            verdicts.add(parse_seed(json.dumps(envelope).encode()).url[:9])
        except BadSeed:
            verdicts.add("bad")
    assert verdicts == {"http://a/", "bad"}
