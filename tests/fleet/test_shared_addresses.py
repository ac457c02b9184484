"""Hosts at one address. They are download slots and localhost, so that no DNS server is asked."""

import pytest
from scrapy.settings import Settings

from crawler.config.fleet import Config
from crawler.errors import ConfigError
from crawler.policy.limits import Limits
from tests.fleet.test_politeness import assert_spaced
from tests.projects import project_file
from tests.support import crawls


def blogs(site, count):
    urls = {site.url(f"/page/{n}"): {"download_slot": f"blog-{n % 10}"} for n in range(count)}
    return urls | {f"http://localhost:{site.port}/page/{n}": {} for n in range(3)}


def test_two_workers_share_the_concurrency_of_an_address(fleet, site):
    site.build(40, branches=0)
    site.delay = 0.1
    elsewhere = {site.url(f"/page/{n}", 1): {} for n in range(4)}
    urls = blogs(site, 40) | elsewhere
    fleet.write_spider(project_file("fleet/listed"), URLS=urls, CONCURRENT_REQUESTS=8)
    workers = crawls.start_workers(fleet, 2, CONCURRENT_REQUESTS_PER_IP=2, ROBOTSTXT_OBEY=True)
    assert [worker.wait() for worker in workers] == [0, 0]
    assert sorted(item["url"] for item in fleet.items()) == sorted(urls)
    assert site.peak_concurrency() == 2
    assert site.hits(host=1)[-1].arrived < site.hits(host=0)[-10].arrived
    assert "sends each IP address 2 at a time" in workers[0].log
    assert "has no effect" not in workers[0].log


def test_an_address_has_one_delay_and_a_slower_host_keeps_its_own(fleet, site):
    fleet.write_spider(
        project_file("fleet/listed"),
        URLS=blogs(site, 12),
        FLEET_PER_ADDRESS={"delay": "200ms", "jitter": 0},
        FLEET_HOSTS={"localhost": {"delay": 1, "jitter": 0}},
    )
    fleet.crawl()
    assert len(site.hits()) == 15
    assert_spaced(site.hits(), 0.2)
    assert_spaced([hit for hit in site.hits() if "localhost" in hit.headers["Host"]], 1)


def per_address(**settings):
    return Config.read(
        Settings({"DOWNLOAD_DELAY_JITTER": 0, **settings})
    ).terms.politeness.per_address


def test_the_limits_of_an_address_start_from_those_of_a_host():
    assert per_address(DOWNLOAD_DELAY=2) is None
    assert per_address(DOWNLOAD_DELAY=2, CONCURRENT_REQUESTS_PER_IP="3") == Limits(2, 3)
    assert per_address(CONCURRENT_REQUESTS_PER_IP=3, FLEET_PER_ADDRESS={"delay": 1}) == Limits(1, 3)
    with pytest.raises(ConfigError, match="FLEET_PER_ADDRESS has 'dealy'"):
        per_address(FLEET_PER_ADDRESS={"dealy": 1})
    with pytest.raises(ConfigError, match="CONCURRENT_REQUESTS_PER_IP"):
        per_address(CONCURRENT_REQUESTS_PER_IP=-1)
