"""The faults that other tests rely on really happen."""

import http.client
import urllib.error
import urllib.request

import pytest
import redis

from tests.support.relay import Relay
from tests.support.servers import RedisSentinel, RedisServer
from tests.support.site import Answer


def fetch(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30)


def test_a_killed_redis_comes_back_with_its_data(any_redis):
    assert any_redis.client().set("key", "value", nx=True)
    any_redis.kill()
    assert not any_redis.running
    any_redis.start()
    assert any_redis.client().get("key") == b"value"


def test_a_failover_promotes_the_replica(tmp_path):
    with RedisSentinel(tmp_path) as group:
        client, replica = group.client(), group.replica
        client.set("key", "value")
        assert client.wait(1, 20_000) == 1
        group.failover()
        assert replica.ask("INFO")["role"] == "master"
        assert group.client().getset("key", "other") == b"value"


def test_a_dropped_reply_follows_a_delivered_request(tmp_path):
    with RedisServer(tmp_path) as server, Relay(server.port) as relay:
        client = redis.Redis.from_url(relay.through(server.url))
        relay.drop_next_reply(to=b"INCR")
        with pytest.raises(redis.ConnectionError):
            client.incr("count")
        assert client.get("count") == b"1"


def test_the_site_follows_its_script(site):
    site.script("/page/1", 503, Answer(drop=True), 200)
    with pytest.raises(urllib.error.HTTPError, match="503"):
        fetch(site.page_url(1))
    with pytest.raises(http.client.RemoteDisconnected):
        fetch(site.page_url(1))
    assert site.page_url(6) in fetch(site.page_url(1)).read().decode()
    assert [hit.status for hit in site.hits("/page/1")] == [503, None, 200]


def test_every_page_of_the_site_can_be_reached_without_the_addon(fleet, site):
    site.build(pages=60, hosts=4, links=3)
    fleet.settings["ADDONS"] = {}
    fleet.crawl()
    assert fleet.stored_urls() == site.urls
