"""Jobs that are cut short, or that wait for another job which will not run."""

import pytest

from tests.fleet.test_redeploy import RENAMED, planned
from tests.projects import project_file
from tests.support import crawls
from tests.support.site import Answer
from tests.support.wait import wait_for


@pytest.fixture
def cut_short(fleet, site):
    site.script("*", Answer(body="<p>A page.</p>"))
    fleet.write_spider(project_file("fleet/cut_short"), DOWNLOAD_DELAY=0)
    fleet.settings["ITEM_PIPELINES"] |= {"project.spider.Duplicates": 1, "project.spider.Stalls": 2}


def endings(fleet):
    return {letter["url"]: letter["failure"] for letter in crawls.letters(fleet)}


@pytest.mark.usefixtures("cut_short")
def test_an_item_that_an_expired_lease_left_in_a_filter_is_reported(fleet, site):
    fleet.settings["URLS"] = [site.url("/stalls"), site.url("/unwanted"), site.url("/")]
    fleet.start_worker(FLEET_LEASE_SECONDS=2, FLEET_LEASE_MAX=3).wait()
    assert endings(fleet) == {site.url("/stalls"): "pipeline_error"}


@pytest.mark.usefixtures("cut_short")
def test_a_job_waits_for_the_items_of_its_attempt_whose_lease_was_lost(fleet, site, redis_server):
    fleet.settings["URLS"] = [site.url("/stalls")]
    worker = fleet.start_worker(LOG_LEVEL="DEBUG")
    wait_for((fleet.directory / "stalled").exists)
    client = redis_server.client()
    client.delete(*client.scan_iter("*:session:*"))
    worker.wait_for_log("Dropped: duplicate")
    (fleet.directory / "fail").touch()
    worker.wait()
    assert endings(fleet) == {site.url("/stalls"): "pipeline_error"}


@pytest.mark.usefixtures("cut_short")
@pytest.mark.parametrize("parent", ["a page", "start()"])
def test_a_local_request_that_hangs_is_the_only_loss_and_hangs_once(fleet, site, parent):
    site.script("/", Answer(body='<a href="/hangs">a</a><a href="/fine">b</a>'))
    urls = [site.url("/hangs"), site.url("/fine")]
    fleet.settings |= {"URLS": [site.url("/")]} if parent == "a page" else {"LOCAL_URLS": urls}
    fleet.settings |= {"FLEET_LEASE_SECONDS": 3, "FLEET_BLOCK_MAX": 2}
    assert fleet.start_worker().wait() == 3
    assert fleet.start_worker().wait() != 3
    assert endings(fleet) == {site.url("/hangs"): "hung"}
    assert site.url("/fine") in fleet.stored_urls()


@pytest.mark.usefixtures("cut_short")
def test_a_redirect_to_a_page_that_a_budget_left_out_is_no_duplicate(fleet, site):
    def moved(url):
        return Answer(301, headers={"Location": url})

    site.script("/old", moved(site.url("/left-out", host=1)))
    site.script("/older", moved(site.url("/old")))
    fleet.settings["URLS"] = [site.url("/old"), site.url("/older")]
    fleet.settings["URLS"] += [site.url(path, host=1) for path in ("/1", "/2")]
    fleet.crawl(FLEET_BUDGET={"pages_per_host": 2})
    (run,) = fleet.json_lines("runs", fleet.name)
    assert set(run["jobs"]["skipped_by_reason"]) == {"over_budget"}


def test_a_redirect_to_a_parked_job_does_not_keep_the_user_from_being_told(fleet, site):
    planned(fleet, site)
    site.script("/page/29", Answer(301, headers={"Location": "/page/0"}))
    fleet.write_spider(RENAMED)
    worker = fleet.start_worker()
    assert worker.wait(40) == 1
    assert "They are still queued" in worker.log
