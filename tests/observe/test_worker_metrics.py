import json
import socket
import subprocess

from crawler.observe.labels import BoundedLabel
from tests.projects import project_file
from tests.support.crawls import wait_for_status
from tests.support.prometheus import Scrape, Serve, fetch, port_in_log
from tests.support.servers import free_port, program
from tests.support.site import Answer
from tests.support.squid import Squid
from tests.support.wait import wait_for

CHALLENGE = Answer(403, headers={"Cf-Mitigated": "challenge"})


def test_a_worker_counts_what_the_site_did_to_it(fleet, site):
    site.build(pages=12, hosts=3, links=2)
    site.script("/page/6", 403)
    site.script("/page/7", 429, 200)
    site.script("/page/8", Answer(delay=30), 200)
    site.script("/page/9", 404)
    site.script("/page/10", Answer(body=""))
    site.script("/page/11", CHALLENGE)
    worker = fleet.start_worker(
        FLEET_METRICS_PORT=free_port(),
        FLEET_METRICS_LINGER=60,
        FLEET_FAILURES={"empty_page": "dead"},
        FLEET_STORE="sqlite:///",
        FLEET_BACKOFF=0.05,
        DOWNLOAD_TIMEOUT=3,
    )
    port = port_in_log(worker)
    worker.wait_for_log("Waiting up to 60 s")
    read = Scrape(port)
    assert worker.wait(30) == 0

    def count(name, **labels):
        return read(f"fleet_worker_{name}", crawl="walk", **labels)

    assert count("usable_records_total") == count("stored_records_total") == len(fleet.items()) == 8
    assert [count("responses_total", status=s) for s in ("200", "403", "404", "429")] == [
        9,
        2,
        1,
        1,
    ]
    assert count("leases_total", outcome="done") == 8
    assert count("skips_total", reason="not_found") == 1
    assert count("retries_total") == 2
    assert count("retries_total", failure="throttled") == 1
    for failure in ("forbidden", "empty_page", "challenge"):
        assert count("dead_letters_total", failure=failure) == 1
        assert count("failures_total", failure=failure) == 1
    problems = {
        (sample.labels["host"], sample.labels["problem"]): sample.value
        for sample in read.samples
        if sample.name == "fleet_worker_host_problems_total" and sample.value
    }
    assert problems == {
        ("127.0.0.1", "403"): 1,
        ("127.0.0.2", "429"): 1,
        ("127.0.0.3", "timeout"): 1,
        ("127.0.0.3", "403"): 1,
    }
    # The start, 11 links down the tree, and 2 at random from each page that was read.
    assert count("links_total") == 1 + 11 + 2 * 8
    assert count("duplicate_links_total") == 2 * 8
    assert count("job_completion_seconds_count") == 12
    assert count("attempt_duration_seconds_count") == len(site.hits()) == 14
    assert count("attempt_duration_seconds_sum") >= 3
    assert 1 <= count("store_write_seconds_count") <= 8
    lint = subprocess.run(
        [program("promtool"), "check", "metrics"], input=read.text, text=True, capture_output=True
    )
    assert lint.returncode == 0, lint.stderr


def test_trouble_with_routes_and_work_for_a_browser_are_counted(fleet, site, redis_server):
    shell = '<html><body><div id="root"></div><script src="/app.js"></script></body></html>'
    site.script("/app", Answer(body=shell))
    seeds = [
        {"url": site.url("/page/0", 0)},
        {"url": site.url("/page/0", 1), "market": "JP"},
        {"url": site.url("/app", 2), "fetch_mode": "auto", "meta": {"proxy": None}},
    ]
    redis_server.ask("RPUSH", "walk:start_urls", *map(json.dumps, seeds))
    with Squid("proxy", "right") as squid:
        serve = Serve(fleet)
        worker = fleet.start_worker(
            FLEET_ROLE="work",
            FLEET_POOLS="default",
            FLEET_PROXIES=squid.url("wrong"),
            FLEET_ROUTE_WAIT=1,
            FLEET_METRICS_PORT=free_port(),
        )
        port = port_in_log(worker)
        serve.wait_for("fleet_dead_letters", 2)
        serve.wait_for("fleet_quarantined_routes", 1)
        serve.wait_for("fleet_demand_jobs", 1, pool="browser")
        serve.wait_for("fleet_demand_jobs", 0, pool="default")
    read = Scrape(port)
    assert read("fleet_worker_browser_escalations_total") == 1
    assert read("fleet_worker_host_problems_total", host=site.host(1), problem="no_route") == 1
    assert read("fleet_worker_host_problems_total", host=site.host(0), problem="407") >= 1


def test_workers_share_one_port_setting_and_are_unready_while_redis_is_away(fleet, redis_server):
    first = free_port()
    with socket.create_server(("127.0.0.1", first)):
        workers = [fleet.start_worker(FLEET_METRICS_PORT=first, FLEET_ROLE="work") for _ in "ab"]
        ports = [port_in_log(worker) for worker in workers]
    assert len({first, *ports}) == 3
    addresses = {f"127.0.0.1:{port}" for port in ports}
    wait_for_status(
        fleet, lambda status: {w.get("metrics") for w in status["workers"]} == addresses
    )

    redis_server.kill()
    wait_for(lambda: fetch(ports[0], "/readyz").status == 503)
    assert fetch(ports[0], "/healthz").status == 200
    assert Scrape(ports[0])("fleet_worker_ready") == 0
    redis_server.start()
    wait_for(lambda: fetch(ports[0], "/readyz").status == 200)


def test_a_worker_that_is_not_asked_for_metrics_loads_none_of_it(fleet):
    fleet.write_spider(project_file("observe/modules"))
    assert fleet.start("crawl", "modules").wait() == 0
    (item,) = fleet.items()
    ours = {name for name in item["modules"] if name.startswith("crawler.observe.")}
    always = {"formatter", "progress", "report", "views", "why", "wiring"}
    assert {name.split(".")[2] for name in ours} <= always
    assert "prometheus_client" not in item["modules"]


def test_a_wrong_setting_is_refused_before_any_request(fleet, site):
    wrong = {"FLEET_METRICS_PORT": "70000", "FLEET_LOG_FORMAT": "xml"}
    workers = {name: fleet.start_worker(**{name: value}) for name, value in wrong.items()}
    for name, worker in workers.items():
        assert worker.wait() == 2
        assert f"{name} is" in worker.log
    assert not site.requests


def test_a_label_stops_growing_and_loses_no_count():
    host = BoundedLabel(2)
    assert host.fold({"a": 1, "b": 2, "c": 4, "d": 8}) == {"a": 1, "b": 2, "other": 12}
    assert [host(name) for name in "eba"] == ["other", "b", "a"]
