"""What a budget does to redirects, and to jobs that the worker's code cannot run."""

import pytest

from tests.fleet.test_redeploy import RENAMED, planned
from tests.projects import project_file
from tests.support import crawls
from tests.support.site import Answer


def moved(url):
    return Answer(301, headers={"Location": url})


def linking(*urls):
    return Answer(body="<p>A page.</p>" + "".join(f'<a href="{url}">on</a>' for url in urls))


@pytest.mark.parametrize("limit", ["time", "pages_per_host"])
def test_a_later_run_fetches_redirects_whose_targets_were_left_out(fleet, site, limit):
    linked, unlinked = site.url("/linked", host=1), site.url("/unlinked", host=1)
    others = [site.url(f"/{number}", host=1) for number in range(4)]
    site.script("*", linking())
    site.script("/", linking(*others, *([linked] if limit == "time" else []), "/a", "/b"))
    site.script("/a", moved(linked))
    site.script("/b", moved(unlinked))
    fleet.write_spider(
        project_file("budget/front_page"),
        START_URL=site.url("/"),
        SCHEDULER_PERSIST=True,
        DOWNLOAD_DELAY=0,
    )
    if limit == "time":
        crawls.pause(fleet, site.host(1), "drift: title went missing")
    fleet.crawl(FLEET_BUDGET={limit: 4})
    assert site.hits("/a") and site.hits("/b") and not site.hits("/unlinked")
    fleet.run("resume", "walk", "--host", site.host(1))
    site.script("/", linking("/a", "/b"))
    fleet.crawl()
    assert {linked, unlinked} <= fleet.stored_urls()


def test_a_redirect_of_a_local_request_is_one_page(fleet, site):
    site.script("/", linking("/old"))
    site.script("/old", moved("/new"))
    site.script("/new", linking())
    fleet.write_spider(project_file("local/chain"), START_URL=site.url("/"), DOWNLOAD_DELAY=0)
    fleet.crawl(FLEET_BUDGET={"pages": 2, "pages_per_host": 2})
    assert fleet.stored_urls() == {site.url("/"), site.url("/new")}


def test_an_early_end_skips_parked_jobs(fleet, site):
    planned(fleet, site)
    fleet.write_spider(RENAMED)
    status = fleet.start_worker(FLEET_BUDGET={"time": 1}).wait()
    assert (status, crawls.letters(fleet)) == (0, [])
    assert crawls.why(fleet, site.url("/page/0"))["reason"] == "over_budget"
