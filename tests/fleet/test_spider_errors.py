"""An error of the spider or a pipeline repeats nothing that does harm, and loses no item."""

from collections import Counter

import pytest

from tests.projects import project_file
from tests.support import crawls

ERRS = project_file("fleet/errs")


def requesting(fleet, *requests, **settings):
    fleet.write_spider(ERRS, REQUESTS=requests, FLEET_BACKOFF=0.02, RETRY_TIMES=2, **settings)


def test_an_error_sends_no_post_and_yields_no_item_again(fleet, site):
    # How often it is sent, how many items get through, and the class of its dead letter.
    cases = {
        ("POST", "/post/raises-late"): (1, 2, "callback_error"),
        ("POST", "/post/raises-early"): (1, 0, "callback_error"),
        ("PATCH", "/patch/hiccup"): (1, 1, "pipeline_error"),
        ("GET", "/get/raises-late"): (1, 2, "callback_error"),
        ("GET", "/get/raises-early"): (3, 0, "callback_error"),
        ("PUT", "/put/hiccup"): (2, 3, None),
    }
    site.script("*", 200)
    requesting(fleet, *((method, site.url(path)) for method, path in cases))
    fleet.settings["ITEM_PIPELINES"]["project.spider.FailsOnce"] = 200
    fleet.crawl()
    items = Counter(item["url"] for item in fleet.items())
    letters = {letter["url"]: letter for letter in crawls.letters(fleet)}
    for (_, path), expected in cases.items():
        failure = letters.get(site.url(path), {}).get("failure")
        assert (len(site.hits(path)), items[site.url(path)], failure) == expected, path
    assert "would send the POST again" in letters[site.url("/post/raises-early")]["detail"]


def test_an_item_that_a_filter_of_duplicates_takes_from_a_retry_is_not_lost(fleet, site):
    site.script("*", 200)
    requesting(fleet, ("GET", site.url("/hiccup")))
    pipelines = fleet.settings["ITEM_PIPELINES"]
    pipelines |= {"project.spider.Duplicates": 100, "project.spider.FailsOnce": 200}
    assert fleet.start_worker().wait() == 1
    (letter,) = crawls.letters(fleet)
    assert (letter["failure"], crawls.status(fleet)["skips"]) == ("pipeline_error", {})
    assert "the database is away" in letter["history"][0]["detail"]

    del pipelines["project.spider.FailsOnce"]
    requesting(fleet)
    assert fleet.run("dead", "replay", fleet.name).returncode == 0
    fleet.crawl()
    assert {item["number"] for item in fleet.items()} == {1, 2}
    assert not crawls.letters(fleet)


def test_a_spiders_own_retries_end_although_downloads_fail_in_between(fleet, site):
    site.script("/not-ready", *[503, 200] * 20)
    requesting(fleet, ("GET", site.url("/not-ready")))
    fleet.crawl(RETRY_TIMES=3)
    assert len(site.hits()) == 6


def test_an_errback_gets_the_error_from_which_a_failure_was_raised(fleet, site):
    requesting(fleet, ("GET", site.start_url))
    fleet.start_worker(DOWNLOADER_MIDDLEWARES={"project.spider.BrokenRoute": 500}).wait()
    assert [item["errback"] for item in fleet.items()] == ["ConnectionResetError"]
    assert [letter["failure"] for letter in crawls.letters(fleet)] == ["proxy_error"]


def test_a_failed_start_closes_as_start_error(fleet, site):
    requesting(fleet, ("GET", site.start_url), START="raises")
    worker = fleet.start_worker()
    assert worker.wait() == 1
    assert "'finish_reason': 'start_error'" in worker.log
    assert worker.stat("spider_exceptions/count") == worker.stat("spider_exceptions/KeyError") == 1
    assert fleet.stored_urls() == {site.start_url}


@pytest.mark.parametrize(("how", "reason"), [("closes", "enough"), ("stops", "shutdown")])
def test_start_may_close_its_spider(fleet, site, how, reason):
    requesting(fleet, ("GET", site.start_url), START=how)
    worker = fleet.start_worker()
    assert worker.wait(30) == 0
    assert f"'finish_reason': '{reason}'" in worker.log
