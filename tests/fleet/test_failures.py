"""Every failure has its documented outcome."""

import json
import time

from tests.projects import project_file
from tests.support import crawls
from tests.support.servers import free_port
from tests.support.site import Answer

LISTED = project_file("fleet/listed")
CHALLENGE = "<html><head><title>Just a moment...</title></head></html>"
LOGIN = "<title>Sign in</title><input type=password>"


def listed(fleet, urls, **settings):
    fleet.write_spider(LISTED, URLS=urls, FLEET_BACKOFF=0.02, RETRY_TIMES=2, **settings)
    fleet.settings["ITEM_PIPELINES"]["project.spider.Picky"] = 100


def outcome(fleet, url):
    why = crawls.why(fleet, url)
    return why["state"], why.get("failure") or why.get("reason")


def test_each_class_has_its_outcome_and_an_errback_fires_once(fleet, site):
    # Path: the answers, the outcome, how often it is requested, and whether the errback is called.
    cases = {
        "/500": ([500], ("dead", "server_error"), 3, True),
        "/recovers": ([503, 408, 200], ("done", None), 3, False),
        "/404": ([404], ("skipped", "not_found"), 1, True),
        "/403": ([403], ("dead", "forbidden"), 1, True),
        "/407": ([407], ("dead", "proxy_auth"), 1, True),
        "/418": ([418], ("dead", "http_error"), 1, True),
        "/challenge": ([Answer(body=CHALLENGE)], ("dead", "challenge"), 1, True),
        "/wall": ([Answer(body=LOGIN)], ("dead", "login_page"), 1, True),
        "/empty": ([Answer(body="")], ("dead", "empty_page"), 3, True),
        "/huge": ([Answer(body="x" * 9000)], ("dead", "too_large"), 1, True),
        "/slow": ([Answer(delay=30)], ("dead", "timeout"), 3, True),
        "/hangs-up": ([Answer(drop=True)], ("dead", "download_error"), 3, True),
        "/loop": ([Answer(302, headers={"Location": "/loop"})], ("dead", "redirect_loop"), 4, True),
        "/gone": ([Answer(body="sold out")], ("skipped", "sold_out"), 1, True),
        "/raises": ([200], ("dead", "callback_error"), 3, False),
        "/breaks": ([200], ("dead", "pipeline_error"), 3, False),
        "/no-pool": ([200], ("dead", "bad_request"), 1, False),
        "/skips": ([200], ("skipped", "video_page"), 1, False),
        "/drops": ([200], ("skipped", "item_dropped"), 1, False),
        "/ignored": ([200], ("skipped", "ignored"), 0, True),
    }
    urls = {path: site.url(path, host) for host, path in enumerate(cases)}
    for path, (answers, *_) in cases.items():
        site.script(path, *answers)
    unreachable = {
        f"http://127.0.0.1:{free_port()}/": "connect",
        site.url("/", 40).replace("http", "https"): "tls",
    }
    listed(
        fleet,
        {url: {} for url in [*urls.values(), *unreachable]}
        | {urls["/slow"]: {"download_timeout": 1}},
        DOWNLOAD_MAXSIZE=8000,
        REDIRECT_MAX_TIMES=3,
        DOWNLOADER_MIDDLEWARES={"project.spider.Ignores": 500},
        FLEET_CLASSIFIER="project.spider.classify",
        FLEET_FAILURES={"sold_out": "skip", "login_page": "dead", "empty_page": "retry"},
    )
    fleet.crawl()
    errbacks = [item["url"] for item in fleet.items() if "errback" in item]
    seen = {
        path: (outcome(fleet, url), len(site.hits(path)), errbacks.count(url))
        for path, url in urls.items()
    }
    assert seen == {path: tuple(case[1:]) for path, case in cases.items()}
    assert {url: outcome(fleet, url)[1] for url in unreachable} == unreachable
    assert "meta['fleet_pool']" in crawls.why(fleet, urls["/no-pool"])["history"][0]["detail"]
    status = crawls.status(fleet)
    assert status["done"] + status["skipped"] + status["dead"] == len(cases) + len(unreachable)


def test_a_spiders_own_wishes_about_statuses_and_retries_hold(fleet, site):
    wishes = {
        "/a": (404, {"handle_httpstatus_list": [404]}, 1, "done"),
        "/b": (500, {"handle_httpstatus_all": True}, 3, "done"),
        "/c": (500, {"dont_retry": True}, 1, "dead"),
        "/d": (500, {"max_retry_times": 4}, 5, "dead"),
    }
    for path, (status, *_) in wishes.items():
        site.script(path, status)
    listed(fleet, {site.url(path): wish[1] for path, wish in wishes.items()})
    fleet.crawl()
    for path, (_, _, requests, state) in wishes.items():
        assert (len(site.hits(path)), outcome(fleet, site.url(path))[0]) == (requests, state)


def test_a_projects_own_retry_middleware_keeps_the_one_budget(fleet, site):
    fleet.write("project/retry.py", project_file("fleet/own_retry"))
    site.script("/404", 404)
    site.script("/500", 500)
    middlewares = {
        "scrapy.downloadermiddlewares.retry.RetryMiddleware": None,
        "project.retry.Own": 550,
    }
    urls = {site.url("/404"): {}, site.url("/500"): {}}
    listed(fleet, urls, DOWNLOADER_MIDDLEWARES=middlewares, RETRY_HTTP_CODES=[404])
    fleet.crawl()
    assert (len(site.hits("/404")), len(site.hits("/500"))) == (3, 1)
    assert outcome(fleet, site.url("/404")) == ("skipped", "not_found")


def test_an_empty_filter_does_not_widen_a_command_to_the_whole_crawl(fleet, site):
    site.script("/page/1", 403)
    fleet.crawl()
    # As a shell gives them for a variable that is not set.
    options = ("--class", "--host", "--older-than", "--newer-than", "--from")
    for empty in ([""], ["--class", ","], *([option, ""] for option in options)):
        result = fleet.run("dead", "purge", "walk", *empty, "--yes")
        assert len(fleet.dead_letters()) == 1, empty
        assert result.returncode == 2 and "is empty" in result.stderr
    assert fleet.run("pause", "walk", "--host", "").returncode == 2
    assert not fleet.status()["paused"]


def test_a_permanent_500_is_one_dead_letter_that_arrives_after_a_replay(fleet, site):
    site.script("/page/1", 500)
    site.script("/page/2", 403)
    fleet.settings |= {"RETRY_TIMES": 4, "FLEET_BACKOFF": 0.05}
    assert "2 dead (" in fleet.crawl().log
    times = [hit.arrived for hit in site.hits("/page/1")]
    assert len(times) == 5
    assert times[4] - times[3] >= 0.2
    (letter,) = fleet.json_lines("dead", "show", "walk", "--class", "server_error")
    assert (letter["url"], letter["attempts"]) == (site.page_url(1), 5)
    assert [attempt["status"] for attempt in letter["history"]] == [500] * 5
    assert letter["request"]["url"] == site.page_url(1)
    assert "dead letter" in fleet.run("why", "walk", site.page_url(1)).stdout
    assert fleet.json_lines("dead", "list", "walk", "--older-than", "1h") == []
    assert fleet.json_lines("dead", "replay", "walk", "--host", "example.com") == [{"replayed": 0}]
    assert fleet.run("dead", "purge", "walk", site.page_url(2)).returncode == 2
    assert fleet.run("dead", "purge", "walk", site.page_url(2), input="y\n").returncode == 0
    site.script("/page/1", 200)
    assert fleet.json_lines("dead", "replay", "walk") == [{"replayed": 1}]
    # With the seen set kept, only the replay can bring the page.
    fleet.crawl(SCHEDULER_PERSIST=True)
    assert site.page_url(1) in fleet.stored_urls()
    assert len(site.hits("/page/0")) == 1
    assert fleet.dead_letters() == []


def test_a_backoff_survives_a_restart(fleet, site):
    site.build(1)
    site.script("/page/0", 500, 200)
    first = fleet.start_worker(FLEET_BACKOFF=8)
    crawls.wait_for_status(fleet, lambda status: status["delayed"] == 1)
    first.kill()
    assert crawls.why(fleet, site.start_url)["state"] == "delayed"
    fleet.crawl()
    failed, retried = site.hits()
    assert retried.arrived - failed.arrived >= 4


def test_a_deadline_ends_a_job_that_is_queued_or_retrying(fleet, site, redis_server):
    site.script("/failing", 500)
    worker = fleet.start_worker(FLEET_ROLE="work", RETRY_TIMES=100, FLEET_BACKOFF=0.2)
    worker.wait_for_log("Waiting for seeds")
    for path, deadline in (("/failing", time.time() + 3), ("/late", "2020-01-01T00:00:00Z")):
        seed = {"url": site.url(path), "deadline_at": deadline}
        redis_server.client().lpush("walk:start_urls", json.dumps(seed))
    crawls.wait_for_status(fleet, lambda status: status["dead"] == 2)
    failing, late = crawls.letters(fleet)
    assert (failing["failure"], late["failure"]) == ("deadline", "deadline")
    assert failing["attempts"] == len(site.hits("/failing")) > 1
    assert late["attempts"] == len(site.hits("/late")) == 0


def test_the_outcome_stop_ends_the_worker_and_keeps_the_job(fleet, site):
    site.script("/page/0", 403)
    worker = fleet.start_worker(FLEET_FAILURES={"forbidden": "stop"})
    assert worker.wait() == 1
    assert "FLEET_FAILURES asks for forbidden" in worker.log
    status = crawls.status(fleet)
    assert (status["queued"] + status["delayed"], status["dead"]) == (1, 0)


def test_a_redirect_continues_its_job(fleet, site):
    site.build(4)
    site.script("/page/1", Answer(301, headers={"Location": site.url("/moved", 1)}))
    site.script("/moved", 500)
    site.script("/page/2", Answer(301, headers={"Location": "/page/0"}))
    site.script("/page/3", Answer(302, headers={"Location": "/page/3", "Set-Cookie": "a=1"}), 200)
    fleet.crawl(FLEET_BACKOFF=0.02)
    (letter,) = crawls.letters(fleet)
    assert (letter["url"], letter["redirected_to"]) == (site.page_url(1), site.url("/moved", 1))
    assert outcome(fleet, site.page_url(2)) == ("skipped", "duplicate")
    assert site.hits("/page/3")[1].headers["Cookie"] == "a=1"
    status = crawls.status(fleet)
    assert (status["done"], status["skipped"], status["dead"]) == (2, 1, 1)
