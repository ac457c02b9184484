"""A job that is redirected to a URL which was seen is a duplicate only if that one delivered."""

import threading

import pytest

from tests.projects import project_file
from tests.support import crawls
from tests.support.site import Answer

LISTED = project_file("fleet/listed")
CHALLENGE = "<html><head><title>Just a moment...</title></head></html>"


def to(url, status=302):
    return Answer(status, headers={"Location": url})


def listed(fleet, urls, **settings):
    fleet.write_spider(LISTED, URLS={url: {} for url in urls}, FLEET_BACKOFF=0.02, **settings)


def outcome(fleet, url):
    why = crawls.why(fleet, url)
    return why["state"], why.get("failure") or why.get("reason")


def pages(fleet):
    return sorted(item["url"] for item in fleet.items() if "errback" not in item)


def test_jobs_that_lead_to_one_bot_check_die_with_it_and_are_replayed_from_their_own_urls(
    fleet, site, any_redis
):
    urls = [site.url(f"/p/{number}", number % 5) for number in range(20)]
    site.script("*", to(site.url("/check", 9)))
    site.script("/check", Answer(body=CHALLENGE, hold=(release := threading.Event())))
    listed(fleet, urls, FLEET_LEASE_SECONDS=2)
    first = fleet.start_worker()
    crawls.wait_for_status(fleet, lambda status: status["following"] == 19)
    assert crawls.status(fleet)["skips"] == {}
    assert "following" in {outcome(fleet, url)[0] for url in urls[:2]}
    first.kill()
    release.set()
    assert fleet.start_worker().wait() == 1
    letters = crawls.letters(fleet)
    assert [letter["url"] for letter in letters] == sorted(urls)
    assert {letter["failure"] for letter in letters} == {"challenge"}
    assert crawls.status(fleet)["skips"] == {}
    assert len(site.hits("/check")) <= 2

    site.script("*", 200)
    listed(fleet, [])
    assert fleet.run("dead", "replay", fleet.name).returncode == 0
    fleet.crawl()
    assert (pages(fleet), crawls.letters(fleet)) == (sorted(urls), [])


@pytest.mark.parametrize("late", [False, True], ids=["target in flight", "target ended"])
def test_each_end_of_a_target_is_shared(fleet, site, late):
    # The target's answers, and what becomes of two jobs that are redirected to it.
    cases = {
        "/fine": ([503, 200], ("skipped", "duplicate")),
        "/missing": ([404], ("skipped", "not_found")),
        "/broken": ([500], ("dead", "server_error")),
        "/raises": ([200], ("dead", "callback_error")),
        "/moved": ([301], ("dead", "forbidden")),
        "/away": ([302], ("dead", "forbidden")),
    }
    release, sources, targets = threading.Event(), {}, []
    site.script("/end", 403)
    for host, (path, (statuses, expected)) in enumerate(cases.items()):
        answers = [to("/end", status) for status in statuses]
        answers[0].hold = None if late else release
        site.script(path, *answers)
        targets.append(site.url(path, host))
        for name in "ab":
            redirect = Answer(302, headers={"Location": path}, hold=release if late else None)
            site.script(f"/{name}/{host}", redirect)
            sources[site.url(f"/{name}/{host}", host)] = expected
    listed(fleet, [*targets, *sources], RETRY_TIMES=1, CONCURRENT_REQUESTS=64)
    worker = fleet.start_worker()
    if late:
        crawls.wait_for_status(fleet, lambda s: s["done"] + s["skipped"] + s["dead"] == len(cases))
    else:
        crawls.wait_for_status(fleet, lambda status: status["following"] == len(sources))
    release.set()
    assert worker.wait() == 0
    assert {url: outcome(fleet, url) for url in sources} == sources
    assert pages(fleet) == [site.url("/fine")]
    # A temporary redirect may depend on who asks.
    assert [len(site.hits(path)) for path in ("/moved", "/away", "/end")] == [1, 3, 2]


def test_jobs_that_pass_through_one_url_and_come_back_are_no_duplicates(fleet, site):
    urls = [site.url("/a"), site.url("/b")]
    site.script("/a", to("/consent"), 200)
    site.script(
        "/b",
        Answer(302, headers={"Location": "/consent"}, hold=(release := threading.Event())),
        200,
    )
    site.script("/consent", to("/a"), to("/b"))
    listed(fleet, urls)
    worker = fleet.start_worker()
    crawls.wait_for_status(fleet, lambda status: status["done"] == 1)
    release.set()
    assert worker.wait() == 0
    assert pages(fleet) == urls


def test_two_jobs_that_redirect_to_each_other_are_a_loop(fleet, site):
    site.script("/a", to("/b", 301))
    site.script("/b", to("/a", 301))
    listed(fleet, urls := [site.url("/a"), site.url("/b")], REDIRECT_MAX_TIMES=4)
    assert fleet.start_worker().wait() == 1
    assert [outcome(fleet, url) for url in urls] == [("dead", "redirect_loop")] * 2


def test_a_replay_tries_the_target_again_and_a_purged_letter_is_not_done(fleet, site):
    site.build(2)
    site.script("/page/1", 403)
    site.script("/refused", 403)
    site.script("/a", to("/page/1"))
    site.script("/b", to("/page/1"))
    last = site.hold("/page/0")
    listed(fleet, [site.url(path) for path in ("/a", "/b", "/refused", "/page/0")])
    worker = fleet.start_worker()
    crawls.wait_for_status(fleet, lambda status: status["dead"] == 3)
    assert fleet.run("dead", "purge", "--yes", fleet.name, site.url("/refused")).returncode == 0
    site.script("/page/1", 200)
    assert fleet.run("dead", "replay", fleet.name).returncode == 0
    last.set()
    assert worker.wait() == 0
    assert pages(fleet) == sorted(site.urls)
    assert crawls.status(fleet)["skips"] == {"duplicate": 1}
    assert outcome(fleet, site.url("/refused")) == ("purged", "forbidden")
    assert "purged" in fleet.run("why", fleet.name, site.url("/refused")).stdout


def test_links_that_scrapy_drops_are_counted_once_for_the_run(fleet, site):
    links = ["/page/1", site.url("/", 1), site.url("/", 2), "/" + "x" * 200]
    site.script("/page/0", Answer(body="".join(f'<a href="{link}">more</a>' for link in links)))
    site.script("/page/1", Answer(body='<a href="/page/2">deep</a><a href="/page/3">deep</a>'))
    fleet.write_spider(project_file("fleet/onsite"), DEPTH_LIMIT=1, URLLENGTH_LIMIT=100)
    fleet.settings["ITEM_PIPELINES"]["project.spider.FailsOnce"] = 100
    fleet.crawl(FLEET_BACKOFF=0.02)
    assert len(site.hits()) == 4
    assert crawls.status(fleet)["dropped_links"] == {"offsite": 3, "depth": 2, "url_length": 1}
