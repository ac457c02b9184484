"""A fault of a URL, a section or an origin, beside healthy pages."""

import pytest

from crawler.policy.robots import LARGEST_FILE
from tests.fleet.test_politeness import assert_spaced
from tests.projects import project_file
from tests.support import crawls
from tests.support.servers import free_port
from tests.support.site import Answer, Site
from tests.support.wait import wait_for

LISTED = project_file("fleet/listed")


def fetched(fleet):
    return {item["url"] for item in fleet.items() if "errback" not in item}


def start_with(fleet, urls, spider=LISTED, **settings):
    settings = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1, "FLEET_BACKOFF": 0.05} | settings
    fleet.write_spider(spider, URLS={url: {} for url in urls}, **settings)


def test_healthy_pages_between_failing_ones_are_all_fetched_first(fleet, site):
    site.build(100, branches=0)
    bad = [site.url(f"/bad/{n}") for n in range(40)]
    for n in range(40):
        site.script(f"/bad/{n}", 502)
    start_with(fleet, [*bad[:10], *sorted(site.urls), *bad[10:]], RETRY_TIMES=1)
    fleet.crawl()
    assert fetched(fleet) == site.urls
    assert {hit.url for hit in site.hits()[:120]} >= site.urls
    letters = crawls.letters(fleet)
    assert {one["url"]: one["failure"] for one in letters} == dict.fromkeys(bad, "server_error")


def test_a_url_that_worked_shows_that_the_host_is_up(fleet, site):
    site.script("*", 502)
    site.script("/page/0", 200)
    bad = [site.url(f"/{n}") for n in range(12)]
    start_with(fleet, [site.start_url, *bad], RETRY_TIMES=0, FLEET_HOST_GIVE_UP=0.1)
    fleet.crawl()
    assert site.hits()[6].url == site.start_url
    assert [one["failure"] for one in crawls.letters(fleet)] == ["server_error"] * 12
    assert [item["url"] for item in fleet.items()].count(site.start_url) == 1


def test_a_failing_robots_txt_holds_only_its_origin(fleet, site):
    site.build(30, branches=0)
    with Site() as other:
        other.script("/robots.txt", Answer(503, headers={"Retry-After": "600"}))
        closed = f"http://127.0.0.1:{free_port()}/"
        start_with(fleet, [other.url("/a"), closed, other.url("/b"), *site.urls])
        fleet.start_worker(ROBOTSTXT_OBEY=True)
        crawls.wait_for_status(fleet, lambda status: status["done"] == 30)
        assert [hit.path for hit in other.requests] == ["/robots.txt"]
    (held,) = crawls.status(fleet)["held_hosts"]
    failures = {section["section"]: section["failure"] for section in held["sections"]}
    assert failures == {other.url("/"): "HTTP 503", closed: "connect"}
    assert (
        f"{other.url('/')}, whose robots.txt fails (HTTP 503)"
        in fleet.run("status", "listed").stdout
    )


def test_expired_rules_hold_while_robots_txt_is_unreachable(fleet, site, redis_server):
    site.build(5)
    site.robots = "User-agent: *\nDisallow: /page/3\n"
    fleet.crawl(ROBOTSTXT_OBEY=True)
    for node in redis_server.primaries:
        for key in node.ask("KEYS", "*:robots:*"):
            node.ask("DEL", key)
    site.script("/robots.txt", 503)
    fleet.crawl(ROBOTSTXT_OBEY=True)
    assert len(site.hits("/robots.txt")) == 2
    assert (len(site.hits()), site.hits("/page/3")) == (8, [])


def test_a_robots_txt_that_is_mislabelled_or_large_is_still_read(fleet, site):
    rules, gzip = "User-agent: *\nDisallow: /page/1\n", {"Content-Encoding": "gzip"}
    padding = "#" * (LARGEST_FILE - len(rules) - len("\nDisallow: /"))
    site.script("/robots.txt", Answer(403, "<error>no</error>", gzip), host=0)
    site.script("/robots.txt", Answer(200, rules, gzip), host=1)
    site.script("/robots.txt", Answer(200, f"{rules}{padding}\nDisallow: /private\n"), host=2)
    site.script("/robots.txt", Answer(200, b"\xff\xfe\x00broken", gzip), host=3)
    urls = [site.url(f"/page/{n}", host) for host in range(4) for n in (0, 1)]
    start_with(fleet, urls, ROBOTSTXT_OBEY=True, DOWNLOAD_MAXSIZE=10_000, FLEET_HOST_GIVE_UP=0.5)
    fleet.crawl()
    assert fetched(fleet) == {urls[0], urls[1], urls[2], urls[4]}
    assert [one["url"] for one in crawls.letters(fleet)] == urls[6:]


def test_crawl_delay_holds_for_a_pipelines_downloads(fleet, site):
    site.script("/robots.txt", Answer(body="User-agent: *\nCrawl-delay: 0.4\n"), host=1)
    fleet.write_spider(
        project_file("fleet/file_urls"),
        ITEM_PIPELINES={"scrapy.pipelines.files.FilesPipeline": 1},
        DOWNLOADER_MIDDLEWARES={"scrapy.downloadermiddlewares.offsite.OffsiteMiddleware": None},
        FILES_STORE="files",
        FILE_URLS=[site.url(f"/page/{n}", 1) for n in range(4)],
    )
    fleet.crawl(ROBOTSTXT_OBEY=True)
    assert len(site.hits(host=1)) == 4
    assert_spaced(site.hits(host=1), 0.4)


@pytest.mark.parametrize("trouble", ["video", "bad-timeout", "proxy"])
def test_what_is_no_failure_of_the_host_does_not_count_against_it(fleet, site, trouble):
    site.script("*", Answer(body="v", headers={"Content-Type": "video/mp4"}))
    site.script("/page/0", 200)
    troubled = [site.url(f"/{trouble}/{n}") for n in range(12)]
    start_with(fleet, [*troubled, site.start_url], project_file("fleet/stops_videos"))
    if trouble == "proxy":
        proxy = {"proxy": f"http://127.0.0.1:{free_port()}"}
        fleet.settings["URLS"] |= dict.fromkeys(troubled, proxy)
    fleet.crawl(RETRY_TIMES=int(trouble == "video"))
    # A probe would have changed the order.
    assert [item["url"] for item in fleet.items()] == [*troubled, site.start_url]
    assert len(site.hits()) == (13 if trouble == "video" else 1)
    assert fetched(fleet) == {site.start_url}


def test_status_tells_of_suspects_and_of_what_a_breaker_last_saw(fleet, site):
    site.script("*", 502, host=1)
    site.script("*", Answer(delay=600), host=0)
    urls = [site.url(f"/{n}") for n in range(3)]
    start_with(fleet, urls, CONCURRENT_REQUESTS_PER_DOMAIN=3, FLEET_LEASE_SECONDS=1)
    for kills in (1, 2):
        worker = fleet.start_worker()
        wait_for(lambda asked=3 * kills: len(site.hits(host=0)) == asked, 60, "the slow pages")
        worker.kill()
    # Only now, or one of these could be leased at both kills and be a suspect too.
    failing = "\n".join(site.url(f"/{n}", 1) for n in range(23))
    assert fleet.run("seed", "listed", "-", input=failing).returncode == 0
    fleet.start_worker()
    crawls.wait_for_status(fleet, lambda status: status["suspects"]["beside_others"] == 2)
    crawls.wait_for_status(fleet, lambda s: "HTTP 502" in [h["failure"] for h in s["held_hosts"]])
    assert "Suspects: 2 jobs were on two workers that died" in fleet.run("status", "listed").stdout
    assert len(site.hits(host=0)) == 7
