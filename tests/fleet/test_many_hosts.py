"""What a worker keeps for each host that it has crawled."""

import gc
import weakref

from crawler.scheduling.garbage import FAILURES_A_COLLECTION, FailureGarbage
from tests.projects import project_file
from tests.support.site import MAX_HOSTS, Answer


def test_slots_cookies_and_robots_rules_do_not_pile_up(fleet, site):
    site.robots = "User-agent: *\nDisallow: /private"
    site.script("/robots.txt", Answer(body="User-agent: *\nDisallow: /"), host=7)
    site.script("*", Answer(body="<p>A page</p>", headers={"Set-Cookie": "visitor=1"}))
    urls = [site.url("/", host) for host in range(MAX_HOSTS)]
    fleet.write_spider(project_file("fleet/many_hosts"), URLS=urls, ROBOTSTXT_OBEY=True)
    worker = fleet.crawl()
    assert fleet.stored_urls() == set(urls) - {urls[7]}
    assert worker.stat("kept/slots") <= 5
    assert worker.stat("kept/robots") <= 1
    assert (worker.stat("kept/parsers"), worker.stat("kept/domains")) == (2, 10)


def test_a_cookie_that_is_in_use_outlasts_other_sites_newer_ones(fleet, site):
    site.script("/account", Answer(body="<p>Welcome</p>", headers={"Set-Cookie": "user=1"}))
    site.script("/", Answer(body="<p>A page</p>", headers={"Set-Cookie": "visitor=1"}))
    site.script("*", Answer(body="<p>Your account</p>"))
    urls = [site.url("/", host) for host in range(1, 11)]
    fleet.write_spider(project_file("fleet/signed_in"), ACCOUNT=site.url("/account"), URLS=urls)
    worker = fleet.crawl()
    visits = [hit for at in range(1, 11) for hit in site.hits(f"/account/{at}")]
    assert [hit.headers["Cookie"] for hit in visits] == ["user=1"] * 10
    assert worker.stat("fleet/cookies_dropped") == 6
    assert worker.log.count("cookies outside sessions") == 1


def test_many_failures_have_their_old_cycles_collected():
    class Cycle(Exception):
        pass

    error, garbage = Cycle(), FailureGarbage()
    error.__cause__, left = error, weakref.ref(error)
    gc.collect()
    del error
    for _ in range(FAILURES_A_COLLECTION):
        assert left()
        garbage.note_failure()
    assert left() is None
