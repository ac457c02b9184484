"""How runs start, resume and end, and how seeds come in."""

import json

import pytest

from tests.projects import project_file
from tests.support import crawls
from tests.support.servers import free_port
from tests.support.wait import wait_for

TOPIC = project_file("fleet/topic")
TOPIC_PATHS = [f"/page/{n}" for n in (0, 1, 2, 2, 3, 4)]


def paths(site):
    return sorted(hit.path for hit in site.hits())


def test_one_of_several_workers_starts_the_run_and_all_exit_at_its_end(fleet, site):
    fleet.write_spider(TOPIC)
    assert [worker.wait() for worker in crawls.start_workers(fleet, 3)] == [0] * 3
    assert (fleet.directory / "starts").read_text() == "x"
    assert paths(site) == TOPIC_PATHS


def test_a_start_that_runs_again_queues_nothing_twice(fleet, site):
    fleet.write_spider(TOPIC, FLEET_LEASE_SECONDS=2)
    stall = fleet.write("stall", "")
    first = fleet.start_worker()
    crawls.wait_for_status(fleet, lambda status: status["done"] == 5)
    first.kill()
    stall.unlink()
    fleet.crawl()
    assert (fleet.directory / "starts").read_text() == "xx"
    assert paths(site) == TOPIC_PATHS


def test_the_next_run_starts_afresh_unless_the_seen_set_persists(fleet, site):
    fleet.crawl()
    assert crawls.why(fleet, site.page_url(7))["state"] == "done"
    fleet.crawl()
    assert len(site.hits()) == 2 * site.pages
    fleet.crawl(SCHEDULER_PERSIST=True)
    assert len(site.hits()) == 2 * site.pages


def test_workers_adopt_the_runs_arguments_and_other_arguments_are_refused(fleet, site):
    fleet.write_spider(TOPIC)
    fleet.crawl("-a", "topic=tea", "-a", "_job=1", "-a", "_version=1", FLEET_ROLE="plan")
    assert not site.hits()
    refused = fleet.start_worker("-a", "topic=coffee", FLEET_CRAWL="topic")
    assert refused.wait() == 2
    assert "FLEET_CRAWL" in refused.log and "Traceback" not in refused.log
    fleet.crawl("-a", "topic=coffee", FLEET_CRAWL="other")
    fleet.crawl("-a", "_job=2", "-a", "_version=2")
    assert [item["label"] for item in fleet.items()] == ["COFFEE"] * 6 + ["TEA"] * 6


def test_a_waiting_worker_serves_one_planned_run_after_another(fleet, site):
    fleet.write_spider(TOPIC)
    worker = fleet.start_worker(FLEET_ROLE="work")
    worker.wait_for_log("Waiting for seeds")
    for topic in ("tea", "milk"):
        fleet.crawl("-a", f"topic={topic}", FLEET_ROLE="plan")
        crawls.wait_for_status(fleet, lambda status: status["run"] == "finished")
    assert [item["label"] for item in fleet.items()] == ["TEA"] * 6 + ["MILK"] * 6
    worker.terminate()
    assert worker.wait() == 0


def test_a_worker_says_that_redis_lost_the_arguments_and_waits_for_them(fleet, redis_server):
    fleet.write_spider(TOPIC)
    fleet.crawl("-a", "topic=tea", FLEET_ROLE="plan")
    # What the run's node of a Cluster has after it lost its last writes.
    with redis_server.client() as client:
        [run] = client.keys("*:topic:run")
        client.hset(run, "start", "unplanned")
        client.hdel(run, "given", "resolved", "start_owner", "start_until")
    worker = fleet.start_worker(FLEET_ROLE="work")
    worker.wait_for_log("Start the run again with the same arguments")
    assert not fleet.items()
    fleet.crawl("-a", "topic=tea", FLEET_ROLE="plan")
    crawls.wait_for_status(fleet, lambda status: status["done"] == len(TOPIC_PATHS))
    assert [item["label"] for item in fleet.items()] == ["TEA"] * len(TOPIC_PATHS)
    assert worker.log.count("lost the spider arguments") == 1


def test_a_worker_takes_only_its_pools(fleet, site, redis_server):
    seed = {"url": site.url("/page/19"), "meta": {"fleet_pool": "big"}}
    redis_server.client().lpush("walk:start_urls", json.dumps(seed), site.url("/page/18"))
    worker = fleet.start_worker(FLEET_ROLE="work", FLEET_POOLS="default")
    crawls.wait_for_status(fleet, lambda status: status["done"] == 1)
    assert "No worker takes the pool big" in fleet.run("status", "walk").stdout
    fleet.crawl(FLEET_ROLE="work", FLEET_POOLS="big", MAX_IDLE_TIME_BEFORE_CLOSE=1)
    assert paths(site) == ["/page/18", "/page/19"]
    assert worker.running


def test_seeds_of_every_form_become_jobs_or_dead_letters(fleet, site, redis_server):
    site.build(1)
    site.script("*", 200)
    worker = fleet.start_worker(FLEET_ROLE="work")
    worker.wait_for_log("lpush walk:start_urls")
    envelope = {
        "url": site.url("/job"),
        "job_id": "7",
        "method": "PUT",
        "body": "b",
        "headers": {"A": "1"},
    }
    good = [
        site.url("/plain"),
        site.url("/plain"),
        json.dumps({"url": site.url("/form"), "method": "post", "q": "tea"}),
        json.dumps(envelope),
        json.dumps(envelope),
    ]
    bad = ["file:///etc/hostname", "example.com", "{broken", '{"meta": {}}', b"\xff\xfe"]
    redis_server.client().lpush("walk:start_urls", *good, *bad)
    crawls.wait_for_status(fleet, lambda status: (status["done"], status["dead"]) == (4, 5))
    assert sorted((hit.method, hit.path, hit.body) for hit in site.hits()) == [
        ("GET", "/plain", b""),
        ("GET", "/plain", b""),
        ("POST", "/form", b"q=tea"),
        ("PUT", "/job", b"b"),
    ]
    assert site.hits("/job")[0].headers["A"] == "1"
    assert {letter["failure"] for letter in crawls.letters(fleet)} == {"bad_seed"}


def test_no_crash_loses_a_seed_between_the_list_and_the_frontier(fleet, site, redis_server):
    fleet.write_spider(
        project_file("fleet/dies"),
        FLEET_LEASE_SECONDS=2,
    )
    redis_server.client().lpush("dies:start_urls", *site.urls)
    assert fleet.start_worker().wait() == 9
    assert not redis_server.client().exists("dies:start_urls")
    fleet.crawl()
    assert sorted(hit.url for hit in site.hits()) == sorted(site.urls)


def test_spider_idle_can_add_a_phase_and_start_can_yield_items(fleet, site):
    fleet.write_spider(
        project_file("fleet/phases"),
        PIPELINE_DELAY=0.2,
    )
    fleet.crawl()
    assert [item["url"] for item in fleet.items()] == ["from start", "1", "2"]


def test_a_start_that_fails_is_crawled_so_far_and_exits_1(fleet, site):
    fleet.write_spider(TOPIC, FAIL_AFTER=1)
    worker = fleet.start_worker()
    assert worker.wait() == 1
    assert "start() failed" in worker.log
    assert paths(site) == ["/page/0", "/page/1"]


def test_reset_asks_refuses_live_workers_and_keeps_dead_letters(fleet, site):
    site.script("/page/1", 403)
    site.hold("/page/2")
    worker = fleet.start_worker(FLEET_LEASE_SECONDS=3)
    crawls.wait_for_status(fleet, lambda status: status["dead"] == 1)
    refused = fleet.run("reset", "walk", "--yes")
    assert refused.returncode == 1 and "live workers" in refused.stderr
    worker.kill()
    crawls.wait_for_status(fleet, lambda status: not status["workers"])
    assert fleet.run("reset", "walk", input="n\n").returncode == 2
    assert crawls.status(fleet)["leased"] >= 1
    assert fleet.run("reset", "walk", input="y\n").returncode == 0
    status = crawls.status(fleet)
    assert (status["run"], status["leased"], status["done"], status["dead"]) == ("none", 0, 0, 1)


def test_without_a_redis_url_workers_and_commands_share_the_embedded_server(fleet, site):
    del fleet.settings["REDIS_URL"]
    site.hold("/page/1")
    worker = fleet.start_worker()
    wait_for(lambda: site.hits("/page/1"), 60, "the held page")
    assert f"FLEET_DIR is {fleet.directory / 'data'}" in worker.log
    status = fleet.status()
    assert status["leased"] >= 1 and status["redis_cli"].startswith("redis-cli -s ")


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"REDIS_URL": "redis://:secret@127.0.0.1:{port}"}, 1, "Cannot reach Redis at 127.0.0.1"),
        ({"FLEET_ROLE": "boss"}, 2, "one of: all, plan, work"),
    ],
)
def test_a_worker_that_cannot_start_says_why(fleet, site, settings, code, words):
    worker = fleet.start_worker(**{k: v.format(port=free_port()) for k, v in settings.items()})
    assert worker.wait() == code
    assert words in worker.log
    assert "Traceback" not in worker.log and "secret" not in worker.log
    assert not site.hits() and not (fleet.directory / "data").exists()
