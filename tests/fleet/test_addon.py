"""Ordinary spiders and projects run unchanged."""

import json

import pytest

from tests.projects import project_file
from tests.support import crawls
from tests.support.servers import free_port
from tests.support.site import Answer

STANDALONE = project_file("fleet/alone")


@pytest.mark.parametrize("way", ["runspider", "script", "no reactor"])
def test_a_spider_in_one_file_joins_with_one_setting(fleet, site, way):
    fleet.write("alone.py", STANDALONE)
    (fleet.directory / "scrapy.cfg").unlink()
    fleet.name, fleet.environment["REDIS_URL"] = "alone", fleet.settings["REDIS_URL"]
    if way == "script":
        worker = fleet.start(site.start_url, module="alone")
    else:
        arguments = ("runspider", "alone.py", "-a", f"url={site.start_url}", "-o", "out.jsonl")
        worker = fleet.start(
            *arguments, module="scrapy", TWISTED_REACTOR_ENABLED=way == "runspider"
        )
        worker.wait_for_log("this worker's own buffered file")
    assert worker.wait() == 0, worker.log
    status = crawls.status(fleet)
    assert (status["done"], status["arguments"]) == (site.pages, {"url": site.start_url})


def test_a_crawl_spider_keeps_its_rules_depth_limit_and_referer(fleet, site):
    fleet.write_spider(project_file("fleet/rules"))
    site.build(40)
    fleet.crawl(DEPTH_LIMIT=2)
    assert fleet.stored_urls() == {site.page_url(n) for n in range(1, 31)}
    assert {(item["depth"], item["same"]) for item in fleet.items()} == {(1, True), (2, True)}
    assert site.hits("/page/6")[0].headers["Referer"] == site.page_url(1)


def test_a_sitemap_spider_runs(fleet, site):
    entries = "".join(f"<url><loc>{url}</loc></url>" for url in site.urls)
    site.script(
        "/map.xml", Answer(body=f"<urlset>{entries}</urlset>", headers={"Content-Type": "text/xml"})
    )
    fleet.write_spider(project_file("fleet/mapped"))
    fleet.crawl(SITEMAP=site.url("/map.xml"))
    assert fleet.stored_urls() == site.urls


@pytest.mark.parametrize("follow", ["follow_all", "follow_new"])
def test_the_memory_of_known_links_does_not_change_what_is_crawled(fleet, site, follow):
    fleet.write_spider(project_file("fleet/tricky"))
    fleet.crawl(DEPTH_LIMIT=1, FOLLOW=follow)
    assert sorted((hit.path[-1], hit.method) for hit in site.hits()) == [
        ("0", "GET"), ("1", "GET"), ("1", "GET"), ("1", "POST"), ("2", "GET"),
    ]  # fmt: skip


def test_a_projects_fingerprinter_and_spider_middleware_decide_what_is_a_duplicate(fleet, site):
    fleet.write("project/own.py", project_file("fleet/turns"))
    site.script("/page/0", Answer(body='<a href="/page/0">again</a>'))
    fleet.settings["SPIDER_MIDDLEWARES"] = {"project.own.Turns": 500}
    fleet.crawl(REQUEST_FINGERPRINTER_CLASS="project.own.ByTurn")
    assert len(site.hits()) == 3


def test_trying_a_spider_out_needs_no_redis(fleet, site):
    fleet.settings["REDIS_URL"] = f"redis://127.0.0.1:{free_port()}"
    assert "Page 0" in fleet.run("fetch", site.start_url).stdout
    assert "Page 0" in fleet.run("parse", site.start_url, "--spider", "walk").stdout
    assert "Page 0" in fleet.run("shell", site.start_url, "-c", "response.text").stdout


SCRAPY_REDIS = {
    "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
    "MAX_IDLE_TIME_BEFORE_CLOSE": 1,
}
REDIS_SPIDER = project_file("fleet/fed")


@pytest.mark.parametrize(
    ("kind", "queue", "step", "order"),
    [
        ("list", "FifoQueue", 0, "012345"),
        ("set", "LifoQueue", 0, "054321"),
        ("zset", "PriorityQueue", 1, "054321"),
    ],
)
def test_a_scrapy_redis_project_works_with_one_more_line(
    fleet, site, redis_server, kind, queue, step, order
):
    site.build(6)
    fleet.write_spider(REDIS_SPIDER, **SCRAPY_REDIS, STEP=step, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    fleet.settings["SCHEDULER_QUEUE_CLASS"] = f"scrapy_redis.queue.{queue}"
    fleet.settings[f"REDIS_START_URLS_AS_{kind.upper()}"] = True
    fleet.settings["SCHEDULER_SERIALIZER"] = "json"
    client, seed = redis_server.client(), json.dumps({"url": site.start_url})
    if is_single := redis_server.url.startswith("redis://"):
        fleet.settings["ITEM_PIPELINES"]["scrapy_redis.pipelines.RedisPipeline"] = 600
    else:
        pytest.skip("scrapy-redis's own client knows neither Cluster nor Sentinel")
    push = {"list": client.lpush, "set": client.sadd, "zset": client.zadd}[kind]
    push("jobs:fed", {seed: 1} if kind == "zset" else seed)
    log = fleet.crawl().log
    assert "".join(hit.path[-1] for hit in site.hits()) == order
    assert is_single and client.llen("fed:items") == 6
    assert "SCHEDULER_SERIALIZER has no effect" in log and "SCHEDULER has no" not in log


def test_a_redis_crawl_spider_follows_its_rules_from_a_pushed_seed(fleet, site, redis_server):
    if not redis_server.url.startswith("redis://"):
        pytest.skip("scrapy-redis's own client knows neither Cluster nor Sentinel")
    fleet.write_spider(
        project_file("fleet/ruled"),
        **SCRAPY_REDIS,
    )
    redis_server.client().lpush("ruled:start_urls", site.start_url)
    fleet.crawl(MAX_IDLE_TIME_BEFORE_CLOSE=3)
    assert fleet.stored_urls() == site.urls - {site.start_url}


def test_flush_on_start_spares_a_run_with_live_workers(fleet, site):
    release = site.hold("/page/1")
    fleet.settings |= {"SCHEDULER_FLUSH_ON_START": True, "SCHEDULER_PERSIST": True}
    first = fleet.start_worker()
    site.wait_for_requests(1, "/page/1")
    second = fleet.start_worker()
    second.wait_for_log("flushes nothing")
    release.set()
    assert (first.wait(), second.wait()) == (0, 0)
    assert len(site.hits()) == site.pages
    fleet.crawl()
    assert len(site.hits()) == 2 * site.pages


def test_the_fast_handler_sends_what_scrapys_default_sends(fleet, site):
    fleet.write_spider(project_file("fleet/odd"))
    site.script("*", Answer(headers={"X-Long": "x" * 12000}))
    stock = {"http": "scrapy.core.downloader.handlers.http11.HTTP11DownloadHandler"}
    seen = []
    for settings in ({}, {"DOWNLOAD_HANDLERS": stock}):
        site.requests.clear()
        fleet.crawl(**settings)
        seen.append(
            sorted(
                (
                    hit.path,
                    hit.method,
                    hit.body,
                    sorted((k.lower(), v) for k, v in hit.headers.items()),
                )
                for hit in site.hits()
            )
        )
    assert seen[0] == seen[1]
    assert [item["long"] for item in fleet.items()] == [12000] * 12
