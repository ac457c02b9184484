"""Discovery, fetching and ETL as three kinds of process."""

import json
from collections import Counter
from datetime import date

import pytest

from crawler.demo.content import Content
from crawler.demo.newsroom import invent_stories
from crawler.demo.server import DemoSite
from spiders.bbc.urls import article_id
from tests.projects import project_file
from tests.spiders.helpers import Project
from tests.support.databases import MongoServer
from tests.support.relay import Relay
from tests.support.servers import free_port
from tests.support.wait import wait_for

pytestmark = pytest.mark.xdist_group("brokers")

DAYS = [date(2024, 3, day) for day in range(1, 6)]


@pytest.fixture
def demo():
    with DemoSite(Content(invent_stories(DAYS, 6), DAYS[-1])) as site:
        yield site


@pytest.fixture
def project(tmp_path, redis_server):
    # Whatever is not on loopback goes to a proxy that is not there.
    project = Project(tmp_path, redis_server.url, f"http://127.0.0.1:{free_port()}")
    yield project
    for worker in project.workers:
        worker.kill()


def test_dates_in_mongodb_links_through_rabbitmq_articles_in_postgresql(
    project, demo, rabbit, postgres, name, tmp_path
):
    def article_hits():
        return Counter(hit.path for hit in demo.hits if article_id(hit.path))

    links, records = rabbit.url(name), rabbit.url(f"{name}.records")
    window = {"site": demo.url, "start": "2024-03-02", "end": "2024-03-03"}
    wanted = {
        story.id
        for story in demo.content.stories.values()
        if story.published_at.date() in DAYS[1:3]
    }
    with MongoServer(tmp_path / "mongodb") as mongo:
        dates = mongo.new_database()
        discovery = {"FLEET_CRAWL": "discovery", "FLEET_STORE": dates, "FLEET_PUBLISH": links}
        project.crawl("bbc_news", discovery, **window)
        tasks = [json.loads(body) for body in rabbit.bodies(name)]
        assert not article_hits()
        assert wanted <= {task["meta"]["id"] for task in tasks}
        assert len({task["url"] for task in tasks}) == len(tasks)
        assert all(
            task["meta"]["date"].startswith("2024-03") for task in tasks if task["meta"]["date"]
        )

        fetching = {"FLEET_ROLE": "work", "FLEET_SEEDS": links, "FLEET_STORE": f"{dates},{records}"}
        project.crawl("bbc_news", fetching | {"MAX_IDLE_TIME_BEFORE_CLOSE": 1})
        assert sum(article_hits().values()) == len(tasks)

        articles = f"FLEET_STORE={postgres.new_database()}"
        project.json_lines("etl", "--from", records, "--until-empty", "--json", "-s", articles)
        stored = project.json_lines("export", "bbc_news", "-s", articles)
        assert sorted(record["id"] for record in stored) == sorted(wanted)

        # Under another name, so that only MongoDB can know what was done.
        project.crawl("bbc_news", discovery | {"FLEET_CRAWL": "again"}, **window)
        assert rabbit.depth(name) == 0


def test_a_spider_that_reads_its_store_refuses_a_broker_as_the_first(project, demo, rabbit):
    worker = project.start("bbc_news", {"FLEET_STORE": rabbit.url()}, site=demo.url)
    assert worker.wait() == 2
    assert "Put a database before" in worker.log
    assert not demo.hits


def test_each_link_is_published_once_whatever_befalls_the_broker(fleet, site, rabbit, name):
    site.build(pages=30, links=10, branches=30)
    fleet.write_spider(project_file("brokers/scout"))
    release = site.hold("/page/0")
    with Relay(rabbit.port) as relay:
        fleet.settings |= {
            "FLEET_PUBLISH": relay.through(rabbit.url(name)),
            "FLEET_LEASE_SECONDS": 2,
        }
        worker = fleet.start_worker()
        site.wait_for_requests(1)
        relay.refusing = True
        relay.cut()
        release.set()
        worker.wait_for_log("Cannot use RabbitMQ")
        worker.kill()
        relay.refusing = False
        # The first resumes the run. The second is a new one, which finds the same links.
        fleet.crawl()
        fleet.crawl()
    tasks = [json.loads(body) for body in rabbit.bodies(name)]
    assert sorted(task["url"] for task in tasks) == sorted(site.urls - {site.start_url})
    assert {task["meta"]["from"] for task in tasks} == {"front"}
    assert {hit.path for hit in site.hits()} == {"/page/0"}


def test_a_planned_task_keeps_its_login_and_is_fetched_each_time_that_it_is_published(
    fleet, site, rabbit, name, redis_server
):
    fleet.write_spider(
        project_file("brokers/daily"),
        FLEET_SECRET_KEY="a key that both sides know",
        FLEET_JOB_ID_TTL=1,
    )
    fleet.start_worker(FLEET_ROLE="work", FLEET_SEEDS=rabbit.url(name))
    for day in (1, 2):
        fleet.crawl(FLEET_ROLE="plan", FLEET_CRAWL=f"day{day}", FLEET_PUBLISH=rabbit.url(name))
        site.wait_for_requests(day)
        wait_for(lambda: not redis_server.client().keys("*:job_id:*"))
    assert [(hit.path, hit.headers["Authorization"]) for hit in site.hits()] == [
        ("/page/0", "Bearer t")
    ] * 2
    wait_for(lambda: rabbit.depth(f"{name}.dead") == 2)
