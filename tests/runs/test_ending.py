"""A run's verdict, its history, and who is told."""

import json
import re
from urllib.parse import parse_qs

import pytest

from crawler.frontier.history import RUNS_KEPT, EndingLease, History
from crawler.frontier.runs import Runs
from tests.frontier.helpers import crawl_on
from tests.runs.helpers import HOOK, LISTED, add_hooks, listen, runs
from tests.support import crawls
from tests.support.prometheus import Serve
from tests.support.servers import CHECKOUT, free_port
from tests.support.wait import wait_for


def test_a_run_whose_120_pages_answer_403_fails_on_every_worker_with_one_notice(fleet, site):
    fleet.write_spider(LISTED.replace("pages = 4", "pages = 120"))
    site.script("*", 403)
    notices = listen(fleet, site)
    workers = crawls.start_workers(fleet, 2)
    assert [worker.wait() for worker in workers] == [1, 1]
    [run] = fleet.json_lines("runs", "listed")
    assert (run["verdict"], run["jobs"]["dead_by_class"]) == ("failed", {"forbidden": 120})
    assert run["reasons"] == ["No job succeeded, and 120 died (120 forbidden)."]
    assert notices() == [run]
    assert all(f"run {run['run']}: failed. No job" in worker.log for worker in workers)
    assert f"Run {run['run']}, ended at {run['ended_at']}: failed" in (
        fleet.run("status", "listed").stdout
    )
    metrics = Serve(fleet).fetch("/metrics").text
    assert 'fleet_last_run_verdict{crawl="listed",verdict="failed"} 1.0' in metrics
    assert 'fleet_last_run_verdict{crawl="listed",verdict="ok"} 0.0' in metrics


def test_the_supervisor_of_a_run_that_misses_an_expectation_exits_with_1(fleet):
    supervisor = fleet.start("crawl", "walk", "--workers", 2, FLEET_EXPECT={"min_records": 21})
    assert supervisor.wait() == 1
    assert "It saw 20 records, and min_records is 21." in supervisor.log


def test_the_history_counts_jobs_and_records_of_each_run_once(fleet, site, any_redis):
    fleet.settings |= {"FLEET_STORE": "sqlite:///", "FLEET_EXPECT": {"max_drop": 0.2}}
    site.build(pages=20, hosts=3)
    site.script("/page/18", 403, 404)
    fleet.crawl()

    site.script("/page/17", 403, 200)
    site.script("/page/7", 503, 200)
    held = site.hold("/page/19")
    worker = fleet.start_worker(FLEET_BACKOFF=0.01)
    wait_for(lambda: [run["jobs"]["dead"] for run in runs(fleet)] == [1, 1])
    assert runs(fleet)[0]["verdict"] == "running"
    assert fleet.run("dead", "replay", "walk", site.page_url(17)).returncode == 0
    held.set()
    assert worker.wait() == 0

    second, first = fleet.json_lines("runs", "walk")
    assert (first["verdict"], first["jobs"]["dead"], first["records"]["new"]) == ("degraded", 1, 19)
    assert (second["verdict"], second["reasons"]) == ("ok", [])
    assert [second["jobs"][outcome] for outcome in ("done", "skipped", "dead")] == [19, 1, 0]
    assert second["records"] == {"seen": 19, "new": 0, "changed": 0, "unchanged": 19, "gone": 0}
    assert second["stats"]["downloader/request_count"] == 22


def test_runs_shows_one_run_and_refuses_an_unknown_one(fleet):
    assert "has not run" in fleet.run("runs", "walk").stderr
    fleet.crawl()
    shown = fleet.run("runs", "walk", "last").stdout
    assert re.match(r"\d{13} .* ok +walk\n  jobs: 20 done", shown)
    assert "item_scraped_count: 20" in shown
    assert [fleet.run("runs", "walk", run).returncode for run in ("7", "first")] == [1, 2]


def test_the_stats_include_a_killed_workers(fleet, site):
    held = site.hold("/page/19")
    first = fleet.start_worker(FLEET_LEASE_SECONDS=2)
    wait_for(lambda: runs(fleet) and runs(fleet)[0]["stats"].get("item_scraped_count") == 19)
    first.kill()
    held.set()
    fleet.crawl()
    [run] = runs(fleet)
    assert (run["workers"], run["stats"]["item_scraped_count"], run["jobs"]["done"]) == (2, 20, 20)


def test_a_survivor_finishes_the_ending_of_a_worker_that_is_killed_at_it(fleet, site):
    notices, points = listen(fleet, site), add_hooks(fleet)
    fleet.write("die", "step")
    site.script("/page/7", 403)
    workers = crawls.start_workers(fleet, 2, FLEET_LEASE_SECONDS=3, WARNING="Mind the gap.")
    assert sorted(worker.wait() for worker in workers) == [-9, 0]
    assert points() == ["step", "step", "signal"]
    [run] = notices()
    assert run == json.loads((fleet.directory / "run.json").read_text())
    assert run["verdict"] == "degraded" and "Mind the gap." in run["reasons"]
    assert (fleet.directory / "dead").read_text() == "1"


def test_the_next_worker_announces_a_run_whose_only_worker_was_killed_first(fleet, site):
    notices, points = listen(fleet, site), add_hooks(fleet)
    fleet.write("die", "signal")
    assert fleet.start_worker(FLEET_LEASE_SECONDS=2).wait() == -9
    assert not notices()
    fleet.crawl()
    assert notices() == runs(fleet)[::-1] and len(notices()) == 2
    assert points() == ["step", "signal", "signal", "step", "signal"]


def test_a_run_that_is_reopened_before_its_notice_is_still_announced(fleet, site, redis_server):
    notices, _ = listen(fleet, site), add_hooks(fleet)
    fleet.write("die", "signal")
    assert fleet.start_worker(FLEET_LEASE_SECONDS=2).wait() == -9
    # As the heartbeat of a worker that has taken a revisit does.
    with redis_server.client() as client:
        client.hset(*client.keys(f"*:{fleet.name}:run"), "state", "running")
        client.delete(*client.keys(f"*:{fleet.name}:runs:endings"))
    fleet.crawl()
    assert [run["run"] for run in notices()] == [run["run"] for run in runs(fleet)[::-1]]


@pytest.mark.parametrize("setting", ["REDIS_URL", "FLEET_STORE"])
def test_a_worker_that_cannot_start_tells_the_receivers(fleet, site, setting):
    notices = listen(fleet, site)
    scheme = "redis" if setting == "REDIS_URL" else "postgresql"
    away = {setting: f"{scheme}://me:hunter2@127.0.0.1:{free_port()}/0"}
    assert fleet.start_worker("-a", "shop=north", "-a", "password=hunter2", **away).wait() == 1
    [notice] = notices()
    assert (notice["event"], notice["verdict"], notice["run"]) == ("worker_failed", "failed", None)
    assert notice["arguments"]["shop"] == "north" and "127.0.0.1" in notice["reasons"][0]
    assert "hunter2" not in json.dumps(notice)


def test_the_last_worker_tells_of_an_error_that_leaves_its_run_unfinished(fleet, site):
    notices = listen(fleet, site)
    site.script("/page/7", 403)
    assert fleet.start_worker(FLEET_FAILURES={"forbidden": "stop"}).wait() == 1
    [notice], [run] = notices(), runs(fleet)
    assert (notice["event"], notice["run"]) == ("worker_failed", run["run"])
    assert "/page/7" in notice["reasons"][0]


def test_a_step_that_raises_fails_the_run_and_somebody_is_told(fleet, site):
    notices, _ = listen(fleet, site), add_hooks(fleet)
    assert fleet.start_worker("-a", "api_key=hunter2", BREAK_STEP=1).wait() == 1
    assert "api_key" in json.dumps(notices()) and "hunter2" not in json.dumps(notices())
    assert "the disk is full" in notices()[0]["reasons"][0]


def test_waiting_workers_judge_each_run_by_its_planners_terms_and_its_own_stats(fleet, site):
    fleet.write_spider(LISTED)
    notices = listen(fleet, site)
    worker = fleet.start_worker(FLEET_ROLE="work")
    worker.wait_for_log("Waiting for seeds")
    for count, pages in enumerate((2, 3), 1):
        fleet.crawl("-a", f"pages={pages}", FLEET_ROLE="plan", FLEET_EXPECT={"min_records": 3})
        wait_for(lambda count=count: len(notices()) >= count)
    told = {run["run"]: (run["verdict"], run["stats"]["item_scraped_count"]) for run in notices()}
    assert list(told.values()) == [("failed", 2), ("ok", 3)]
    assert worker.running


def test_receivers_are_retried_for_a_bounded_time_and_no_url_is_logged(fleet, site):
    notices = listen(fleet, site, 503, 200)
    site.script("/chat/s3cr3t", 200)
    site.script("/wrong/s3cr3t", 404)
    receivers = [
        f"http://user:s3cr3t@127.0.0.1:{free_port()}/s3cr3t",
        site.url(HOOK, 9),
        site.url("/chat/s3cr3t").replace("http", "form"),
        site.url("/wrong/s3cr3t"),
    ]
    fleet.settings["FLEET_NOTIFY"] = receivers
    log = fleet.crawl(FLEET_NOTIFY_DEADLINE=4, LOG_LEVEL="DEBUG").log
    assert [run["verdict"] for run in notices()] == ["ok", "ok"]
    [message] = [parse_qs(hit.body.decode()) for hit in site.hits("/chat/s3cr3t")]
    assert message["title"][0].endswith("of walk: ok") and "20 done" in message["message"][0]
    assert len(site.hits("/wrong/s3cr3t")) == 1
    missed = re.findall(r"URL (\d) of FLEET_NOTIFY .* got no notice of run \d+: (\w+)", log)
    assert sorted(missed) == [("1", "ClientConnectorError"), ("4", "HTTP")]
    assert "s3cr3t" not in log
    assert fleet.stored_urls() == site.urls


def test_spidermon_passes_once_on_the_60_items_of_two_workers(fleet, site):
    pytest.importorskip("spidermon")
    fleet.write("project/monitors.py", (CHECKOUT / "examples/spidermon_run.py").read_text())
    fleet.settings |= {"EXTENSIONS": {"project.monitors.RunMonitors": 0}, "SPIDERMON_MIN_ITEMS": 60}
    site.build(pages=60, hosts=4)
    site.delay = 0.1
    workers = crawls.start_workers(fleet, 2, CONCURRENT_REQUESTS=2)
    assert [worker.wait() for worker in workers] == [0, 0]
    assert all(0 < worker.stat("item_scraped_count") < 60 for worker in workers)
    log = "".join(worker.log for worker in workers)
    assert re.findall(r"Extracted Items Monitor.*\.\.\. (\w+)", log) == ["OK"]


async def test_the_history_is_bounded_and_outlasts_a_reset(redis_server):
    async with crawl_on(redis_server.url) as crawl:
        calls, lease = Runs(crawl, "worker"), EndingLease(crawl, "worker", 60)
        calls.info, ids = {"spider": "shop"}, []
        for _ in range(RUNS_KEPT + 3):
            await calls.finish(run := await calls.join())
            assert (await lease.take())["accepted"]
            assert not (await EndingLease(crawl, "other", 60).take()).get("accepted")
            await lease.save(run, report={"run": run.id})
            await lease.done(run)
            ids.append(run.id)
        await calls.leave(run)
        assert await calls.reset()
        assert [one["run"] for one in await History(crawl).reports()] == ids[:2:-1]
        assert len(redis_server.client().keys("*:runs:*")) == 2
