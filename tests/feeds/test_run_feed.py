"""``FLEET_FEEDS=run``, with real workers."""

import csv
import json
import re
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.projects import project_file
from tests.support.s3 import MinioServer
from tests.support.site import Answer

PRODUCT, REVIEW = "project.spider.Product", "project.spider.Review"
DYING = {"dying": "project.spider.Dying"}


@pytest.fixture(autouse=True)
def spider(fleet):
    settings = {"ITEM_PIPELINES": {}, "FLEET_LEASE_SECONDS": 2, "FLEET_FEEDS": "run"}
    fleet.write_spider(project_file("feeds/catalogue"), **settings)


def whole(site):
    """How often each URL is in a whole feed."""
    return Counter(dict.fromkeys(site.urls, 2), start=1)


def urls_in(*texts):
    return Counter(json.loads(line)["url"] for text in texts for line in text.splitlines())


def every_option(folder):
    gzip = {"postprocessing": ["scrapy.extensions.postprocessing.GzipPlugin"], "gzip_mtime": 0}
    feeds = {
        "all.json": {"indent": 2},
        "all.xml": {"item_export_kwargs": {"root_element": "shop"}},
        "%(name)s-%(shop)s.jsonl": {"uri_params": "project.spider.shouted"},
        "products.csv": {"item_classes": [PRODUCT], "encoding": "utf-16"},
        "named.csv": {"item_classes": [REVIEW], "fields": {"url": "Page", "stars": "Stars"}},
        "even.csv": {"item_filter": "project.spider.EvenStars"},
        "part-%(batch_id)02d.jsonl.gz": {"format": "jsonl", "batch_item_count": 5, **gzip},
        "empty.json": {"item_classes": ["scrapy.Request"]},
        "absent.json": {"item_classes": ["scrapy.Request"], "store_empty": False},
    }
    return {
        f"{folder}/{name}": {"format": name.rpartition(".")[2]} | options
        for name, options in feeds.items()
    }


def test_every_option_gives_the_bytes_that_scrapy_gives(fleet, site):
    site.build(pages=8, branches=1)
    fleet.crawl(FEEDS=every_option("ours"))
    fleet.settings["ADDONS"] = {}
    fleet.crawl(FEEDS=every_option("scrapys"))
    ours, scrapys = (
        {file.name: file.read_bytes() for file in (fleet.directory / name).iterdir()}
        for name in ("ours", "scrapys")
    )
    assert len(scrapys) == 11
    assert b'"price": "EUR 0.25"' in scrapys["catalogue-NORTH.jsonl"]
    assert ours == scrapys


def test_the_feed_is_whole_though_a_worker_and_the_writer_are_killed(fleet, site):
    site.build(pages=60, hosts=4)
    del fleet.settings["FLEET_FEEDS"]
    appended = fleet.write("appended.jsonl", '{"url": "yesterday"}\n')
    batches = {"parts/%(batch_time)s.jsonl": {"format": "dying", "batch_item_count": 10}}
    fleet.settings |= {"FEEDS": batches, "FEED_EXPORTERS": DYING, "DIE_AT": 17}
    fleet.settings |= {"ITEM_PIPELINES": {"project.spider.FailsOnce": 1}, "FLEET_BACKOFF": 0.05}
    supervisor = fleet.start("crawl", "catalogue", "--workers", 2, "-o", appended.name)
    assert supervisor.wait() == 0
    assert supervisor.log.count("was killed by signal 9") == 2
    assert len(site.hits("/page/3")) >= 2
    assert urls_in(appended.read_text()) == whole(site) + Counter(yesterday=1)
    parts = list((fleet.directory / "parts").iterdir())
    assert len(parts) == 13
    assert urls_in(*(part.read_text() for part in parts)) == whole(site)
    assert fleet.status()["verdict"] == "ok"


def test_the_next_worker_writes_what_a_killed_writer_left(fleet, site):
    old = fleet.write("all.jsonl", '{"url": "yesterday"}\n')
    feed = {"format": "dying", "overwrite": True}
    fleet.settings |= {"FEEDS": {"all.jsonl": feed, "%(time)s.jl": feed}, "FEED_EXPORTERS": DYING}
    assert fleet.start_worker().wait() == -9
    assert urls_in(old.read_text()) == {"yesterday": 1}
    fleet.crawl()
    timed = [urls_in(file.read_text()) for file in fleet.directory.glob("*.jl")]
    assert timed == [whole(site)] * 2
    assert urls_in(old.read_text()) == whole(site)
    assert not list(fleet.directory.glob(".*.partial"))


def test_a_short_run_outlasts_the_second_that_names_its_feed(fleet, site):
    site.build(pages=1)
    for _ in range(3):
        fleet.crawl("-O", "%(time)s.jl")
    files = list(fleet.directory.glob("*.jl"))
    assert len(files) == 3
    for file in files:
        named = datetime.strptime(file.stem, "%Y-%m-%dT%H-%M-%S+00-00").replace(tzinfo=UTC)
        assert file.stat().st_mtime >= named.timestamp() + 1


def test_a_stopped_run_keeps_its_items_for_the_feed_of_its_end(fleet, site):
    site.build(pages=12, branches=1)
    trial = fleet.crawl("-O", "trial.jsonl", CLOSESPIDER_PAGECOUNT=3)
    assert "The run is unfinished, so its feed is not written yet" in trial.log
    assert not (fleet.directory / "trial.jsonl").exists()

    so_far = fleet.run("feed", "catalogue", "-o", "-:jsonl")
    assert "has so far" in so_far.stderr
    assert urls_in(so_far.stdout).keys() == {"start", *(hit.url for hit in site.hits())}

    elsewhere = fleet.start_worker("-O", "all.jsonl", FLEET_DIR="another-machine")
    assert elsewhere.wait() == 2
    assert "Workers on several machines need a shared store" in elsewhere.log
    without = fleet.start_worker()
    assert without.wait() == 2
    assert "gathers one feed, which would lack this worker's items" in without.log

    fleet.crawl("-O", "all.jsonl")
    assert urls_in((fleet.directory / "all.jsonl").read_text()) == whole(site)


def test_a_feed_that_lacks_a_part_of_its_run_fails_it(fleet, site):
    site.build(pages=12, branches=1)
    fleet.crawl(CLOSESPIDER_PAGECOUNT=3)
    worker = fleet.start_worker("-O", "all.jsonl")
    assert worker.wait() == 1
    missing = (whole(site) - urls_in((fleet.directory / "all.jsonl").read_text())).total()
    assert f"The feed lacks {missing} of the run's items" in worker.log


def test_machines_share_a_store_and_an_item_that_repeats_is_written_once(fleet, site, mongodb):
    site.build(pages=12, branches=1)
    fleet.write_spider(project_file("feeds/footers"), FLEET_STORE=mongodb.new_database())
    fleet.crawl("-O", "all.jsonl", FLEET_DIR="one", CLOSESPIDER_PAGECOUNT=3)
    fleet.crawl("-O", "all.jsonl", FLEET_DIR="two")
    assert urls_in((fleet.directory / "all.jsonl").read_text()) == Counter([*site.urls, "footer"])


def test_s3_takes_feeds_exports_and_diffs_and_a_failure_loses_nothing(fleet, site, tmp_path):
    with MinioServer(tmp_path / "minio") as minio:
        fleet.write_spider(project_file("walk"), FLEET_STORE="sqlite:///", **minio.settings)
        client = minio.client()

        def read(key):
            return client.get_object(Bucket="shop", Key=key)["Body"].read().decode()

        worker = fleet.start_worker("-O", "s3://shop/all.jsonl", "-O", "here.jsonl")
        assert worker.wait() == 1
        assert urls_in((fleet.directory / "here.jsonl").read_text()) == Counter(site.urls)
        [run] = fleet.json_lines("runs", "walk")
        assert run["verdict"] == "failed"
        why, advice = run["reasons"]
        assert re.match(r"Cannot write the feed s3://shop/all.jsonl .*NoSuchBucket", why)
        assert f"fleet feed walk {run['run']} -O FILE" in advice
        refused = fleet.run("export", "walk", "-o", "s3://shop/records.csv")
        assert refused.returncode == 1
        assert "Cannot write s3://shop/records.csv" in refused.stderr

        client.create_bucket(Bucket="shop")
        first_urls = site.urls
        site.build(pages=22)
        assert f"fleet feed walk {run['run']}" in fleet.crawl("-O", "s3://shop/all.jsonl").log
        assert urls_in(read("all.jsonl")) == Counter(site.urls)
        by_hand = fleet.run("feed", "walk", run["run"], "-O", "s3://shop/first.jsonl")
        assert by_hand.returncode == 0, by_hand.stderr
        assert urls_in(read("first.jsonl")) == Counter(first_urls)

        assert fleet.run("export", "walk", "-o", "s3://shop/records.csv").returncode == 0
        assert {row["url"] for row in csv.DictReader(read("records.csv").splitlines())} == site.urls
        diff = fleet.run("diff", "walk", "--from", run["run"], "-o", "s3://shop/changes.jsonl")
        assert diff.returncode == 0, diff.stderr
        changes = [json.loads(line) for line in read("changes.jsonl").splitlines()]
        assert {change["record"]["url"] for change in changes} == site.urls - first_urls

    fleet.crawl("-O", "here.jsonl")
    gone = fleet.run("feed", "walk", run["run"], "-O", "again.jsonl")
    assert gone.returncode == 1
    assert "No such run of walk has its items kept" in gone.stderr


@pytest.mark.parametrize(
    ("feeds", "complaint"),
    [
        ({"out.json": {"format": "jsno"}}, "Unknown feed format: jsno"),
        ({"%(town)s.json": {"format": "json"}}, "Cannot fill in the feed's URI %(town)s.json"),
    ],
)
def test_a_wrong_feed_is_refused_before_the_first_request(fleet, site, feeds, complaint):
    worker = fleet.start_worker(FEEDS=feeds)
    assert worker.wait() == 2
    assert complaint in worker.log
    assert not site.requests


def test_a_replay_completes_the_feed_of_its_run(fleet, site):
    site.script("/page/1", 403, 200)
    feeds = {"all.jl": {"format": "jl", "overwrite": True}, "more.jl": {"format": "jl"}}
    fleet.settings["FEEDS"] = feeds
    fleet.crawl()
    assert site.page_url(1) not in urls_in((fleet.directory / "all.jl").read_text())
    assert fleet.run("dead", "replay", "catalogue", "--now").returncode == 0
    assert [urls_in((fleet.directory / name).read_text()) for name in feeds] == [whole(site)] * 2


def test_a_replay_does_not_write_the_items_of_an_older_run(fleet, site):
    site.build(pages=3)
    site.script("/page/1", 200, 403, 403, 200)
    fleet.crawl("-O", "monday.jl")
    fleet.crawl()
    fleet.settings["FEEDS"] = {"replay.jl": {"format": "jl"}}
    for _ in range(2):
        replayed = fleet.run("dead", "replay", "catalogue", "--now")
    assert urls_in((fleet.directory / "replay.jl").read_text()) == {site.page_url(1): 2}
    status = fleet.status()
    assert (replayed.returncode, status["verdict"]) == (0, "degraded")
    assert "only the replayed jobs' items" in status["reasons"][0]


def test_a_job_that_goes_on_under_another_id_gives_its_items_once(fleet, site):
    fleet.write_spider(project_file("feeds/interrupted"), SITE=site.url(""), FLEET_BACKOFF=0.05)
    fleet.settings["FEEDS"] = {"all.jl": {"format": "jl", "overwrite": True}}
    fleet.settings["FLEET_FAILURES"] = {"empty_page": "retry"}
    good = Answer(200, "whole")
    site.script("/signed-out", Answer(200, "login_page"), good)
    site.script("/moves", Answer(200, "empty_page"), Answer(302, "", {"Location": "/here"}))
    site.script("/moved", Answer(302, "", {"Location": "/there"}))
    site.script("/there", Answer(200, "forbidden"), good)
    for path in ("/door", "/here", "/twin"):
        site.script(path, good)
    fleet.crawl()
    assert fleet.run("dead", "replay", "interrupted", "--now").returncode == 0
    assert [len(site.hits(path)) for path in ("/door", "/here", "/there")] == [1, 1, 2]
    expected = Counter(["/signed-out", "/moves", "/moved", "/twin", "/twin"])
    assert urls_in((fleet.directory / "all.jl").read_text()) == expected


def test_a_worker_that_stays_writes_each_runs_feed_whole(fleet, site):
    site.build(pages=4)
    feeds = {"out/%(batch_time)s.jl": {"format": "jl"}}
    fleet.write_spider(project_file("walk"), FEEDS=feeds, FLEET_STORE="sqlite:///")
    worker = fleet.start_worker(FLEET_ROLE="work")
    worker.wait_for_log("Waiting for seeds")
    for runs in (1, 2):
        fleet.crawl(FLEET_ROLE="plan")
        worker.wait_for_log(re.compile(f"(Stored jl feed.*){{{runs}}}", re.DOTALL))
    files = (fleet.directory / "out").glob("*.jl")
    assert [urls_in(file.read_text()) for file in files] == [Counter(site.urls)] * 2


def test_standard_output_takes_a_feed_and_a_device_gives_one_up(fleet, site):
    crawled = fleet.run("crawl", "catalogue", "--workers", 1, "-o", "-:jsonl")
    assert (crawled.returncode, urls_in(crawled.stdout)) == (0, whole(site))
    assert urls_in(fleet.run("feed", "catalogue", "-o", "-:jsonl").stdout) == whole(site)
    assert fleet.run("feed", "catalogue", "-O", "/dev/null:jsonl").returncode == 0


def test_an_item_that_cannot_be_kept_is_a_dead_letter(fleet, site):
    fleet.crawl("-O", "all.jsonl", ODD_AT=19)
    [letter] = fleet.dead_letters()
    assert letter["url"] == site.page_url(19)
    assert "cannot keep an item that has a value of type Selector" in letter["detail"]
    assert urls_in((fleet.directory / "all.jsonl").read_text()) == whole(site)
