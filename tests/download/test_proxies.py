"""Routes through real Squids."""

import json
from collections import Counter

import pytest
from scrapy.settings import Settings

from crawler.cli.checkup_downloads import check
from tests.download.helpers import (
    KEY,
    PASSWORDS,
    PLAYWRIGHT_HANDLERS,
    WRONG_PASSWORD,
    TlsSquid,
    ask_for,
    leaks,
    raw_server,
    via,
)
from tests.projects import project_file
from tests.support.servers import LOOPBACK
from tests.support.site import Answer
from tests.support.wait import wait_for

SECRETS = [*PASSWORDS.values(), WRONG_PASSWORD]
LISTED = project_file("download/listed")


def start_with(fleet, *requests, **settings):
    fleet.write("project/start.json", json.dumps(requests))
    fleet.write_spider(LISTED, **settings)


def routes_of(fleet):
    return {route["name"]: route for route in fleet.status()["routes"]}


def test_a_wrong_password_quarantines_its_route_and_costs_no_attempt(
    fleet, site, squids, redis_server, tls_url
):
    north, south = squids
    site.build(40, hosts=2)
    site.script("/page/7", Answer(302, headers={"Location": site.url("/page/8?moved", 0)}))
    site.script("/page/9", 403)
    secure = [f"{tls_url[0]}/{number}" for number in range(12)]
    start_with(fleet, *([url, {}] for url in [*secure, site.start_url, *site.urls]))
    fleet.environment["FLEET_PROXIES"] = f"{north.url()},{south.url(WRONG_PASSWORD)}"

    fleet.crawl(RETRY_TIMES=0, LOG_LEVEL="DEBUG", FLEET_STORE="sqlite:///", FLEET_EVIDENCE="all")

    lost = site.urls - {site.page_url(7), site.page_url(9)} - fleet.stored_urls()
    assert not lost and set(secure) <= fleet.stored_urls()
    assert {via(hit) for hit in site.requests} == {"north"}
    (letter,) = fleet.dead_letters()
    assert letter["failure"] == "forbidden"
    routes = routes_of(fleet)
    good, bad = (routes[f"{LOOPBACK}:{squid.port}"] for squid in squids)
    assert (bad["state"], bad["usable_rate"]) == ("quarantined", 0) and "407" in bad["reason"]
    assert good["state"] == "ok" and 0.9 < good["usable_rate"] < 1 and good["latency_ms"] > 0
    assert not any("Proxy-Authorization" in headers for headers in tls_url[1])
    shown = fleet.run("dead", "show", fleet.name)
    assert site.page_url(9) in shown.stdout
    assert list(fleet.directory.rglob("*.warc.gz"))
    assert not leaks(fleet, redis_server, SECRETS, shown.stdout)


def test_a_killed_proxy_loses_no_page_and_is_restored(fleet, site, squids, redis_server):
    south = squids[1]
    site.build(200, hosts=2)
    site.delay = 0.02
    fleet.environment["FLEET_PROXIES"] = " ".join(squid.url() for squid in squids)
    fleet.settings |= {"RETRY_TIMES": 0, "ROBOTSTXT_OBEY": True}
    last = site.hold("/page/39")
    workers = [fleet.start_worker(CONCURRENT_REQUESTS_PER_DOMAIN=3) for _ in range(2)]
    wait_for(lambda: Counter(map(via, site.hits()))["south"] >= 8)

    south.kill()
    wait_for(lambda: routes_of(fleet)[f"{LOOPBACK}:{south.port}"]["state"] == "quarantined")
    before, client = len(site.hits()), redis_server.client()
    south.start()

    def is_restored_by_one_more_page():
        client.lpush(f"{fleet.name}:start_urls", site.page_url(site.pages - 1))
        return any("is restored" in worker.log for worker in workers)

    wait_for(is_restored_by_one_more_page)
    last.set()

    assert [worker.wait() for worker in workers] == [0, 0]
    assert site.urls <= fleet.stored_urls()
    assert "south" in map(via, site.hits()[before:])
    status = fleet.status()
    assert (status["dead"], status["retries"]) == (0, {})
    assert [route["state"] for route in status["routes"]] == ["ok", "ok"]
    assert not leaks(fleet, redis_server, SECRETS)


def test_a_policy_file_routes_by_market_host_and_cost(fleet, site, squids):
    north, south = squids
    policy = f"""
        [[routes]]
        name = "north"
        url = "http://crawler:${{NORTH_PASSWORD}}@{LOOPBACK}:{north.port}"
        country = "NO"

        [[routes]]
        name = "south"
        url = "{south.url()}"
        country = "ZA"
        cost = 5

        [[routes]]
        name = "broken"
        url = "{south.url(WRONG_PASSWORD)}"
        country = "BR"
        cost = 9

        [[rules]]
        hosts = ["127.0.0.3"]
        direct = true
    """
    site.build(6)
    fleet.environment["NORTH_PASSWORD"] = north.password
    start_with(
        fleet,
        *([site.start_url, {"market": market}] for market in ("no", "ZA", "BR", "JP")),
        [site.url("/page/5?any", 1), {}],
        [site.url("/page/5?direct", 2), {}],
        [site.url("/page/5?market", 2), {"market": "za"}],
        [site.url("/page/5?own", 1), {"proxy": south.url()}],
        [site.url("/page/5?none", 1), {"proxy": None}],
    )

    fleet.crawl(FLEET_PROXIES=fleet.write("proxies.toml", policy), FLEET_ROUTE_WAIT=1)

    # Links keep their job's market, and one market's pages are no duplicates of another's.
    for number in range(6):
        assert sorted(map(via, site.hits(f"/page/{number}"))) == ["north", "south"]
    ways = {hit.path.partition("?")[2]: via(hit) for hit in site.hits() if "?" in hit.path}
    assert ways == {
        "any": "north",
        "direct": "direct",
        "market": "south",
        "own": "south",
        "none": "direct",
    }
    letters = fleet.dead_letters()
    assert [letter["failure"] for letter in letters] == ["no_route"] * 2
    broken, missing = sorted((letter["detail"] for letter in letters), key=lambda d: "'jp'" in d)
    assert "no route serves the market 'jp'" in missing
    assert "market 'br'" in broken and "refuses the credentials" in broken


def test_without_proxies_a_market_is_not_fetched_from_here(fleet, site, redis_server):
    start_with(fleet, [site.start_url, {"market": "za"}])
    fleet.crawl(FLEET_ROLE="plan", FLEET_PROXIES=site.url("", 1))
    redis_server.ask("RPUSH", "listed:start_urls", json.dumps({"url": site.url(), "market": "za"}))
    assert fleet.start_worker(FLEET_ROUTE_WAIT=0.2).wait() == 1
    assert [letter["failure"] for letter in fleet.dead_letters()] == ["no_route"] * 2
    assert not site.requests


def test_a_retry_changes_route_unless_the_site_has_refused(fleet, site, squids):
    site.build(12)
    for number in range(12):
        site.script(
            f"/page/{number}", Answer([429, 500][number % 2], headers={"Retry-After": "0.01"}), 200
        )
    rules = [
        {"hosts": "127.0.0.2", "change_on_retry": False},
        {"hosts": "127.0.0.3", "sticky": True},
    ]
    site.script("*", Answer(body="<p>fine</p>"), host=2)
    fixed = [f"/fixed/{number}" for number in range(6)]
    for path in fixed:
        site.script(path, 500, Answer(body="<p>fine</p>"))
    start_with(
        fleet,
        [site.start_url, {}],
        *([site.url(path, 1), {}] for path in fixed),
        *([site.url(f"/sticky/{number}", 2), {}] for number in range(12)),
    )

    policy = {"routes": [squid.url() for squid in squids], "rules": rules}
    fleet.crawl(FLEET_PROXIES=policy, FLEET_BACKOFF=0.01)

    def routes_used(path):
        assert len(site.hits(path)) == 2
        return len(set(map(via, site.hits(path))))

    assert [routes_used(f"/page/{number}") for number in range(12)] == [1, 2] * 6
    assert [routes_used(path) for path in fixed] == [1] * 6
    assert len(site.hits(host=2)) == 12 and len(set(map(via, site.hits(host=2)))) == 1


def test_a_sites_failure_is_not_held_against_the_proxy(fleet, site, squids):
    site.script("*", Answer(drop=True))
    start_with(fleet, *([site.url(f"/gone/{n}", n), {}] for n in range(8)))
    worker = fleet.start_worker(FLEET_PROXIES=squids[0].url(), RETRY_TIMES=0)
    assert worker.wait() == 1
    assert [letter["failure"] for letter in fleet.dead_letters()] == ["server_error"] * 8
    assert "quarantined" not in worker.log


def test_a_proxy_that_answers_but_reaches_nothing_is_quarantined(fleet, site, squids):
    site.build(150)
    site.script("*", 502, host=9)  # Stands for a proxy.
    routes = [squids[0].url(), {"name": "hollow", "url": site.url("", 9)}]
    worker = fleet.crawl(FLEET_PROXIES={"routes": routes}, FLEET_BACKOFF=0.01, RETRY_TIMES=1)
    assert fleet.stored_urls() == site.urls
    assert "Route hollow is quarantined" in worker.log
    assert len(site.hits(host=9)) < 60


def test_a_407_for_one_url_ends_that_job_and_not_the_route(fleet, site):
    # The site's host 9 stands for the proxy, so it sees whole URLs as paths.
    bad, good = site.url("/bad"), [site.url(f"/good/{number}") for number in range(40)]
    site.script("*", Answer(body="<p>fine</p>", delay=0.02), host=9)
    site.script(bad, Answer(407, "", {"Proxy-Authenticate": "Basic"}), host=9)
    start_with(fleet, *([url, {}] for url in (bad, *good)), RETRY_TIMES=0)
    fleet.crawl(FLEET_PROXIES=site.url("", 9), CONCURRENT_REQUESTS_PER_DOMAIN=2)
    assert fleet.stored_urls() == set(good)
    assert [(one["url"], one["failure"]) for one in fleet.dead_letters()] == [(bad, "proxy_error")]


@pytest.mark.parametrize("knows_by", ["key", "environment", "nothing"])
def test_a_spiders_own_proxy_login_stays_out_of_redis(fleet, site, squids, redis_server, knows_by):
    north = squids[0]
    site.script("/moved", Answer(302, headers={"Location": site.url("/page/19", 1)}))
    start_with(fleet, [site.url("/moved"), {"proxy": north.url()}], ROBOTSTXT_OBEY=True)
    fleet.settings |= {"FLEET_ROUTE_WAIT": 0.3} | (
        {"FLEET_SECRET_KEY": KEY} if knows_by == "key" else {}
    )
    fleet.crawl(FLEET_ROLE="plan")
    if knows_by == "environment":
        fleet.environment["MY_PROXY"] = north.url()

    assert fleet.start_worker().wait() == (1 if knows_by == "nothing" else 0)

    if knows_by == "nothing":
        (letter,) = fleet.dead_letters()
        assert letter["failure"] == "no_route" and "FLEET_SECRET_KEY" in letter["detail"]
        assert not site.requests
    else:
        assert fleet.stored_urls() == {site.url("/page/19", 1)}
        assert [via(hit) for hit in site.requests] == ["north"] * 4
    assert not leaks(fleet, redis_server, SECRETS)


async def test_a_proxy_that_refuses_a_login_with_401_is_quarantined(fleet, site, squids):
    site.build(12)
    site.script("/page/11", 401)
    with raw_server(b"HTTP/1.0 401 Unauthorized\r\n\r\n") as (url, _):
        refusing = url.replace("//", f"//me:{WRONG_PASSWORD}@")
        routes = [refusing, {"url": squids[0].url(), "cost": 1}]
        worker = fleet.crawl(FLEET_PROXIES={"routes": routes}, RETRY_TIMES=0)
        (is_fine, message), _ = await check(Settings({"FLEET_PROXIES": refusing}))
    assert fleet.stored_urls() == site.urls - {site.page_url(11)}
    assert worker.log.count("is quarantined") >= 1 and len(site.hits("/page/11")) == 1
    assert not is_fine and "(401). Check its username and password" in message


async def test_a_proxy_may_be_reached_by_tls(fleet, site, tls_url, chromium):
    urls, modes = (site.page_url(19), f"{tls_url[0]}/"), ("http", "browser")
    ask_for(fleet, *({"url": url, "meta": {"fetch_mode": mode}} for url in urls for mode in modes))
    with TlsSquid("tls", PASSWORDS["north"]) as squid:
        # Both stand on Twisted's handler, which cannot speak TLS inside TLS.
        fleet.crawl(FLEET_PROXIES=squid.url(), DOWNLOAD_HANDLERS=PLAYWRIGHT_HANDLERS)
        fetched = fleet.run("fetch", tls_url[0], FLEET_PROXIES=squid.url())
        wait_for(lambda: sum("CONNECT" in line for line in squid.requests()) >= 3)
        strict = {"FLEET_PROXIES": squid.url(), "DOWNLOAD_VERIFY_CERTIFICATES": True}
        (is_fine, message), _ = await check(Settings(strict))
    found = {(item["url"], item["rendered"]) for item in fleet.items()}
    assert found == {(url, rendered) for url in urls for rendered in (False, True)}
    assert {via(hit) for hit in site.requests} == {"tls"} and "hi" in fetched.stdout
    assert not is_fine and "SSL_CERT_FILE" in message


def test_fetch_goes_by_a_route_too(fleet, site, squids):
    result = fleet.run("fetch", site.start_url, FLEET_PROXIES=squids[1].url())
    assert "Page 0" in result.stdout and [via(hit) for hit in site.requests] == ["south"]


async def test_doctor_tells_a_wrong_password_from_a_stopped_proxy(squids, chromium):
    north, south = squids
    south.kill()
    proxies = [north.url(), north.url(WRONG_PASSWORD), south.url()]
    findings = await check(Settings({"FLEET_PROXIES": proxies}))
    assert [is_fine for is_fine, _ in findings] == [True, False, False, True]
    assert "username and password" in findings[1][1]
    assert "Connection refused" in findings[2][1]
    assert "rendered by" in findings[3][1]
    assert not any(secret in message for _, message in findings for secret in SECRETS)
    missing = Settings({"FLEET_CHROMIUM": "/nowhere/chromium"})
    ((is_fine, message),) = await check(missing)
    assert not is_fine and "apt-get install chromium" in message
