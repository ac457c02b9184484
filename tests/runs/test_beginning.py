"""Runs that end early, are resumed, replaced or replayed, or go on beside another."""

import json
import re
import threading

import pytest

from tests.projects import project_file
from tests.runs.helpers import LISTED, listen, pages, runs
from tests.support import crawls
from tests.support.site import Answer
from tests.support.wait import wait_for


def publish(fleet, site, newest, links=("/older",), hold=None):
    fleet.write_spider(project_file("runs/newest"), YESTERDAY=newest - 5)
    for path, first, onward in (("/page/0", newest, links), ("/older", newest - 10, ())):
        page = {"entries": list(range(first, first - 10, -1)), "links": onward}
        site.script(path, Answer(body=json.dumps(page), hold=hold))


def test_close_spider_ends_the_run_so_three_days_give_five_entries_each(fleet, site):
    for day in (1, 2, 3):
        publish(fleet, site, newest=100 + 5 * day)
        workers = crawls.start_workers(fleet, 2 if day == 2 else 1, PIPELINE_DELAY=0.2)
        assert all(w.wait() == 0 and "Spider closed (caught up)" in w.log for w in workers)
        assert len(fleet.items()) == 5 * day
    assert sorted(fleet.stored_urls()) == list(range(101, 116))
    assert pages(site) == ["/page/0"] * 3
    assert crawls.why(fleet, site.url("/older"))["reason"] == "close_spider"
    told = [
        (run["verdict"], run["complete"], run["jobs"]["skipped_by_reason"]) for run in runs(fleet)
    ]
    assert told == [("ok", False, {"close_spider": 2})] * 3


def test_close_spider_skips_what_is_delayed_paused_or_in_another_pool_and_keeps_seeds(
    fleet, site, any_redis
):
    held = threading.Event()
    publish(fleet, site, 105, [site.url(f"/more/{n}", 3) for n in range(1500)], held)
    site.script("/flaky", 503)
    assert fleet.run("pause", "newest", "--host", site.host(3)).returncode == 0
    seeds = [
        site.url("/flaky", 2),
        site.url("/paused", 3),
        json.dumps({"url": site.url("/big"), "meta": {"fleet_pool": "big"}}),
    ]
    client = any_redis.client()
    client.lpush("newest:start_urls", *seeds)
    worker = fleet.start_worker(FLEET_POOLS="default", FLEET_BACKOFF=600)
    crawls.wait_for_status(fleet, lambda now: (now["delayed"], now["queued"]) == (1, 2))
    held.set()
    wait_for(lambda: crawls.status(fleet)["skipped"])
    client.lpush("newest:start_urls", site.url("/tomorrow"))
    assert worker.wait() == 0
    status = crawls.status(fleet)
    assert (status["run"], status["seeds"]) == ("finished", 1)
    assert status["skips"] == {"close_spider": 1504}
    assert sorted(pages(site)) == ["/flaky", "/page/0"]


@pytest.mark.parametrize("setting", [{"SCHEDULER_PERSIST": True}, {"JOBDIR": "job"}])
def test_close_spider_leaves_the_run_to_be_resumed_if_that_is_asked_for(fleet, site, setting):
    publish(fleet, site, 105)
    fleet.crawl(DOWNLOAD_DELAY=30, **setting)
    assert (runs(fleet)[0]["verdict"], crawls.status(fleet)["queued"]) == ("running", 1)


def test_a_resume_says_so_and_fresh_gives_all_99_items_after_a_trial(fleet, site):
    site.build(pages=99)
    notices = listen(fleet, site)
    trial = fleet.crawl(CLOSESPIDER_ITEMCOUNT=30, CONCURRENT_REQUESTS=2)
    assert "The run is unfinished" in trial.log and "Resuming" not in trial.log
    [run], left = runs(fleet), crawls.status(fleet)["queued"]
    resumed = fleet.crawl(CLOSESPIDER_ITEMCOUNT=1, CONCURRENT_REQUESTS=1)
    assert re.search(
        rf"WARNING: Resuming run {run['run']}, begun 0:\d\d:\d\d ago .* {run['jobs']['done']} jobs "
        rf"done and {left} left.* fleet crawl walk --fresh",
        resumed.log,
    )
    left = crawls.status(fleet)["queued"]
    assert fleet.start("crawl", "walk", "--fresh", "-O", "all.json").wait() == 0
    assert len(json.loads((fleet.directory / "all.json").read_text())) == 99
    old, new = notices()
    assert (old["run"], old["verdict"], new["verdict"]) == (run["run"], "stopped", "ok")
    assert old["jobs"]["skipped_by_reason"] == {"given_up": left}


def test_fresh_joins_live_workers_and_waits_out_a_killed_one(fleet, site):
    held = site.hold("/page/19")
    workers = [fleet.start_worker(FLEET_LEASE_SECONDS=3)]
    crawls.wait_for_status(fleet, lambda status: status["done"] == 19)
    workers.append(fleet.start_worker(FLEET_FRESH=1, FLEET_LEASE_SECONDS=3))
    workers[1].wait_for_log("joined the crawl")
    assert "--fresh joins it" in workers[1].log and len(runs(fleet)) == 1
    for worker in workers:
        worker.kill()
    held.set()
    fleet.crawl(FLEET_FRESH=1)
    told = [(run["verdict"], run["jobs"]["done"]) for run in runs(fleet)]
    assert told == [("ok", 20), ("stopped", 19)]


@pytest.mark.parametrize("fresh", [False, True])
def test_a_run_whose_worker_died_with_no_job_left_does_not_cost_the_next_its_crawl(
    fleet, site, redis_server, fresh
):
    fleet.write_spider(LISTED)
    fleet.crawl()
    with redis_server.client() as client:
        client.hset(*client.keys("*:listed:run"), "state", "running")
        client.delete(*client.keys("*:listed:runs:history"))
    fleet.crawl(FLEET_FRESH=fresh)
    assert [(run["verdict"], run["jobs"]["done"]) for run in runs(fleet)] == [("ok", 4)] * 2


def test_other_arguments_run_beside_the_first_and_keep_their_crawl(fleet, site):
    fleet.write_spider(LISTED)
    held = site.hold("*")
    workers = [fleet.start_worker("-a", f"shop={shop}") for shop in ("north", "south", "south")]
    for worker in workers:
        worker.wait_for_log("joined the crawl")
    status = fleet.status()
    shown = {one["arguments"]["shop"]: one for one in (status, *status["beside"])}
    assert {shop: len(one["workers"]) for shop, one in shown.items()} == {"north": 1, "south": 2}
    held.set()
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert sorted(item["shop"] for item in fleet.items()) == ["north"] * 4 + ["south"] * 4
    [beside] = status["beside"]
    fleet.crawl("-a", f"shop={beside['arguments']['shop']}")
    told = [(run["crawl"], run["jobs"]["done"]) for run in fleet.json_lines("runs", "listed")]
    assert sorted(told) == [("listed", 4), (beside["crawl"], 4), (beside["crawl"], 4)]


def test_replay_now_fetches_only_the_letter_and_its_new_children(fleet, site):
    site.build(pages=20, links=3)
    site.script("/page/3", 403, 200)
    fleet.settings["FLEET_EXPECT"] = {"min_records": 10}
    fleet.crawl()
    missing = {"/page/3"} | {f"/page/{n}" for n in range(20)} - set(pages(site))
    assert len(missing) > 1
    site.requests.clear()
    result = fleet.run("dead", "replay", "walk", "--now")
    assert result.returncode == 0, result.stderr
    assert sorted(pages(site)) == sorted(missing)
    told = [(run["verdict"], run["replay"]) for run in runs(fleet)]
    assert told == [("ok", True), ("degraded", False)]
    assert fleet.run("dead", "replay", "walk", "--now").stdout == "Queued 0 again.\n"
    assert len(runs(fleet)) == 2


def test_a_letter_replayed_into_the_next_run_is_fetched_and_counted_once(fleet, site):
    site.script("/page/19", 403, 200)
    fleet.crawl()
    assert fleet.run("dead", "replay", "walk").returncode == 0
    site.requests.clear()
    fleet.crawl(CLOSESPIDER_PAGECOUNT=1, CONCURRENT_REQUESTS=1)
    refused = fleet.run("dead", "replay", "walk", "--now")
    assert refused.returncode == 2 and "Leave out --now" in refused.stderr
    fleet.crawl()
    assert len(pages(site)) == 20
    assert [(run["jobs"]["done"], run["jobs"]["dead"]) for run in runs(fleet)] == [(20, 0), (19, 1)]
