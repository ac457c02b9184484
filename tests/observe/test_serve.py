import base64
import json
import socket
import subprocess

import pytest

from crawler.errors import ConfigError
from crawler.frontier.crawl import Figures
from crawler.observe.server.access import checked_token, refusal
from crawler.observe.server.history import History, Sample
from tests.projects import project_file
from tests.support.crawls import status, wait_for_status
from tests.support.prometheus import TOKEN, Serve, fetch
from tests.support.servers import program
from tests.support.site import Answer
from tests.support.wait import wait_for

SEEDED = project_file("observe/seeded")


def plan(fleet, jobs, **settings):
    fleet.write_spider(SEEDED, **settings)
    fleet.write("jobs.json", json.dumps(jobs))
    fleet.crawl(FLEET_ROLE="plan")


@pytest.mark.parametrize("any_redis", ["single", "cluster"], indirect=True)
def test_ready_is_what_politeness_allows_and_needs_no_worker(fleet, site, any_redis):
    def jobs(host, count, pool="default"):
        return [(site.url(f"/{pool}/{n}", host), pool) for n in range(count)]

    plan(
        fleet,
        [*jobs(0, 2000), *jobs(1, 50), *jobs(2, 3), *jobs(3, 50), *jobs(4, 50, "browser")],
        CONCURRENT_REQUESTS_PER_DOMAIN=6,
        FLEET_HOSTS={site.host(0): {"delay": 10}, site.host(3): {"rate": 1, "burst": 2}},
    )
    serve = Serve(fleet)
    read = serve.scrape()
    assert read("fleet_workers") == 0
    assert read("fleet_queued_jobs", crawl="seeded", pool="default") == 2103
    assert read("fleet_ready_jobs", pool="default") == 1 + 6 + 3 + 2
    assert read("fleet_demand_jobs", pool="default") == 12
    assert read("fleet_demand_jobs", pool="browser") == 6
    assert read("fleet_oldest_job_age_seconds") > 0

    serve.fetch("/api/pause", {"crawl": "seeded", "host": site.host(1)})
    serve.wait_for("fleet_demand_jobs", 6, pool="default")
    serve.wait_for("fleet_paused_hosts", 1, by="operator")
    serve.fetch("/api/pause", {"crawl": "seeded"})
    serve.wait_for("fleet_demand_jobs", 0)
    assert not site.requests


def test_jobs_that_no_worker_could_start_now_still_ask_for_one(fleet, site):
    """Each pool has one kind of waiting, and no worker is left."""
    site.script("/leased", Answer(delay=60))
    site.script("/delayed", 500)
    site.script("/dead", 403)
    site.script("*", 503, host=3)
    jobs = [(site.url(f"/{pool}", n), pool) for n, pool in enumerate(("leased", "delayed", "dead"))]
    jobs += [(site.url(f"/{n}", 3), "held") for n in range(40)]
    plan(fleet, jobs, FLEET_BACKOFF=600, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    worker, serve = fleet.start_worker(FLEET_ROLE="work"), Serve(fleet)
    site.wait_for_requests(1, "/leased")
    serve.wait_for("fleet_open_breakers", 1)
    serve.wait_for("fleet_delayed_jobs", 1, pool="delayed")
    serve.wait_for("fleet_dead_letters", 1, pool="dead")
    worker.kill()

    read = serve.scrape()
    assert read("fleet_leased_jobs", pool="leased") == 1
    wanted = {pool: read("fleet_demand_jobs", pool=pool) for _, pool in jobs}
    assert wanted == {"leased": 1, "delayed": 1, "held": 1, "dead": 0}
    lint = subprocess.run(
        [program("promtool"), "check", "metrics"], input=read.text, text=True, capture_output=True
    )
    assert lint.returncode == 0, lint.stderr


def test_seeds_and_an_unclosed_run_ask_for_one_worker(fleet, site, redis_server):
    fleet.write_spider(project_file("observe/slow"))
    serve = Serve(fleet, "elsewhere")
    assert serve.scrape()("fleet_demand_jobs") == 0
    redis_server.ask("LPUSH", "elsewhere:start_urls", *site.urls)
    serve.wait_for("fleet_waiting_seeds", len(site.urls), crawl="elsewhere")
    assert serve.scrape()("fleet_demand_jobs", crawl="elsewhere") == 1

    planner = fleet.start_worker(FLEET_ROLE="plan")
    planner.wait_for_log("Planning")
    assert serve.scrape()("fleet_demand_jobs", crawl="slow") == 1
    fleet.write("go", "")
    assert planner.wait() == 0
    assert serve.scrape()("fleet_demand_jobs", crawl="slow") == 1
    fleet.start_worker(FLEET_ROLE="work")
    wait_for_status(fleet, lambda status: status["run"] == "finished")
    serve.wait_for("fleet_demand_jobs", 0, crawl="slow")


def test_a_project_of_many_spiders_has_a_figure_for_each(fleet, redis_server):
    fleet.write_spider(project_file("observe/own"))
    redis_server.ask("LPUSH", "own:elsewhere", "a seed")
    serve = Serve(fleet)
    serve.wait_for("fleet_demand_jobs", 1, crawl="own")
    wait_for(lambda: len(serve.scrape().values_of("fleet_demand_jobs", "crawl")) == 151)
    assert "WARNING" not in serve.process.log


def test_without_redis_it_is_alive_but_not_ready_and_reports_no_zeros(fleet, redis_server):
    serve = Serve(fleet)
    assert serve.fetch("/readyz").status == 200
    redis_server.kill()
    assert [serve.fetch(p).status for p in ("/healthz", "/readyz", "/api/crawls")] == [
        200,
        503,
        503,
    ]
    assert [(one.name, one.value) for one in serve.scrape().samples] == [("fleet_redis_up", 0)]
    redis_server.start()
    serve.wait_for("fleet_demand_jobs", 0)
    serve.process.terminate()
    assert serve.process.wait() == 0
    assert "Traceback" not in serve.process.log


def test_a_token_guards_all_but_the_probes_and_bad_requests_change_nothing(fleet):
    serve = Serve(fleet, token=TOKEN)
    for path in ("/", "/metrics", "/targets", "/api/crawls", "/static/main.js"):
        assert fetch(serve.port, path).status == 401
        assert serve.fetch(path).status == 200
    assert serve.fetch("/targets").text == "[]"
    assert [fetch(serve.port, path).status for path in ("/healthz", "/readyz")] == [200, 200]
    assert fetch(serve.port, "/api/pause", {"crawl": "walk"}).status == 401
    as_json = {"Content-Type": "application/json"}
    for body in ("", "[]", "{", '{"crawl": 1}', '{"crawl": "walk", "hots": "a"}'):
        assert serve.fetch("/api/pause", body, as_json).status == 400
    for value in ("", " ", None, "\ud800"):
        for action, name in (("pause", "host"), ("replay", "failure"), ("replay", "url")):
            assert serve.fetch(f"/api/{action}", {"crawl": "walk", name: value}).status == 400
    assert serve.fetch("/api/pause", {"crawl": "other"}).status == 404
    assert serve.fetch("/api/why?crawl=walk&url=http://[").status == 400
    assert not status(fleet)["paused"]
    assert serve.fetch("/api/pause", {"crawl": "walk"}).status == 200
    wait_for(lambda: status(fleet)["paused"])
    assert TOKEN not in serve.process.log


def test_it_says_why_it_cannot_start(fleet):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = [
            (fleet.start("serve", FLEET_SERVE_TOKEN="short"), 2, "at least 16"),
            (fleet.start("serve", "--port", taken.getsockname()[1]), 1, "already in use"),
        ]
        for process, code, words in cases:
            assert process.wait() == code
            assert words in process.log
            assert "Traceback" not in process.log


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_listening_beyond_loopback_needs_a_token(host):
    with pytest.raises(ConfigError, match="FLEET_SERVE_TOKEN"):
        checked_token(" ", host)
    assert checked_token(f"{TOKEN}\n", host) == TOKEN


OWN = {"Host": "localhost:9400", "Content-Type": "application/json"}
BASIC = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()


@pytest.mark.parametrize(
    ("method", "headers", "token", "status"),
    [
        ("GET", {"Host": "[::1]:9400"}, "", None),
        ("GET", {"Host": "rebound.example:9400"}, "", 403),
        ("GET", {"Host": "127.0.0.1.example"}, "", 403),
        ("GET", {"Host": "["}, "", 403),
        ("GET", {"Host": "fleet.example", "Authorization": BASIC}, TOKEN, None),
        ("GET", {"Authorization": f"Bearer {TOKEN}x"}, TOKEN, 401),
        ("GET", {"Authorization": "Basic é"}, TOKEN, 401),
        ("POST", {}, "", None),
        ("POST", {"Origin": "http://localhost:9400"}, "", None),
        ("POST", {"Origin": "http://localhost:3000"}, "", 403),
        ("POST", {"Origin": "null"}, "", 403),
        ("POST", {"Sec-Fetch-Site": "same-site", "Authorization": BASIC}, TOKEN, 403),
        ("POST", {"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, "", None),
        ("POST", {"Content-Type": "text/plain"}, "", 415),
    ],
)
def test_who_may_ask(method, headers, token, status):
    refused = refusal(method, OWN | headers, token)
    assert (refused and refused.status) == status


def test_the_pace_runs_on_across_runs_and_gives_the_time_left():
    history = History()
    for second, (run, done) in enumerate([(1, 500), (1, 510), (2, 10), (2, 20), (2, 30)]):
        figures = Figures()
        figures.level.update(run=run, queued=100)
        figures.tally.update(done=done, records=done // 2)
        history.add(Sample.of(figures, second))
    view = history.view(waiting=100, held_for=0)
    assert [(p["finished"], p["records"]) for p in view["points"]] == [(10, 5)] * 4
    assert (view["seconds_left"], view["at_least"]) == (10, False)
    assert history.view(100, held_for=600)["seconds_left"] == 600


def test_jobs_that_wait_for_a_slow_store_ask_for_no_more_workers(fleet, site):
    plan(fleet, [(site.url(f"/page/0?{n}"), "default") for n in range(400)])
    serve = Serve(fleet)
    fleet.start_worker(FLEET_ROLE="work", PIPELINE_DELAY=60, CONCURRENT_REQUESTS_PER_DOMAIN=4)
    wait_for(lambda: (serve.scrape()("fleet_leased_jobs") or 0) > 24)
    assert serve.scrape()("fleet_demand_jobs") == 4
