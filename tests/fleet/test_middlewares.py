"""A project's own middlewares and pipelines cannot make the fleet lose a job or hang."""

from tests.projects import project_file
from tests.support import crawls
from tests.support.site import Answer

SPIDER = project_file("fleet/with_errback")


def with_middleware(fleet, source):
    fleet.write_spider(SPIDER, FLEET_BACKOFF=0.02)
    fleet.write("project/own.py", source)
    fleet.settings["DOWNLOADER_MIDDLEWARES"] = {"project.own.Own": 560}


def test_a_middleware_that_catches_every_exception_does_not_swallow_a_hand_back(fleet, site):
    with_middleware(fleet, project_file("fleet/catch_all"))
    fleet.crawl(ROBOTSTXT_OBEY=True, DOWNLOAD_DELAY=0.2)
    assert [item["status"] for item in fleet.items()] == [200]


def test_a_middleware_that_returns_the_request_for_ever_runs_out_of_attempts(fleet, site):
    with_middleware(fleet, project_file("fleet/endless_retry"))
    assert fleet.start_worker(RETRY_TIMES=2).wait() == 1
    assert len(site.hits()) == 3
    assert [letter["failure"] for letter in crawls.letters(fleet)] == ["retried_by_project"]


def test_a_cancelled_inline_download_gives_its_permit_back(fleet, site):
    fleet.write_spider(project_file("fleet/cancels_download"))
    site.script("/slow", Answer(delay=1))
    fleet.crawl(CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert site.page_url(1) in fleet.stored_urls()


def test_a_file_pipeline_waits_out_a_short_outage_of_its_host(fleet, site):
    urls = [site.url(f"/file/{n}", 1) for n in range(12)]
    fleet.write_spider(project_file("fleet/file_urls"), FILE_URLS=urls)
    site.script("*", *[503] * 6, 200, host=1)
    fleet.settings["ITEM_PIPELINES"]["scrapy.pipelines.files.FilesPipeline"] = 100
    fleet.settings["DOWNLOADER_MIDDLEWARES"] = {
        "scrapy.downloadermiddlewares.offsite.OffsiteMiddleware": None
    }
    fleet.crawl(FILES_STORE=fleet.directory / "files", CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert len(fleet.items()[0]["files"]) == 12


def test_an_errbacks_item_that_cannot_be_written_is_not_acknowledged(fleet, site):
    fleet.write_spider(SPIDER, FLEET_BACKOFF=0.02, ITEMS_FILE="/dev/full")
    site.script("/page/0", 404)
    assert fleet.start_worker().wait() == 1
    assert [letter["failure"] for letter in crawls.letters(fleet)] == ["pipeline_error"]


def test_a_robots_txt_that_redirects_to_an_error_ends_in_bounded_time(fleet, site):
    site.script("/robots.txt", Answer(301, headers={"Location": "/rules"}))
    site.script("/rules", 503)
    assert fleet.start_worker(ROBOTSTXT_OBEY=True, FLEET_HOST_GIVE_UP=1).wait() == 1
    assert [letter["failure"] for letter in crawls.letters(fleet)] == ["host_down"]
    assert not site.hits("/page/0")


def test_an_offsite_redirect_is_a_skip_and_calls_no_errback(fleet, site):
    fleet.write_spider(SPIDER)
    site.script("/page/0", Answer(302, headers={"Location": site.url("/away", 1)}))
    fleet.crawl()
    assert crawls.why(fleet, site.start_url)["reason"] == "ignored"
    assert not fleet.items() and not site.hits("/away")


def test_close_spider_in_a_callback_is_a_named_skip(fleet, site):
    fleet.write_spider(project_file("fleet/banned"))
    assert "Spider closed (banned)" in fleet.crawl().log
    assert crawls.why(fleet, site.start_url)["reason"] == "close_spider"


def test_an_idle_handler_that_schedules_a_duplicate_lets_the_run_end(fleet, site):
    fleet.write_spider(project_file("fleet/idle_duplicate"))
    fleet.crawl()
    assert len(site.hits()) == 1


def test_a_retried_item_is_no_duplicate_to_a_pipeline_after_ours(fleet, site):
    fleet.write("project/own.py", project_file("fleet/fails_once"))
    fleet.write_spider(
        SPIDER,
        FLEET_STORE="sqlite:///",
        FLEET_BACKOFF=0.02,
        ITEM_PIPELINES={"project.own.FailsOnce": 1000, "project.pipelines.Append": 1001},
    )
    fleet.crawl()
    assert fleet.stored_urls() == {site.start_url}
