"""Workers, Redis and connections fail, and the final data is the same."""

import random
from collections import Counter

import pytest

from tests.projects import project_file
from tests.support import crawls
from tests.support.relay import Relay
from tests.support.servers import RedisSentinel, RedisServer
from tests.support.wait import wait_for

SHORT_LEASE = {"FLEET_LEASE_SECONDS": 2}


def test_three_kills_with_a_slow_pipeline_lose_no_page_and_store_each_once(fleet, site):
    site.build(1500, hosts=4, links=3)
    fleet.settings |= SHORT_LEASE | {"PIPELINE_DELAY": 0.2, "FLEET_STORE": "sqlite:///"}
    chance = random.Random(7)
    for _ in range(3):
        worker = fleet.start_worker()
        site.wait_for_requests(len(site.hits()) + chance.randint(50, 300))
        worker.kill()
    fleet.crawl()
    stored = Counter(line for line in fleet.run("export", "walk").stdout.splitlines())
    assert len(stored) == 1500 == sum(stored.values())
    assert fleet.stored_urls() == site.urls
    status = crawls.status(fleet)
    assert (status["done"], status["dead"], status["run"]) == (1500, 0, "finished")
    assert status["lease_expirations"] > 0


def test_a_worker_that_exits_between_fetch_and_acknowledgement_has_its_page_done_again(fleet, site):
    fleet.write("project/crash.py", project_file("fleet/crash"))
    fleet.settings["ITEM_PIPELINES"]["project.crash.Crash"] = 2000
    fleet.settings |= SHORT_LEASE | {"FLEET_STORE": "sqlite:///"}
    assert fleet.start_worker().wait() == 9
    fleet.crawl()
    assert len(site.hits("/page/1")) == 2
    # The user's pipeline saw the duplicate delivery; the store did not keep it.
    assert [item["title"] for item in fleet.items()].count("Page 1") == 2
    assert len(fleet.run("export", "walk").stdout.splitlines()) == site.pages


def test_sigterm_finishes_what_is_in_flight_and_hands_the_rest_back(fleet, site):
    site.build(200)
    release = site.hold("/page/1")
    site.delay = 0.05
    worker = fleet.start_worker(FLEET_LEASE_SECONDS=600)
    site.wait_for_requests(1, "/page/1")
    worker.terminate()
    worker.wait_for_log("Closing spider")
    release.set()
    assert worker.wait() == 0
    status = crawls.status(fleet)
    assert site.page_url(1) in fleet.stored_urls()
    assert (status["leased"], status["workers"], status["run"]) == (0, [], "running")
    site.delay = 0
    fleet.crawl()
    assert sorted(hit.url for hit in site.hits()) == sorted(site.urls)


def test_a_frozen_workers_late_answers_are_refused(fleet, site):
    site.build(100)
    fleet.settings |= SHORT_LEASE
    release = site.hold("/page/2")
    frozen = fleet.start_worker()
    site.wait_for_requests(1, "/page/2")
    frozen.freeze()
    release.set()
    fleet.crawl()
    frozen.thaw()
    assert frozen.wait() == 0
    assert "leases are void" in frozen.log
    assert fleet.stored_urls() == site.urls
    assert crawls.status(fleet)["done"] == 100


def test_a_page_that_kills_every_worker_is_the_only_dead_letter(fleet, site):
    fleet.write_spider(
        project_file("fleet/poisoned"),
        FLEET_LEASE_SECONDS=1,
    )
    site.build(8, branches=0)
    codes = []
    while 0 not in codes and len(codes) < 8:
        codes.append(fleet.start_worker().wait())
    assert codes == [9, 9, 9, 9, 9, 0]
    (letter,) = crawls.letters(fleet)
    assert (letter["url"], letter["failure"]) == (site.page_url(3), "lease_expired")
    assert fleet.stored_urls() == site.urls - {site.page_url(3)}


def test_a_pipeline_that_blocks_the_loop_in_short_spells_costs_no_lease(fleet, site):
    fleet.write_spider(
        project_file("fleet/blocks"),
        FLEET_LEASE_SECONDS=4,
    )
    fleet.settings["ITEM_PIPELINES"]["project.spider.Slow"] = 1
    assert [worker.wait() for worker in crawls.start_workers(fleet, 2)] == [0, 0]
    assert (len(site.hits()), crawls.status(fleet)["lease_expirations"]) == (1, 0)


def test_a_pages_items_keep_their_order_while_they_wait_for_a_late_heartbeat(fleet):
    fleet.write_spider(project_file("fleet/blocks"), FLEET_LEASE_SECONDS=3)
    fleet.settings["ITEM_PIPELINES"]["project.spider.Slow"] = 1
    fleet.crawl(CONCURRENT_ITEMS=20)
    assert [item["url"] for item in fleet.items()] == list(range(60))


def test_a_callback_that_hangs_loses_its_lease(fleet, site):
    fleet.write_spider(project_file("fleet/hangs"))
    fleet.crawl(FLEET_LEASE_MAX=2)
    assert fleet.stored_urls() == {site.start_url}
    assert crawls.status(fleet)["lease_expirations"] == 1


def test_a_worker_outlasts_a_restart_of_redis_and_spends_no_attempt(fleet, site, redis_server):
    site.build(400, hosts=2)
    site.delay = 0.02
    worker = fleet.start_worker(FLEET_LEASE_SECONDS=2)
    site.wait_for_requests(50)
    redis_server.kill()
    worker.wait_for_log("is away")
    redis_server.start()
    assert worker.wait() == 0
    assert worker.log.count("is away") == 1
    assert fleet.stored_urls() == site.urls
    status = crawls.status(fleet)
    assert (status["done"], status["retries"], status["lease_expirations"]) == (400, {}, 0)


def test_a_redis_that_comes_back_empty_gets_the_crawl_again(fleet, site, redis_server):
    site.build(200)
    release = site.hold("/page/1")
    worker = fleet.start_worker()
    site.wait_for_requests(1, "/page/1")
    worker.freeze()
    for node in redis_server.primaries:
        node.ask("FLUSHALL")
    worker.thaw()
    release.set()
    assert worker.wait() == 0
    assert fleet.stored_urls() == site.urls


def test_sigterm_ends_a_worker_while_redis_is_away(fleet, site, redis_server):
    site.build(2000)
    site.delay = 0.02
    worker = fleet.start_worker()
    site.wait_for_requests(20)
    redis_server.kill()
    worker.wait_for_log("is away")
    worker.terminate()
    assert worker.wait() == 0
    assert "Leaving without Redis" in worker.log


@pytest.fixture
def plain_redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


def test_lost_replies_change_nothing(fleet, site, plain_redis):
    site.build(300, links=3)
    site.delay = 0.02
    with Relay(plain_redis.port) as relay:
        fleet.settings["REDIS_URL"] = relay.through(plain_redis.url)
        worker = fleet.start_worker()
        for count in range(20, 200, 30):
            site.wait_for_requests(count)
            relay.drop_next_reply(b"releases")
        assert worker.wait() == 0
        assert "is away" in worker.log
        assert sorted(hit.url for hit in site.hits()) == sorted(site.urls)
        assert crawls.status(fleet)["done"] == 300


def test_a_full_redis_holds_the_crawl_with_a_clear_message(fleet, site, plain_redis):
    site.build(100)
    fleet.settings["REDIS_URL"] = plain_redis.url
    plain_redis.ask("CONFIG SET", "maxmemory-policy", "volatile-lru")
    release = site.hold("/page/0")
    worker = fleet.start_worker()
    worker.wait_for_log("maxmemory-policy is volatile-lru")
    site.wait_for_requests(1)
    plain_redis.ask("CONFIG SET", "maxmemory-policy", "noeviction", "maxmemory", 1)
    release.set()
    worker.wait_for_log("is full")
    status = crawls.status(fleet)
    assert (status["done"], status["leased"]) == (0, 1)
    plain_redis.ask("CONFIG SET", "maxmemory", 0)
    assert worker.wait() == 0
    assert fleet.stored_urls() == site.urls


def test_a_kill_loses_nothing_on_each_topology(fleet, site, any_redis):
    site.build(300, hosts=8, links=3)
    site.script("/page/7", 503, 200)
    any_redis.client().lpush("walk:start_urls", site.url("/page/0?seed"))
    fleet.settings |= SHORT_LEASE | {"PIPELINE_DELAY": 0.1, "FLEET_BACKOFF": 0.05}
    first = fleet.start_worker()
    site.wait_for_requests(60)
    first.kill()
    logs = fleet.crawl().log + first.log
    assert fleet.stored_urls() == site.urls | {site.url("/page/0?seed")}
    assert fleet.status()["done"] == 301
    assert "p@ss" not in logs
    assert fleet.run("reset", "walk", "--yes").returncode == 0
    assert crawls.why(fleet, site.page_url(5))["state"] == "unknown"


def test_a_failover_loses_nothing_when_writes_wait_for_a_replica(fleet, site, tmp_path):
    site.build(300, hosts=2, links=3)
    release = site.hold("/page/3")
    with RedisSentinel(tmp_path / "sentinel") as servers:
        worker = fleet.start_worker(REDIS_URL=servers.url, FLEET_WAIT_REPLICAS=1)
        site.wait_for_requests(40)
        assert "cmdstat_wait" in servers.primaries[0].ask("INFO", "commandstats")
        servers.failover()
        release.set()
        wait_for(lambda: fleet.stored_urls() == site.urls, 90, lambda: worker.log[-3000:])
        assert worker.wait() == 0
