"""Workers whose code differs from that which queued a job, and state that stays on a worker."""

from tests.projects import project_file
from tests.support import crawls
from tests.support.site import Answer

OLD = project_file("local/versions")
RENAMED = OLD.replace("parse_old", "parse_new")
RULED = project_file("local/ruled")
WITH_NEW_RULE = RULED.replace(
    "# NEW RULE", 'Rule(LinkExtractor("/offer/"), "read", cb_kwargs={"kind": "offer"}),'
)


def planned(fleet, site, **settings):
    site.build(pages=30)
    fleet.write_spider(OLD, SITE=site.url(""), DOWNLOAD_DELAY=0, **settings)
    fleet.crawl(FLEET_ROLE="plan")


def test_a_rule_added_at_the_top_takes_no_queued_job(fleet, site):
    paths = [f"/{kind}/{number}" for kind in ("product", "review") for number in range(4)]
    site.script("*", Answer(body="<p>A page.</p>"))
    site.script("/", Answer(body="".join(f'<a href="{path}">on</a>' for path in paths)))
    fleet.write_spider(
        RULED.replace("    rules =", f"    start_urls = [{site.url()!r}]\n    rules =")
    )
    fleet.crawl(CLOSESPIDER_PAGECOUNT=1, CONCURRENT_REQUESTS=1)
    assert crawls.status(fleet)["queued"] > 4
    fleet.write_spider(WITH_NEW_RULE)
    fleet.crawl()
    assert {item["url"]: item["got"] for item in fleet.items()} == {
        site.url(path): path.split("/")[1] for path in paths
    }


def test_jobs_with_an_unknown_callback_are_left_to_a_worker_that_has_it(fleet, site):
    planned(fleet, site, FLEET_POOLS="default", FLEET_PARKED_TIMEOUT=0)
    release = site.hold("/page/0")
    old = fleet.start_worker(CONCURRENT_REQUESTS=1)
    site.wait_for_requests(1, "/page/0")
    fleet.write_spider(RENAMED)
    new = fleet.start_worker()
    # Those that it can run are behind the others.
    crawls.wait_for_status(fleet, lambda status: status["done"] == 10)
    release.set()
    assert (old.wait(), new.wait()) == (0, 0)
    assert fleet.stored_urls() == site.urls and not crawls.letters(fleet)
    assert 0 < new.stat("fleet/jobs/back") < 30
    assert new.log.count("no method 'parse_old'") == 1


def test_if_no_worker_has_it_the_user_is_told_and_an_alias_finishes_the_run(fleet, site):
    planned(fleet, site)
    fleet.write_spider(RENAMED)
    worker = fleet.start_worker()
    assert worker.wait() == 1
    assert "No live worker can run 20 of the jobs" in worker.log
    assert "keep the old name as an alias" in worker.log
    assert (crawls.status(fleet)["queued"], crawls.letters(fleet)) == (20, [])
    fleet.write_spider(RENAMED.replace("# ALIAS", "parse_old = parse_new"))
    fleet.crawl()
    assert fleet.stored_urls() == site.urls


def test_jobs_that_waited_in_vain_are_dead_letters_after_the_advice(fleet, site):
    planned(fleet, site)
    fleet.write_spider(RENAMED)
    log = fleet.crawl(FLEET_PARKED_TIMEOUT=0).log
    assert log.index("No live worker can run") < log.index("now a dead letter")
    assert [letter["failure"] for letter in crawls.letters(fleet)] == ["bad_request"] * 20


def test_state_on_the_spider_degrades_a_run_that_had_two_workers(fleet, site):
    fleet.write_spider(
        project_file("local/stateful"),
        SITE=site.url(""),
        FLEET_LEASE_SECONDS=1,
        FLEET_LOCAL_STATE="errors",
    )
    release = site.hold("/page/1")
    first = fleet.start_worker()
    site.wait_for_requests(1, "/page/1")
    first.kill()
    release.set()
    fleet.crawl()
    (reason,) = [one for one in fleet.status()["reasons"] if "self." in one]
    assert fleet.status()["verdict"] == "degraded" and not fleet.items()
    assert reason.startswith("The spider changed self.found while") and "cb_kwargs" in reason

    fleet.crawl()
    assert fleet.status()["verdict"] == "ok" and fleet.items()
