"""A worker's own trouble costs one job at most, and is never charged to a site."""

import errno
import re
import signal
import socket

import pytest

from crawler.download.shortage import shortage_behind
from crawler.errors import FleetError
from crawler.scheduling import slowdown
from crawler.scheduling.watchdog import HUNG_EXIT_CODE
from tests.projects import project_file
from tests.support import crawls
from tests.support.servers import RedisServer, free_port
from tests.support.site import Answer
from tests.support.wait import wait_for


def hangs(fleet):
    file = fleet.directory / "hangs"
    return sorted(file.read_text().split()) if file.exists() else []


def test_a_job_that_hangs_is_the_only_loss_and_hangs_only_one_worker(fleet, site):
    site.build(pages=16, hosts=4)
    fleet.write_spider(project_file("fleet/never_returns"), FLEET_LEASE_SECONDS=5)
    fleet.settings["ITEM_PIPELINES"] |= {"project.spider.Sleeps": 100}
    supervisor = fleet.start("crawl", fleet.name, "--workers", 2, FLEET_BLOCK_MAX=6)
    assert supervisor.wait() == 0
    assert hangs(fleet) == ["regex", "sleep"]
    regex, sleep = sorted(crawls.letters(fleet), key=lambda letter: letter["url"][-1])
    assert (regex["url"], regex["failure"]) == (site.page_url(3), "hung")
    assert (sleep["url"], sleep["failure"]) == (site.page_url(7), "hung")
    assert "re.match(" in regex["detail"]
    assert "time.sleep(1000)" in sleep["detail"]
    assert f"Dead letter (hung): {regex['url']}" in supervisor.log
    assert fleet.stored_urls() == site.urls - {regex["url"], sleep["url"]}
    assert crawls.status(fleet)["lease_expirations"] == 0


def test_a_pipeline_that_hangs_on_an_errbacks_item_is_blamed_on_its_job(fleet, site):
    site.script("/page/7", Answer(drop=True))
    spider = project_file("fleet/never_returns")
    fleet.write_spider(spider, START_URL=site.page_url(7), RETRY_TIMES=0)
    fleet.settings["ITEM_PIPELINES"] |= {"project.spider.Sleeps": 100}
    assert fleet.start_worker(FLEET_BLOCK_MAX=2, FLEET_LEASE_MAX=10).wait() == HUNG_EXIT_CODE
    (letter,) = crawls.letters(fleet)
    assert (letter["url"], letter["failure"]) == (site.page_url(7), "hung")


def test_a_hung_worker_fails_its_liveness_probe_and_a_second_signal_ends_it(fleet, site):
    fleet.write_spider(project_file("fleet/never_returns"))
    release = site.hold("/page/3")
    worker = fleet.start_worker(FLEET_METRICS_PORT=free_port())
    port = int(worker.wait_for_log(re.compile(r":(\d+)/metrics"))[1])

    def probe(timeout):
        with socket.create_connection(("127.0.0.1", port), timeout) as connection:
            connection.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
            return connection.recv(100)

    assert b" 200 " in probe(30)
    wait_for(lambda: len(fleet.items()) > 10)
    release.set()
    wait_for(lambda: hangs(fleet))
    with pytest.raises(TimeoutError):
        probe(0.5)
    wait_for(lambda: worker.terminate() or not worker.running)
    assert worker.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize("has_reactor", [True, False])
def test_a_second_signal_ends_a_worker_that_its_first_page_hangs(fleet, site, has_reactor):
    fleet.write_spider(project_file("fleet/never_returns"), START_URL=site.page_url(3))
    worker = fleet.start_worker(TWISTED_REACTOR_ENABLED=has_reactor)
    wait_for(lambda: hangs(fleet))
    wait_for(lambda: worker.terminate() or not worker.running, timeout=20)
    assert worker.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize("hoards", [False, True], ids=["idle connections", "none left"])
def test_few_descriptors_cost_no_attempt(fleet, site, hoards):
    site.script("*", Answer(body="<p>A page</p>"))
    urls = [site.url(f"/{number}", number % 64) for number in range(192)]
    fleet.write_spider(project_file("fleet/hoards"), URLS=urls, HOARDS=hoards)
    worker = fleet.crawl(CONCURRENT_REQUESTS=8, RETRY_TIMES=0, ROBOTSTXT_OBEY=hoards)
    assert worker.stat("pages") == len(site.hits()) - 1 == len(urls)
    assert "fleet/failures" not in worker.log
    assert worker.log.count("out of file descriptors") == hoards


@pytest.mark.parametrize(
    ("cause", "shortage"),
    [
        (OSError(errno.EMFILE, ""), "file descriptors"),
        (OSError(errno.ENOBUFS, ""), "memory"),
        (MemoryError(), "memory"),
        (ConnectionRefusedError(errno.ECONNREFUSED, ""), None),
    ],
)
def test_a_shortage_is_told_from_a_sites_failure(cause, shortage):
    error = RuntimeError()
    error.__cause__ = cause
    assert shortage_behind(error) == shortage


def test_a_shortage_halves_the_downloads_and_one_that_never_ends_stops_the_worker(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(slowdown, "monotonic", lambda: clock[0])
    pace = slowdown.Slowdown(16)
    for _ in range(16):
        pace.note_shortage("memory", 16)
    assert pace.limit == 8
    clock[0] += 2
    for _ in range(10):
        pace.recover()
    assert pace.limit == 16

    def starve():
        for _ in range(2 * slowdown.HOPELESS_SECONDS):
            clock[0] += 1
            pace.note_shortage("memory", 1)

    with pytest.raises(FleetError, match="out of memory"):
        starve()


def test_a_redis_that_cannot_write_to_its_disk_is_reported_once(fleet, site, tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        fleet.settings["REDIS_URL"] = server.url
        worker = fleet.start_worker(FLEET_ROLE="work", FLEET_LEASE_SECONDS=1)
        worker.wait_for_log("Waiting for seeds")
        client, snapshot = server.client(), tmp_path / "redis/dump.rdb"
        snapshot.mkdir()
        client.config_set("save", "3600 1")
        client.bgsave()
        worker.wait_for_log("is away")
        # Meanwhile its reads go on succeeding.
        wait_for(lambda: client.info("errorstats")["errorstat_MISCONF"]["count"] > 15)
        snapshot.rmdir()
        client.save()
        worker.wait_for_log("Redis is back")
        assert worker.log.count("is away") == 1


def test_an_idle_worker_writes_next_to_nothing(fleet, tmp_path):
    with RedisServer(tmp_path / "redis", appendonly=True) as server:
        fleet.settings["REDIS_URL"] = server.url
        fleet.start_worker(FLEET_ROLE="work").wait_for_log("Waiting for seeds")
        client = server.client()

        def bytes_after(calls):
            goal = client.info("commandstats")["cmdstat_evalsha"]["calls"] + calls
            wait_for(lambda: client.info("commandstats")["cmdstat_evalsha"]["calls"] > goal)
            return client.info("persistence")["aof_current_size"]

        settled = bytes_after(60)
        assert bytes_after(100) - settled < 4000
