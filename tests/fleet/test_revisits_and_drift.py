"""Coming back to pages, and noticing that they have changed shape."""

import json
import time
from datetime import UTC, datetime

from crawler.demo.content import Content
from crawler.demo.newsroom import invent_stories
from crawler.demo.server import DemoSite
from tests.projects import project_file
from tests.runs.helpers import listen
from tests.support import crawls
from tests.support.site import Answer
from tests.support.wait import wait_for

MODIFIED = "Mon, 01 Jan 2024 00:00:00 GMT"


def test_a_later_run_revisits_only_what_is_due_and_a_304_is_unchanged(fleet, site):
    fleet.write_spider(
        project_file("fleet/again"),
        FLEET_REVISIT_AFTER="1s",
    )
    site.build(4)
    site.script("/page/1", Answer(headers={"ETag": '"v1"'}), Answer(304, ""))
    site.script("/page/2", Answer(headers={"Last-Modified": MODIFIED}))
    fleet.crawl()
    due = time.time() + 1
    wait_for(lambda: time.time() > due, 5, "the pages to fall due")
    fleet.crawl()
    assert [len(site.hits(f"/page/{n}")) for n in range(4)] == [2, 2, 2, 1]
    assert site.hits("/page/1")[1].headers["If-None-Match"] == '"v1"'
    assert site.hits("/page/2")[1].headers["If-Modified-Since"] == MODIFIED
    assert [item["url"] for item in fleet.items()].count(site.page_url(1)) == 1
    status = crawls.status(fleet)
    assert (status["done"], status["unchanged"], status["run"]) == (3, 1, "finished")


def test_a_waiting_worker_revisits_a_seed_again_and_again(fleet, site, redis_server):
    site.build(1)
    site.script("/page/0", Answer(headers={"ETag": "a"}), Answer(304, ""))
    seed = {"url": site.start_url, "meta": {"revisit_after": 0.2}}
    redis_server.client().lpush("walk:start_urls", json.dumps(seed))
    fleet.start_worker(FLEET_ROLE="work")
    site.wait_for_requests(3)
    assert [hit.headers["If-None-Match"] for hit in site.hits()[:3]] == [None, "a", "a"]


def test_a_redesign_pauses_the_host_within_50_pages_and_names_the_field(fleet, site):
    notices = listen(fleet, site)
    today = datetime.now(UTC).date()
    fleet.settings |= {"SPIDER_MODULES": ["spiders"], "FLEET_STORE": "sqlite:///"}
    fleet.name = "bbc_news"
    with DemoSite(Content(invent_stories([today], 160), today)) as site:

        def articles():
            return sum(hit.path in site.content.stories for hit in site.hits)

        site.on_hit = lambda _: articles() > 40 and site.redesign()
        worker = fleet.start_worker("-a", f"site={site.url}", CONCURRENT_REQUESTS_PER_DOMAIN=2)
        worker.wait_for_log("title went missing")
        crawls.wait_for_status(fleet, lambda status: not status["leased"])
        status = crawls.status(fleet)
        assert 12 <= status["skips"]["invalid_item"] <= 50
        assert status["queued"] > 0
        assert site.url in status["paused_hosts"]["127.0.0.1"]
        [pause] = wait_for(notices)
        assert (pause["event"], pause["host"]) == ("drift_pause", "127.0.0.1")
        assert fleet.run("resume", "bbc_news", "--host", "127.0.0.1").returncode == 0
        assert worker.wait() == 0
    assert notices()[-1]["verdict"] == "degraded"
    assert pause["reasons"][0] in notices()[-1]["reasons"]
