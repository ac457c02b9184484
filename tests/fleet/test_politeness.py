"""What a host sees of a fleet."""

from email.utils import formatdate
from itertools import pairwise

import pytest

from tests.projects import project_file
from tests.support import crawls
from tests.support.site import Answer

#: How much later than its permit a request may reach the site on a loaded machine.
SLACK = 0.15


def arrivals(hits):
    return [hit.arrived for hit in hits]


def most_within(times, seconds):
    return max(sum(start <= time < start + seconds for time in times) for start in times)


def assert_spaced(hits, gap):
    """Over every stretch of requests, so that one late arrival does not look like a burst."""
    times = arrivals(hits)
    for first, start in enumerate(times):
        for count, time in enumerate(times[first:]):
            assert time - start >= count * gap - 2 * SLACK


def test_four_workers_load_a_host_as_one_would(fleet, site):
    site.build(18, branches=17)
    site.delay = 0.7
    workers = crawls.start_workers(fleet, 4, DOWNLOAD_DELAY=0.5, CONCURRENT_REQUESTS_PER_DOMAIN=2)
    assert [worker.wait() for worker in workers] == [0] * 4
    assert len(site.hits()) == 18
    assert most_within(arrivals(site.hits()), 5) <= 11
    assert site.peak_concurrency() == 2
    assert "sends each host 2 at a time, 0.5 s apart" in workers[0].log


def test_workers_share_a_hosts_concurrency_and_its_work(fleet, site):
    # A worker with room for all three permits may keep them. At this pace it leases little ahead.
    site.build(40)
    site.delay = 0.3
    fleet.settings["CONCURRENT_REQUESTS"] = 2
    workers = crawls.start_workers(fleet, 3, CONCURRENT_REQUESTS_PER_DOMAIN=3)
    assert [worker.wait() for worker in workers] == [0] * 3
    assert site.peak_concurrency() == 3
    assert sum("'fleet/jobs/done'" in worker.log for worker in workers) > 1


def test_overrides_and_slots_limit_their_hosts_and_leave_the_others(fleet, site):
    fleet.write_spider(
        project_file("fleet/slots"),
        FLEET_HOSTS={
            "127.0.0.2": {"delay": "400ms", "jitter": 0},
            "HTTP://127.0.0.3/": {"rate": 2, "burst": 3},
        },
        DOWNLOAD_SLOTS={"pair": {"delay": 0.2, "jitter": 0}},
    )
    fleet.crawl()
    assert_spaced(site.hits(host=1), 0.4)
    assert_spaced(site.hits(host=2)[2:], 0.5)
    assert_spaced([hit for hit in site.hits() if hit.host > "127.0.0.3"], 0.2)
    assert site.hits(host=0)[-1].arrived < site.hits(host=1)[-1].arrived


def test_jobs_keep_their_spacing_after_a_stall(fleet, site):
    fleet.write("project/slow.py", project_file("fleet/gathers"))
    site.build(9, branches=8)
    fleet.settings["DOWNLOADER_MIDDLEWARES"] = {"project.slow.Gathers": 500}
    fleet.crawl(DOWNLOAD_DELAY=0.3, DOWNLOAD_DELAY_JITTER=0)
    assert len(site.hits()) == 9
    assert_spaced(site.hits(), 0.3)


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_no_request_reaches_a_host_during_its_retry_after(fleet, site, form):
    site.build(30, branches=29)
    headers = {"Retry-After": "3"}
    if form == "date":
        # By a server's clock that is far off.
        headers = {
            "Date": formatdate(1e9, usegmt=True),
            "Retry-After": formatdate(1e9 + 3, usegmt=True),
        }
    site.script("/page/4", Answer(429, headers=headers), 200)
    fleet.settings |= {"DOWNLOAD_DELAY": 0.1, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    workers = crawls.start_workers(fleet, 2 if form == "seconds" else 1)
    assert {worker.wait() for worker in workers} == {0}
    refused = site.hits("/page/4")[0].ended
    assert not [hit for hit in site.hits() if refused < hit.arrived < refused + 2.99]
    assert fleet.stored_urls() == site.urls


def test_jobs_that_are_already_leased_obey_a_later_retry_after(fleet, site):
    fleet.write("project/slow.py", project_file("fleet/lingers"))
    site.build(6)
    site.script("/page/1", Answer(503, headers={"Retry-After": "3"}), 200)
    fleet.settings["DOWNLOADER_MIDDLEWARES"] = {"project.slow.Lingers": 500}
    workers = crawls.start_workers(fleet, 2)
    assert [worker.wait() for worker in workers] == [0, 0]
    refused = site.hits("/page/1")[0].ended
    assert not [hit for hit in site.hits() if refused + 0.5 < hit.arrived < refused + 2.99]
    assert fleet.stored_urls() == site.urls


def test_a_bare_429_slows_the_host_which_then_recovers(fleet, site):
    site.build(70, branches=69)
    site.script("/page/2", 429, 200)
    fleet.crawl(CONCURRENT_REQUESTS_PER_DOMAIN=1, FLEET_BACKOFF=0.1)
    times = arrivals(site.hits())
    assert times[7] - times[2] > 1.5
    assert min(later - earlier for earlier, later in pairwise(times[-10:])) < 0.1
    assert fleet.stored_urls() == site.urls


def test_autothrottle_steers_the_shared_delay_by_latency(fleet, site):
    site.build(8, branches=7)
    site.delay = 0.2
    fleet.crawl(
        AUTOTHROTTLE_ENABLED=True,
        AUTOTHROTTLE_START_DELAY=0.01,
        AUTOTHROTTLE_TARGET_CONCURRENCY=0.5,
        DOWNLOAD_DELAY_JITTER=0,
    )
    assert_spaced(site.hits(), 0.4)


def test_robots_txt_is_fetched_once_obeyed_and_paces_the_fleet(fleet, site):
    site.build(8, branches=7)
    site.robots = "User-agent: *\nDisallow: /page/3\nCrawl-delay: 0.4\n"
    workers = crawls.start_workers(fleet, 3, ROBOTSTXT_OBEY=True)
    assert [worker.wait() for worker in workers] == [0] * 3
    assert len(site.hits("/robots.txt")) == 1
    assert fleet.stored_urls() == site.urls - {site.page_url(3)}
    assert_spaced(site.requests, 0.4)
    why = crawls.why(fleet, site.page_url(3))
    assert (why["state"], why["reason"]) == ("skipped", "robots")


def test_why_gives_the_reason_for_a_skip_whose_history_is_gone(fleet, site, redis_server):
    site.build(4)
    site.robots = "User-agent: *\nDisallow: /page/3\n"
    site.script("/page/2", Answer(302, headers={"Location": "/gone"}))
    site.script("/gone", 404)
    fleet.crawl(ROBOTSTXT_OBEY=True)
    # As 10,000 later skips would.
    for node in redis_server.primaries:
        for key in node.ask("KEYS", "*:skips"):
            node.ask("DEL", key)
    urls = [*map(site.page_url, (1, 2, 3)), site.url("/gone")]
    reasons = [crawls.why(fleet, url).get("reason") for url in urls]
    assert reasons == [None, "not_found", "robots", "not_found"]
    assert fleet.run("why", "walk", urls[2]).stdout == f"{urls[2]} was skipped: robots.\n"


def test_a_failing_robots_txt_holds_the_host_and_a_403_allows_it(fleet, site):
    site.build(4)
    site.script("/robots.txt", 503, 500, Answer(302, headers={"Location": "/rules"}))
    site.script("/rules", 403)
    fleet.crawl(
        ROBOTSTXT_OBEY=True, RETRY_TIMES=0, FLEET_HOST_GIVE_UP=4, CONCURRENT_REQUESTS_PER_DOMAIN=1
    )
    assert [hit.path for hit in site.requests[:4]] == ["/robots.txt"] * 3 + ["/rules"]
    assert fleet.stored_urls() == site.urls


def test_a_crawl_that_robots_txt_refuses_says_why_and_exits_1(fleet, site):
    site.robots = "# Terms: https://example.com/terms\nUser-agent: Scrapy\nDisallow: /\n"
    refused = fleet.start_worker(ROBOTSTXT_OBEY=True)
    assert refused.wait() == 1
    for words in ("User-agent: Scrapy, Disallow: /", "https://example.com/terms", "USER_AGENT"):
        assert words in refused.log
    assert not site.hits()
    fleet.environment["USER_AGENT"] = "permitted-bot"
    fleet.crawl(ROBOTSTXT_OBEY=True)
    assert fleet.stored_urls() == site.urls


def test_an_open_breaker_spends_no_attempts_and_leaves_other_hosts_alone(fleet, site):
    site.build(61, hosts=2, branches=60)
    site.script("*", 503, host=1)
    worker = fleet.start_worker(CONCURRENT_REQUESTS_PER_DOMAIN=1, RETRY_TIMES=1, FLEET_BACKOFF=1)
    crawls.wait_for_status(
        fleet,
        lambda s: s["done"] == 31 and "breaker open" in [h["reason"] for h in s["held_hosts"]],
    )
    assert len(site.hits(host=1)) < 10
    site.script("*", 200, host=1)
    assert worker.wait() == 0
    assert fleet.stored_urls() == site.urls


def test_a_host_that_stays_dead_ends_as_dead_letters(fleet, site):
    site.build(81, hosts=2, branches=80)
    site.script("*", Answer(drop=True), host=1)
    fleet.crawl(CONCURRENT_REQUESTS_PER_DOMAIN=1, FLEET_HOST_GIVE_UP=2, FLEET_BACKOFF=0.1)
    letters = crawls.letters(fleet)
    assert len(letters) == 40
    # Only the few jobs that opened the breaker, or probed it, were tried at all.
    assert sum((one["failure"], one["attempts"]) == ("host_down", 0) for one in letters) >= 25
    assert len(site.hits(host=1)) < 25


def test_a_redirect_and_an_inline_download_need_their_hosts_permit(fleet, site):
    fleet.write_spider(
        project_file("fleet/inline"),
        FLEET_HOSTS={"127.0.0.2": {"delay": 0.3, "jitter": 0, "concurrency": 1}},
    )
    for n in range(4):
        site.script(f"/go/{n}", Answer(302, headers={"Location": site.url(f"/page/{n}", 1)}))
    site.script("/page/2?x", 500, 200)
    fleet.crawl()
    assert [item["extra"] for item in fleet.items()] == [200] * 4
    assert_spaced(site.hits(host=1), 0.3)
    assert crawls.status(fleet)["done"] == 4


def test_a_paused_host_waits_while_the_others_go_on(fleet, site):
    site.build(21, hosts=2, branches=20)
    assert fleet.run("pause", "walk", "--host", "127.0.0.2").returncode == 0
    worker = fleet.start_worker()
    crawls.wait_for_status(fleet, lambda status: status["done"] == 11)
    assert "Paused: 127.0.0.2" in fleet.run("status", "walk").stdout
    assert crawls.why(fleet, site.page_url(1))["state"] == "queued"
    assert not site.hits(host=1)
    assert fleet.run("resume", "walk", "--host", "127.0.0.2").returncode == 0
    assert worker.wait() == 0
    assert fleet.stored_urls() == site.urls
