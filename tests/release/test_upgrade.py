"""An upgrade in mid-run. scripts/check_upgrade.py does it with the real code of release 0.1."""

import asyncio
import json

import pytest

from crawler.frontier import keys
from crawler.stores.items import Capture, to_record
from crawler.stores.merge import MergeRule
from crawler.stores.record import timestamp
from crawler.stores.schema import Schema
from tests.projects import project_file
from tests.projects.release.catalogue import PRODUCT
from tests.support import crawls
from tests.support.databases import default_store, moment, opened
from tests.support.site import Answer


@pytest.fixture
def half_run(fleet, site):
    """Products 1 to 3 are done, in records that belong to no run. Product 4 waits."""

    def store(prices, at):
        async def write():
            async with opened(default_store(fleet)) as store:
                for sku, price in prices.items():
                    capture = Capture(at, site.url(f"/p/{sku}"), schema_version="product-v1")
                    record = to_record({"sku": str(sku), "price": price}, capture, schemas)
                    await store.write(fleet.name, [record], MergeRule())

        asyncio.run(write())

    schemas = {"product-v1": Schema("product-v1", PRODUCT)}
    fleet.write_spider(project_file("release/catalogue"))
    site.script("/", Answer(body="".join(f'<a href="/p/{n}">more</a>' for n in range(1, 5))))
    for sku in range(1, 5):
        site.script(f"/p/{sku}", Answer(body=f"<h1>{sku}</h1><b>10</b>"))
    release = site.hold("/p/4")
    worker = fleet.start_worker("-a", f"url={site.url()}", FLEET_LEASE_SECONDS=2)
    crawls.wait_for_status(fleet, lambda status: status["done"] == 4)
    worker.kill()
    site.script("/p/4", Answer(body="<h1>4</h1><b>10</b>"))
    release.set()
    store({1: 10, 2: 9, 9: 10}, moment(0))
    store({1: 10, 2: 10, 3: 10}, timestamp())
    fleet.settings["FLEET_STORE"] = "sqlite:///"


def changes(fleet):
    rows = fleet.json_lines("diff", fleet.name)
    return {row["record"]["sku"]: (row["change"], row["fields"]) for row in rows}


def test_a_run_has_the_records_that_the_first_release_stored_in_it(half_run, fleet, site):
    fleet.crawl()
    assert changes(fleet) == {
        "2": ("changed", {"price": {"from": 9, "to": 10}}),
        "3": ("new", {}),
        "4": ("new", {}),
    }
    seen = fleet.run("export", fleet.name, "--run", "last").stdout.splitlines()
    assert sorted(json.loads(line)["sku"] for line in seen) == ["1", "2", "3", "4"]

    site.script("/p/1", 404)
    fleet.crawl("-a", f"url={site.url()}")
    assert changes(fleet) == {"1": ("gone", {})}


def test_a_run_says_so_if_those_records_may_be_another_crawls(half_run, fleet, site):
    fleet.crawl("-a", f"url={site.url()}", FLEET_CRAWL="other", FLEET_ROLE="plan", FLEET_STORE="")
    fleet.crawl()
    assert changes(fleet) == {"4": ("new", {})}
    status = fleet.status()
    assert status["verdict"] == "degraded" and "Release 0.1 began" in status["reasons"][0]


def test_a_worker_does_not_start_beside_one_of_an_earlier_release(fleet, site, redis_server):
    earlier = fleet.start_worker(FLEET_ROLE="work", FLEET_CRAWL="other", FLEET_LEASE_SECONDS=3)
    earlier.wait_for_log("joined the crawl")
    with redis_server.client() as redis:
        redis.hset(keys.META, "format", 1)
        refused = fleet.start_worker()
        assert refused.wait() == 1 and "Stop all of its workers" in refused.log
        assert (redis.hget(keys.META, "format"), site.hits()) == (b"1", [])
    earlier.kill()
    fleet.crawl()
    assert fleet.stored_urls() == site.urls
