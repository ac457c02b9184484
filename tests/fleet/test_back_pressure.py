"""However much a spider yields, the worker and Redis hold a bounded part of it."""

import json
from contextlib import contextmanager

import pytest

from tests.projects import project_file
from tests.support import crawls
from tests.support.servers import RedisServer
from tests.support.site import Answer
from tests.support.wait import wait_for


@pytest.fixture
def small_redis(fleet, tmp_path):
    """Refuses a call of more than 1 MB, the least that Redis can be set to."""
    with RedisServer(tmp_path / "small", proto_max_bulk_len="1mb") as server:
        fleet.settings["REDIS_URL"] = server.url
        yield server


def leave_room(server, size):
    used = server.client().info("memory")["used_memory"]
    server.ask("CONFIG SET", "maxmemory", used + size)


def test_a_long_callback_lets_the_heartbeat_run_even_if_its_links_are_dropped(fleet, site):
    fleet.write_spider(project_file("fleet/ponders"), FLEET_LEASE_SECONDS=1, LOG_LEVEL="WARNING")
    fleet.crawl()
    (item,) = fleet.items()
    assert item["heartbeats"] >= 3


def test_large_requests_go_in_small_calls_and_hold_their_callback_back(fleet, site, small_redis):
    fleet.write_spider(project_file("fleet/floods"), TARGET=site.page_url(1))
    site.script("*", 503, 503, 503, 503, 200)
    site.script("/page/0", 200)
    worker = fleet.crawl(COUNT=40, BODY_BYTES=600_000, FLEET_BACKOFF=0.01)
    assert len(fleet.stored_urls()) == 40
    assert "is away" not in worker.log
    assert json.loads((fleet.directory / "flood.json").read_text())["most_unsent"] < 15


def test_a_full_redis_is_crawled_until_it_has_room(fleet, site, small_redis):
    fleet.write_spider(project_file("fleet/floods"), TARGET=site.page_url(1))
    release = site.hold("/page/0")
    worker = fleet.start_worker(COUNT=300, BODY_BYTES=20_000)
    site.wait_for_requests(1)
    leave_room(small_redis, 2_000_000)
    # Or a crawl that keeps up with the callback would never fill it.
    is_full = site.hold("*")
    release.set()
    worker.wait_for_log("is full")
    is_full.set()
    assert worker.wait() == 0
    assert len(fleet.stored_urls()) == len(site.hits()) - 1 == 300
    assert worker.log.count("is full") == 1


@contextmanager
def planned_and_full(fleet, server, **settings):
    fleet.write_spider(project_file("fleet/chains"), CONCURRENT_REQUESTS=1, **settings)
    fleet.crawl(FLEET_ROLE="plan")
    try:
        for node in server.primaries:
            node.ask("CONFIG SET", "maxmemory", 1)
        yield
    finally:
        for node in server.primaries:
            node.ask("CONFIG SET", "maxmemory", 0)


def test_a_full_redis_takes_new_links_in_place_of_larger_jobs(fleet, site, any_redis):
    with planned_and_full(fleet, any_redis, SHRINK=1000):
        assert "is full" in fleet.crawl().log
    assert len(fleet.stored_urls()) == len(site.hits()) == 100


def test_a_crawl_that_can_free_nothing_says_so_and_loses_nothing(fleet, site, small_redis):
    with planned_and_full(fleet, small_redis, SHRINK=0):
        worker = fleet.start_worker(FLEET_LEASE_SECONDS=3)
        worker.wait_for_log("Redis has no memory for 20 new jobs")
        status = crawls.status(fleet)
        assert (status["done"], status["leased"], len(site.hits())) == (0, 20, 20)
        worker.kill()
    fleet.crawl()
    assert len(fleet.stored_urls()) == crawls.status(fleet)["done"] == 100


def test_an_endless_start_pauses_at_the_mark_and_goes_on_as_there_is_room(fleet, site):
    fleet.write_spider(project_file("fleet/many_starts"), CONCURRENT_REQUESTS=4)
    release = site.hold("*")
    worker = fleet.start_worker(FLEET_HIGH_WATER=100)
    worker.wait_for_log("start() pauses")
    site.wait_for_requests(4)
    assert 70 <= crawls.status(fleet)["queued"] <= 100
    release.set()
    site.wait_for_requests(250)
    assert crawls.status(fleet)["queued"] <= 100
    worker.terminate()
    assert worker.wait() == 0


def test_a_start_leaves_part_of_redis_free(fleet, site, small_redis):
    fleet.write_spider(project_file("fleet/many_starts"), COUNT=2000, PADDING=10_000)
    # Enough that the fifth which is left free holds a call's buffers.
    leave_room(small_redis, 18_000_000)
    release = site.hold("*")
    worker = fleet.start_worker()
    worker.wait_for_log("start() pauses")
    site.script("*", 200)
    release.set()
    assert worker.wait() == 0
    assert len(fleet.stored_urls()) == 2000
    assert "is full" not in worker.log


def test_a_stuck_host_does_not_starve_the_starts_behind_it(fleet, site):
    others = [site.url(f"/page/0?{number}", host=1) for number in range(30)]
    fleet.write_spider(project_file("fleet/many_starts"), COUNT=500, LAST_URLS=others)
    release = site.hold("*", host=0)
    worker = fleet.start_worker(FLEET_HIGH_WATER=100, CONCURRENT_REQUESTS_PER_DOMAIN=8)
    wait_for(lambda: fleet.stored_urls() == set(others))
    assert crawls.status(fleet)["queued"] <= 100
    release.set()
    assert worker.wait() == 0
    assert len(fleet.stored_urls()) == 530


def test_scrapys_recipe_for_lazy_starts_keeps_start_just_ahead_of_the_crawl(fleet, site):
    fleet.write_spider(project_file("fleet/many_starts"), COUNT=200, IS_LAZY=True)
    site.delay = 0.02
    fleet.crawl(CONCURRENT_REQUESTS=8, CONCURRENT_REQUESTS_PER_DOMAIN=2)
    items = fleet.items()
    assert len(items) == 200
    assert max(item["yielded"] - done for done, item in enumerate(items)) <= 4 * 8


def test_a_planner_queues_everything(fleet, site):
    fleet.write_spider(project_file("fleet/many_starts"), COUNT=300, IS_LAZY=True)
    fleet.crawl(FLEET_ROLE="plan", FLEET_HIGH_WATER=20)
    assert crawls.status(fleet)["queued"] == 300


@pytest.mark.parametrize("others", [0, 3], ids=["one host", "others behind it"])
def test_the_seed_list_pauses_at_the_mark_but_starves_no_host(fleet, site, redis_server, others):
    fleet.write_spider(project_file("fleet/many_starts"), COUNT=1)
    stuck = [site.url(f"/page/1?{number}") for number in range(300)]
    behind = [site.url(f"/page/1?{number}", host=1) for number in range(others)]
    client = redis_server.client()
    client.rpush("many_starts:start_urls", *stuck[:200], *behind, *stuck[200:])
    release = site.hold("/page/0?0", host=0)
    site.script("*", Answer(hold=release), host=0)
    worker = fleet.start_worker(FLEET_HIGH_WATER=100, CONCURRENT_REQUESTS_PER_DOMAIN=8)
    wait_for(lambda: fleet.stored_urls() == set(behind))
    crawls.wait_for_status(fleet, lambda status: status["queued"] >= 80)
    assert client.llen("many_starts:start_urls") >= (50 if others else 190)
    release.set()
    assert worker.wait() == 0
    assert len(fleet.stored_urls()) == 301 + others
