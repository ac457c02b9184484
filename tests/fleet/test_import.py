"""Moving a half-done crawl over from scrapy-redis."""

import pickle

import pytest

from tests.support.servers import RedisServer

OLD = {
    "ADDONS": {},
    "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
    "SCHEDULER_PERSIST": True,
}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture
def old_redis(fleet, tmp_path):
    with RedisServer(tmp_path / "old") as server:
        fleet.settings |= OLD | {"REDIS_URL": server.url}
        yield server.client()


@pytest.mark.parametrize("queue", ["PriorityQueue", "FifoQueue"])
def test_nothing_is_fetched_again_after_an_import(fleet, site, old_redis, queue):
    site.build(120, links=4)
    fleet.settings["SCHEDULER_QUEUE_CLASS"] = f"scrapy_redis.queue.{queue}"
    fleet.crawl(CLOSESPIDER_PAGECOUNT=20, CONCURRENT_REQUESTS=2)
    assert len(site.hits()) < 60
    before = {key: old_redis.dump(key) for key in old_redis.keys("walk:*")}
    (planned,) = fleet.json_lines("import-scrapy-redis", "walk", "--dry-run")
    assert planned["requests"] > 0 and fleet.status()["queued"] == 0
    for _ in range(2):
        assert fleet.json_lines("import-scrapy-redis", "walk") == [planned]
    fleet.settings["ADDONS"] = {"crawler.Fleet": 0}
    fleet.crawl()
    assert sorted(hit.url for hit in site.hits()) == sorted(site.urls)
    assert {key: old_redis.dump(key) for key in old_redis.keys("walk:*")} == before


def test_a_pickle_is_read_as_data_and_never_run(fleet, site, old_redis, tmp_path):
    trap = {"url": site.start_url, "meta": {"x": Trap(tmp_path / "ran")}}
    old_redis.zadd("walk:requests", {pickle.dumps(trap): 0, b"noise": 0})
    result = fleet.run("import-scrapy-redis", "walk")
    assert result.returncode == 1
    assert "not plain data" in result.stderr and "refused 2" in result.stdout
    assert not (tmp_path / "ran").exists()
