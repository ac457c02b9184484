"""A verdict from a run's figures."""

from collections import Counter
from dataclasses import replace

import pytest
from scrapy.settings import Settings

from crawler.config.table import FleetSettings
from crawler.errors import ConfigError
from crawler.frontier.history import Sheet
from crawler.frontier.runs import Run
from crawler.runs.report import judged
from crawler.runs.stats import summed

RUN = Run(id=9000, ended=9500, state="finished", start="done", given={})


def judge(tally, expect=None, earlier=(), stats=(), reasons=None, **run):
    sheet = Sheet(replace(RUN, **run), Counter(tally), reasons or {}, list(stats), {}, {})
    return judged("shop", sheet, expect or {}, list(earlier))


def good(records, **more):
    return {"done": records, "records": records} | more


@pytest.mark.parametrize(
    ("report", "verdict", "words"),
    [
        (judge({}), "ok", ""),
        (judge(good(9, **{"dead:blocked": 1})), "degraded", "1 of 10 jobs died (1 blocked)"),
        (judge(good(9, **{"dead:blocked": 1, "replayed:blocked": 1})), "ok", ""),
        (judge({"dead:timeout": 2, "skipped": 1}), "failed", "No job succeeded, and 2 died"),
        (judge({"dead:timeout": 1, "skipped": 1, "records": 5}), "degraded", "1 of 2"),
        (judge({"skipped": 1, "skipped:not_found": 1}), "degraded", "skipped (1 not_found)"),
        (judge(good(1, skipped=1, **{"skipped:not_found": 1})), "ok", ""),
        (judge(good(3), stats=[{"fleet/quarantined": 1}] * 2), "degraded", "quarantine: 2"),
        (judge(good(3), start_error="KeyError"), "failed", "start() failed"),
        (judge({"starts": 2, "starts_refused": 2}), "failed", "robots.txt"),
        (judge(good(1, starts=2, starts_refused=1)), "ok", ""),
        (judge(good(9), {"min_records": 10}), "failed", "9 records, and min_records is 10"),
        (judge(good(9), {"min_records": 10}, stats=[{"fleet/start_items": 1}]), "ok", ""),
        (judge(good(1), {"min_records": 10}, replay=True), "ok", ""),
        (judge({}, {"min_records": 10}, start="unplanned"), "ok", ""),
        (judge(good(19, **{"dead:x": 1}), {"max_dead_share": 0.05}), "degraded", ""),
        (judge(good(18, **{"dead:x": 2}), {"max_dead_share": 0.05}), "failed", "10.0% of its"),
        (judge({"dead:x": 1}, {"min_records": 1}, given_up="Replaced."), "stopped", "Replaced."),
        (judge(good(1), reasons={"a": ["degraded", "A"], "b": ["stopped", "B"]}), "stopped", "B"),
    ],
)
def test_the_gravest_reason_decides_and_comes_first(report, verdict, words):
    assert report["verdict"] == verdict
    assert words in "".join(report["reasons"][:1])
    assert bool(report["reasons"]) == (verdict != "ok")


def test_a_drop_is_measured_against_the_last_good_run_with_the_same_arguments():
    earlier = [
        judge(good(1), id=5, replay=True),
        judge(good(10), id=4, given={"shop": "south"}),
        judge(good(20), {"min_records": 50}, id=3),
        judge(good(100), id=2),
        judge(good(1000), id=1),
    ]
    assert judge(good(70), {"max_drop": 0.3}, earlier)["verdict"] == "ok"
    [reason] = judge(good(69), {"max_drop": 0.3}, earlier)["reasons"]
    assert "69 records, 31.0% fewer than the last good run's 100" in reason
    assert judge({}, {"max_drop": 0})["verdict"] == "ok"


def test_counters_are_summed_and_peaks_are_not():
    shares = [{"items": 35, "request_depth_max": 3}, {"items": 25, "request_depth_max": 2}]
    assert summed(shares) == {"items": 60, "request_depth_max": 3}


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("FLEET_EXPECT", '{"min_record": 5}', "Its keys are: min_records"),
        ("FLEET_EXPECT", {"max_drop": 30}, "It is a share"),
        ("FLEET_EXPECT", {"min_records": "many"}, "FLEET_EXPECT.min_records"),
        ("FLEET_EXPECT", "[1]", "must be a dict"),
        ("FLEET_NOTIFY", "hooks.example/s3cr3t", "has no scheme"),
        ("FLEET_NOTIFY", "https://a.example/,https://b.example:s3cr3t/", "URL 2 of FLEET_NOTIFY"),
        ("FLEET_NOTIFY", "nosuchservice://s3cr3t", "not one that Apprise can read"),
    ],
)
def test_a_wrong_setting_is_refused_without_its_secrets(name, value, words, caplog):
    caplog.set_level("DEBUG")
    with pytest.raises(ConfigError, match=words) as error:
        getattr(FleetSettings(Settings({name: value})), name)
    assert "s3cr3t" not in str(error.value) + caplog.text
