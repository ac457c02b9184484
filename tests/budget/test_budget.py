"""``FLEET_BUDGET``, with real workers."""

import re
import time
from collections import Counter

import pytest
from scrapy.settings import Settings

from crawler.config.table import FleetSettings
from crawler.errors import ConfigError
from tests.projects import project_file
from tests.support import crawls
from tests.support.site import Answer
from tests.support.wait import wait_for


@pytest.fixture
def broad(fleet, site):
    site.script("*", Answer(200, "a page"))
    fleet.write_spider(project_file("budget/broad"), SITE=site.url(""), FLEET_LEASE_SECONDS=2)


def pages_by_host(site):
    return Counter(path.split("/")[1] for path in {hit.path for hit in site.hits()})


def last_run(fleet):
    return fleet.json_lines("runs", fleet.name)[0]


def crawl_with_a_kill(fleet, site, **settings):
    workers = crawls.start_workers(fleet, 3, **settings)
    site.wait_for_requests(60)
    workers[0].kill()
    assert [worker.wait() for worker in workers[1:]] == [0, 0]


@pytest.mark.usefixtures("broad")
def test_five_traps_among_200_hosts_keep_to_their_budget_through_a_kill(fleet, site):
    fleet.settings |= {"HOSTS": 200, "TRAPS": 5, "FLEET_BUDGET": {"pages_per_host": 40}}
    crawl_with_a_kill(fleet, site)
    assert pages_by_host(site) == {f"h{n}": 40 if n < 5 else 3 for n in range(200)}
    assert fleet.stored_urls() == {hit.url for hit in site.hits()}
    run = last_run(fleet)
    assert (run["verdict"], run["complete"], run["jobs"]["done"]) == ("stopped", False, 785)
    # 40 pages link to 200, of which 39 were fetched.
    assert run["jobs"]["skipped_by_reason"] == {"over_budget": 5 * 161}
    hosts = ", ".join(f"h{n} (161 left out)" for n in range(5))
    assert run["reasons"] == [f"The budget of 40 pages_per_host is spent on {hosts}."]


@pytest.mark.parametrize("any_redis", ["single", "cluster"], indirect=True)
@pytest.mark.usefixtures("any_redis", "broad")
def test_the_pages_of_all_hosts_are_exact_through_a_kill(fleet, site):
    budget = {"pages": 250, "pages_per_host": 100}
    fleet.settings |= {"HOSTS": 12, "TRAPS": 4, "FLEET_BUDGET": budget}
    site.script("/h0/1", 503, Answer(200, "a page"))
    crawl_with_a_kill(fleet, site, ROBOTSTXT_OBEY=True, FLEET_BACKOFF=0.05)
    assert pages_by_host(site).total() == len(fleet.stored_urls()) == 250
    assert max(pages_by_host(site).values()) <= 100
    run = last_run(fleet)
    assert (run["verdict"], run["reasons"][0]) == ("stopped", "The budget of 250 pages is spent.")


@pytest.mark.usefixtures("broad")
def test_requests_that_stay_on_their_worker_are_charged_too(fleet, site):
    fleet.crawl(HOSTS=2, TRAPS=1, LOCAL=1, FLEET_BUDGET={"pages_per_host": 9})
    assert pages_by_host(site) == {"h0": 9, "h1": 3}


@pytest.mark.usefixtures("broad")
def test_a_start_without_end_is_ended(fleet, site):
    fleet.crawl(FLEET_BUDGET={"pages": 5})
    assert pages_by_host(site).total() == 5
    assert last_run(fleet)["reasons"] == ["The budget of 5 pages is spent."]


def test_a_budget_that_is_enough_leaves_no_trace(fleet, site):
    site.build(pages=20, links=3)
    fleet.crawl(FLEET_BUDGET={"pages": 20, "pages_per_host": 20, "time": "1h"})
    run = last_run(fleet)
    assert (run["verdict"], run["complete"], fleet.stored_urls()) == ("ok", True, site.urls)


def test_a_redirect_is_one_page_and_counts_for_the_host_that_it_leads_to(fleet, site):
    site.build(pages=4, branches=3)
    site.script("/page/1", Answer(301, headers={"Location": "/moved"}))
    site.script("/page/2", Answer(301, headers={"Location": site.url("/away", host=1)}))
    site.script("/away", Answer(200, '<a href="/1">1</a><a href="/2">2</a><a href="/3"></a>'))
    site.script("*", Answer(200, '<a href="/4">4</a>'), host=1)
    site.script("/moved", Answer(200, "here"))
    fleet.crawl(FLEET_BUDGET={"pages_per_host": 4})
    assert site.url("/moved") in fleet.stored_urls()
    assert sorted(hit.path for hit in site.hits(host=1)) == ["/1", "/2", "/3", "/away"]
    assert crawls.why(fleet, site.url("/4", host=1))["reason"] == "over_budget"


def test_a_resumed_run_keeps_its_budget_and_what_was_left_out_is_not_gone(fleet, site):
    site.build(pages=12, branches=1)
    fleet.settings["FLEET_STORE"] = "sqlite:///"
    fleet.crawl()
    fleet.crawl(FLEET_BUDGET={"pages": 7}, CLOSESPIDER_PAGECOUNT=2)
    fleet.crawl()
    run = last_run(fleet)
    assert (run["verdict"], run["records"]["seen"], run["records"]["gone"]) == ("stopped", 7, 0)
    assert fleet.json_lines("diff", "walk") == []


def test_revisits_are_charged_and_those_left_out_come_first_in_the_next_run(fleet, site):
    site.build(pages=6)
    fleet.settings |= {"FLEET_REVISIT_AFTER": 0.01, "SCHEDULER_PERSIST": True}
    fleet.crawl()
    for fetched in (9, 12):
        fleet.crawl(FLEET_BUDGET={"pages": 3})
        assert len(site.hits()) == fetched
    assert Counter(hit.url for hit in site.hits()) == dict.fromkeys(site.urls, 2)


def pause_for_drift(fleet, site):
    """The first page is held until its host is paused, as the guard would pause it."""
    release = site.hold("/page/0")
    worker = fleet.start_worker()
    site.wait_for_requests(1)
    crawls.pause(fleet, site.host(0), "drift: title went missing")
    release.set()
    return worker


@pytest.mark.parametrize(
    ("budget", "reason"),
    [
        ({"pages": 6}, "The budget of 6 pages is spent."),
        ({"pages_per_host": 6}, "6 pages_per_host is spent on 127.0.0.1 (paused for drift)."),
        ({"time": 2}, "The budget of time, 0:00:02, is spent."),
    ],
)
def test_a_spent_budget_ends_a_run_that_is_paused_for_drift(fleet, site, budget, reason):
    fleet.settings["FLEET_BUDGET"] = budget
    assert pause_for_drift(fleet, site).wait() == 0
    run = last_run(fleet)
    assert (run["verdict"], run["jobs"]["skipped_by_reason"]) == ("stopped", {"over_budget": 5})
    assert [reason in one for one in run["reasons"]] == [True]


def test_a_pause_stands_while_the_budget_lasts(fleet, site):
    fleet.settings["FLEET_BUDGET"] = {"pages": 20, "pages_per_host": 20}
    worker = pause_for_drift(fleet, site)
    crawls.wait_for_status(fleet, lambda status: status["queued"] == 5)
    later = time.monotonic() + 3
    wait_for(lambda: time.monotonic() > later, 10, "twice the time for which a run may stand still")
    assert fleet.run("resume", "walk", "--host", site.host(0)).returncode == 0
    assert worker.wait() == 0
    assert fleet.stored_urls() == site.urls


def test_a_lasting_seen_set_does_not_keep_what_a_budget_left_out(fleet, site):
    site.build(pages=11, branches=10)
    fleet.write_spider(project_file("budget/front_page"), SCHEDULER_PERSIST=True)
    fleet.settings["FLEET_BUDGET"] = {"pages": 5, "time": 2}
    assert pause_for_drift(fleet, site).wait() == 0
    assert fleet.run("resume", "walk", "--host", site.host(0)).returncode == 0
    del fleet.settings["FLEET_BUDGET"]
    fleet.crawl()
    assert fleet.stored_urls() == site.urls


def test_seeds_that_a_spent_budget_has_not_reached_stay_in_their_list(fleet, site, redis_server):
    site.script("*", Answer(200, "a page"))
    fleet.write_spider(project_file("seeded"))
    redis = redis_server.client()
    redis.rpush("seeded:start_urls", *(site.url(f"/{n}") for n in range(5000)))
    fleet.crawl(FLEET_BUDGET={"pages": 3})
    jobs, left = last_run(fleet)["jobs"], redis.llen("seeded:start_urls")
    assert (jobs["done"], jobs["skipped"] + left) == (3, 4997)
    assert left >= 2500


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ('{"page": 5}', "FLEET_BUDGET has 'page'. Its keys are: pages, pages_per_host, time."),
        ('{"pages": 0}', "FLEET_BUDGET.pages is 0. Set it to a number of at least 1."),
        ('{"pages_per_host": 1.5}', "Set it to a whole number."),
        ('{"time": "soon"}', "FLEET_BUDGET.time is 'soon'."),
        ("1000", "FLEET_BUDGET must be a dict"),
    ],
)
def test_a_wrong_budget_is_refused(value, complaint):
    with pytest.raises(ConfigError, match=re.escape(complaint)):
        FleetSettings(Settings({"FLEET_BUDGET": value})).check()
