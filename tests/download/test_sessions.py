"""Cookies and sessions across real workers."""

import re

import pytest

from tests.download.helpers import KEY, Shop, leaks, redis_contents
from tests.projects import project_file
from tests.support.site import Answer
from tests.support.wait import wait_for

SHOPPER = project_file("download/shopper")
REJOINING_SHOPPER = project_file("download/rejoining_shopper")


@pytest.fixture
def shop(fleet):
    with Shop() as shop:
        fleet.write_spider(SHOPPER, SHOP=shop.url, USERS="ann", KEY_NAME="session_key")
        yield shop


def pages_by_user(fleet):
    found = {}
    for item in fleet.items():
        assert item["user"] == item["asked"]
        found.setdefault(item["user"], set()).add(item["url"])
    return found


def remove_sessions(redis_server):
    client = redis_server.client()
    (key,) = client.scan_iter("*:sessions:*")
    client.delete(key)


def test_scrapys_default_jar_follows_a_login_from_worker_to_worker(fleet, shop, redis_server):
    fleet.settings |= {"KEY_NAME": "", "POOLS": True, "FLEET_SECRET_KEY": KEY}
    release = shop.hold("/orders/")
    workers = [fleet.start_worker(FLEET_POOLS=pools) for pools in ("default,a", "b")]
    wait_for(lambda: shop.most_at_once.get("ann", 0) > 1, message="jobs that run side by side")
    release.set()
    assert [worker.wait() for worker in workers] == [0, 0]
    assert pages_by_user(fleet) == {"ann": shop.pages()}
    assert len({item["by"] for item in fleet.items()}) == 2
    assert not leaks(fleet, redis_server, ["s3cret-cookie"])


def test_two_logins_finish_apart_while_a_worker_is_killed(fleet, shop, redis_server):
    shop.orders = 40
    fleet.settings |= {"USERS": "ann,bob", "FLEET_LEASE_SECONDS": 2, "FLEET_SECRET_KEY": KEY}
    shop.hold("/confirm")
    first = fleet.start_worker(LOG_LEVEL="DEBUG")
    wait_for(lambda: shop.has_seen("/confirm"))
    first.kill()
    fleet.settings["FLEET_LEASE_SECONDS"] = 30
    workers = [fleet.start_worker() for _ in range(2)]

    assert [worker.wait() for worker in workers] == [0, 0]
    assert pages_by_user(fleet) == {"ann": shop.pages(), "bob": shop.pages()}
    assert all(cookies["pending"] == user for _, user, cookies, _ in shop.hits if user)
    assert not leaks(fleet, redis_server, ["s3cret-cookie"])


def test_a_login_by_the_browser_keeps_the_cookie_of_a_redirect(fleet, shop, chromium):
    shop.orders = 1
    fleet.crawl(FLEET_FETCH_MODE="browser", KEY_NAME="")
    assert pages_by_user(fleet) == {"ann": shop.pages()}


def test_a_long_queue_of_one_session_runs_in_turn_without_spinning(fleet, shop, any_redis):
    shop.orders = 60
    worker = fleet.crawl(KEY_NAME="cookiejar")
    assert pages_by_user(fleet) == {"ann": shop.pages()}
    assert shop.most_at_once["ann"] == 1
    handed_back = int(worker.wait_for_log(re.compile(r"jobs/back': (\d+)"))[1])
    assert handed_back < 4 * shop.orders


@pytest.mark.parametrize("has_hook", [True, False])
def test_a_session_that_is_removed_midway(fleet, shop, redis_server, has_hook):
    fleet.write_spider(REJOINING_SHOPPER if has_hook else SHOPPER)
    release = shop.hold("/orders/")
    worker = fleet.start_worker()
    wait_for(lambda: shop.has_seen("/orders/"))
    remove_sessions(redis_server)
    release.set()

    assert worker.wait() == 0
    assert not [hit for hit in shop.hits if hit[0].startswith("/orders") and not hit[1]]
    if has_hook:
        assert shop.logins == ["ann", "ann"]
        assert pages_by_user(fleet) == {"ann": shop.pages()}
        assert set(fleet.status()["skips"]) == {"session_restarted"}
    else:
        letters = fleet.dead_letters()
        assert {letter["failure"] for letter in letters} == {"session_lost"}
        assert {letter["url"] for letter in letters} | fleet.stored_urls() == shop.pages()


def test_a_session_keeps_its_route_and_starts_again_without_it(fleet, shop, squids):
    fleet.write_spider(REJOINING_SHOPPER, FLEET_PROXIES=[squid.url() for squid in squids])
    release = shop.hold("/orders/")
    worker = fleet.start_worker(FLEET_ROUTE_WAIT=2)
    wait_for(lambda: shop.has_seen("/orders/"))
    (first,) = {hit[3] for hit in shop.hits}
    next(squid for squid in squids if squid.name == first).kill()
    release.set()

    assert worker.wait() == 0
    assert pages_by_user(fleet) == {"ann": shop.pages()}
    routes = {(cookies["auth"], proxy) for _, user, cookies, proxy in shop.hits if user}
    assert len(routes) == len(dict(routes)) == len({proxy for _, proxy in routes}) == 2


def test_a_session_expires_and_is_safe_from_a_worker_with_another_key(fleet, shop, redis_server):
    fleet.crawl(FLEET_SECRET_KEY=KEY, FLEET_SESSION_TTL="10m")
    client = redis_server.client()
    (key,) = client.scan_iter("*:sessions:*")
    assert 500 < client.ttl(key) <= 600
    state = client.hget(key, "state")

    stranger = fleet.start_worker(FLEET_SECRET_KEY="another key just as long")
    assert stranger.wait() == 1 and "same FLEET_SECRET_KEY" in stranger.log
    assert client.hget(key, "state") == state

    before = len(shop.hits)
    fleet.crawl(FLEET_SECRET_KEY=f"another key and long too,{KEY}")
    assert shop.hits[before][1] == "ann"


def test_a_login_that_start_awaits_is_kept_for_its_session(fleet, site):
    site.build(1)
    site.script("/login", Answer(body="hello", headers={"Set-Cookie": "sid=1"}))
    fleet.write_spider(project_file("download/early"))
    fleet.crawl()
    assert [hit.headers["Cookie"] for hit in site.hits()] == [None, "sid=1"]


def test_cookies_cost_redis_nothing_unless_they_change(fleet, site, redis_server):
    site.build(120, hosts=2)
    site.script("*", Answer(headers={"Set-Cookie": "same=value-of-it; Max-Age=3600"}), host=0)
    fleet.crawl(CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert fleet.stored_urls() == site.urls
    assert {hit.headers["Cookie"] for hit in site.hits(host=0)[1:]} == {"same=value-of-it"}
    assert {hit.headers["Cookie"] for hit in site.hits(host=1)} == {None}
    assert redis_contents(redis_server).count(b"value-of-it") == 1
