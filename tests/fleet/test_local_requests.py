"""Requests that cannot be stored run on the worker that made them, and a kill loses none."""

import threading
from itertools import pairwise

from tests.projects import project_file
from tests.projects.local.unstorable import KINDS
from tests.support import crawls
from tests.support.servers import find_program, program
from tests.support.site import Answer
from tests.support.wait import wait_for

TEXT = "<p>A page.</p>"


def got(fleet):
    return {item["url"].split("/", 3)[3]: item["got"] for item in fleet.items()}


def linking(*paths):
    return Answer(body=TEXT + "".join(f'<a href="{path}">on</a>' for path in paths))


def chain(fleet, site, *paths, **settings):
    start = [site.url(path) for path in paths]
    fleet.write_spider(project_file("local/chain"), START_URL=start, FLEET_BACKOFF=0.05, **settings)


def test_every_kind_runs_again_after_a_kill(fleet, site):
    fleet.write_spider(
        project_file("local/unstorable"),
        SITE=site.url(""),
        FLEET_LEASE_SECONDS=2,
        CONCURRENT_REQUESTS_PER_DOMAIN=16,
        DOWNLOAD_DELAY=0,
        FLEET_STORE=f"sqlite:///{fleet.directory}/store.db",
        FLEET_EVIDENCE="all",
    )
    kinds, release = (*KINDS, "sitemap", "start"), threading.Event()
    sitemap = f"<urlset><url><loc>{site.url('/sitemap/last')}</loc></url></urlset>"
    site.script("*", Answer(body=TEXT))
    site.script("/sitemap.xml", Answer(body=sitemap, headers={"Content-Type": "text/xml"}))
    site.script("/partial/moved", Answer(302, headers={"Location": "/partial/last"}))
    for kind in kinds:
        site.script(f"/{kind}/last", Answer(body=TEXT, hold=release))
    first = fleet.start_worker()
    wait_for(lambda: all(site.hits(f"/{kind}/last") for kind in kinds))
    assert crawls.status(fleet)["leased"] == len(kinds) - 1
    first.kill()
    release.set()
    second = fleet.crawl()

    assert got(fleet) == {f"{kind}/last": kind for kind in kinds}
    assert len(fleet.items()) == len(kinds) and not crawls.letters(fleet)
    assert len(site.hits("/lambda/second")) == 2
    assert second.log.count("callback holds") == second.log.count("meta['loader'] holds") == 1
    assert "Traceback" not in second.log


def test_two_workers_share_the_filter_and_the_permits(fleet, site):
    site.build(pages=24, links=3)
    chain(fleet, site, "/page/0", "/page/1", "/page/2", CONCURRENT_REQUESTS=1)
    site.delay = 0.02
    workers = crawls.start_workers(fleet, 2, CONCURRENT_REQUESTS_PER_DOMAIN=1, DOWNLOAD_DELAY=0)
    assert [worker.wait() for worker in workers] == [0, 0]
    assert sorted(hit.url for hit in site.hits()) == sorted(site.urls)
    assert all(one.ended <= later.arrived + 0.01 for one, later in pairwise(site.hits()))
    assert crawls.status(fleet)["done"] == 24


def test_each_has_its_own_outcome_and_a_replay_runs_its_parent(fleet, site):
    site.script("/", linking("/flaky", "/missing", "/forbidden", "/raises", "/twin"))
    site.script("/twin", Answer(302, headers={"Location": "/flaky"}))
    site.script("/flaky", 503, Answer(body=TEXT))
    site.script("/forbidden", 403, Answer(body=TEXT))
    site.script("/raises", Answer(body=TEXT))
    chain(fleet, site, "/")
    fleet.crawl()
    assert [one["failure"] for one in crawls.letters(fleet)] == ["forbidden", "callback_error"]
    for path in ("/missing", "/twin"):
        assert crawls.why(fleet, site.url(path))["state"] == "skipped"
    assert [len(site.hits(path)) for path in ("/", "/flaky", "/raises")] == [1, 2, 1]

    assert fleet.run("dead", "replay", "chain").returncode == 0
    fleet.crawl(START_URL="")
    assert fleet.stored_urls() == {site.url(path) for path in ("/", "/flaky", "/forbidden")}
    assert [one["url"] for one in crawls.letters(fleet)] == [site.url("/raises")]
    assert len(site.hits("/")) == 2


def test_a_stopping_worker_hands_the_parent_back(fleet, site):
    site.build(pages=12, branches=1)
    release = site.hold("/page/3")
    chain(fleet, site, "/page/0")
    first = fleet.start_worker()
    site.wait_for_requests(1, "/page/3")
    first.terminate()
    first.wait_for_log("Closing spider")
    release.set()
    first.wait()
    assert (crawls.status(fleet)["queued"], crawls.status(fleet)["leased"]) == (1, 0)
    fleet.crawl()
    assert fleet.stored_urls() == site.urls


def test_parents_take_turns_at_the_limit_and_what_passes_one_is_a_dead_letter(fleet, site):
    wanted = {f"/{parent}/{number}" for parent in "ab" for number in range(15)}
    site.script("*", Answer(body=TEXT, delay=0.02))
    for parent in "ab":
        site.script(f"/{parent}", linking(*(path for path in wanted if parent in path)))
    site.script("/a/0", linking("/deep/2"))
    site.script("/deep/2", linking("/deep/3"))
    chain(fleet, site, "/a", "/b", FLEET_LOCAL_REQUESTS=20, FLEET_LOCAL_DEPTH=2, DOWNLOAD_DELAY=0)
    fleet.crawl()
    assert fleet.stored_urls() == {site.url(path) for path in {*wanted, "/a", "/b", "/deep/2"}}
    (letter,) = crawls.letters(fleet)
    assert letter["url"] == site.url("/deep/3") and "FLEET_LOCAL_DEPTH" in letter["detail"]

    fleet.crawl(START_URL=site.url("/b"), FLEET_LOCAL_REQUESTS=5)
    assert sum("FLEET_LOCAL_REQUESTS" in one["detail"] for one in crawls.letters(fleet)) == 1


def test_a_revisit_fetches_the_parent_whole_and_runs_them_again(fleet, site):
    site.script("/", Answer(body=TEXT + '<a href="/page/19">on</a>', headers={"ETag": "same"}))
    chain(fleet, site, "/", FLEET_REVISIT_AFTER=0.1, SCHEDULER_PERSIST=True)
    fleet.crawl()
    fleet.crawl()
    assert [hit.headers["If-None-Match"] for hit in site.hits("/")] == [None, None]
    assert len(site.hits("/page/19")) == 2


def test_a_worker_that_only_plans_runs_those_of_its_start(fleet, site):
    site.build(pages=40, branches=0)
    chain(fleet, site, *(f"/page/{number}" for number in range(40)), FROM_START=True)
    fleet.crawl(FLEET_ROLE="plan", FLEET_LOCAL_REQUESTS=10, DOWNLOAD_DELAY=0)
    assert fleet.stored_urls() == site.urls and not crawls.letters(fleet)


def test_a_seeds_request_is_made_again_by_the_worker_that_takes_it(fleet, site, redis_server):
    site.script("*", Answer(body=TEXT))
    fleet.write_spider(project_file("local/seeded"), MAX_IDLE_TIME_BEFORE_CLOSE=1)
    redis_server.client().lpush("seeded:start_urls", site.url("/seed"))
    fleet.crawl()
    assert got(fleet) == {"seed/a": "a", "seed/b": "b"}


def test_a_live_page_stays_open_for_the_requests_that_hold_it(fleet, site):
    find_program("chromium-headless-shell") or program("chromium")
    release = threading.Event()
    site.script("*", Answer(body=TEXT))
    site.script("/a/last", Answer(body=TEXT, hold=release))
    fleet.write_spider(
        project_file("local/live_page"),
        SITE=site.url(""),
        FLEET_LEASE_SECONDS=3,
        FLEET_BROWSER_PAGES=1,
    )
    first = fleet.start_worker()
    site.wait_for_requests(1, "/a/last")
    first.kill()
    release.set()
    fleet.crawl()
    assert got(fleet) == {"a/beside": "new", "a/last": "/a/", "b/beside": "new", "b/last": "/b/"}
