"""Fetch modes and the health of a real Chromium."""

import gzip
import json
import re
import signal

import pytest

from tests.download.helpers import (
    PASSWORDS,
    WRONG_PASSWORD,
    RemoteChromium,
    Shop,
    ask_for,
    leaks,
    raw_server,
    redis_contents,
    via,
)
from tests.projects import project_file
from tests.support.browser import (
    SPIDER,
    browser_processes,
    chromium_of,
    is_alive,
    make_shells,
    shell,
)
from tests.support.site import Answer
from tests.support.wait import wait_for

CHALLENGE = "<title>Just a moment...</title><div id='root'></div><script src='/c.js'></script>"


@pytest.fixture(autouse=True)
def spider(fleet, chromium):
    fleet.write_spider(SPIDER, FLEET_FETCH_MODE="auto", FLEET_BACKOFF=0.05, USER_AGENT="tester/1")


def rendered(fleet):
    return {item["url"] for item in fleet.items() if item["rendered"]}


def seed(fleet, redis_server, *seeds):
    redis_server.client().lpush(f"{fleet.name}:start_urls", *map(json.dumps, seeds))


def test_auto_renders_the_shells_and_nothing_else(fleet, site, redis_server):
    site.build(30)
    shells = make_shells(site, [1, 11, 21])
    site.robots = "User-agent: *\nDisallow: /private"
    site.script("/private", shell("<p>private</p>"))
    site.script("/refused", Answer(403, shell("<p>no</p>").body))
    site.script("/challenge", Answer(body=CHALLENGE))
    site.script("/form", shell("<p>sent twice</p>"))
    words = "word " * 100
    late = "setTimeout(() => fetch('/data').then(r => r.text()).then(t => b.innerHTML = t), 400)"
    site.script("/late", Answer(body=f"<h1>{words}</h1><b id=b></b><script>{late}</script>"))
    site.script("/data", Answer(body="<p>late</p><img src='/picture.png'>"))
    seed(
        fleet,
        redis_server,
        *({"url": site.url(path)} for path in ("/private", "/refused", "/challenge")),
        {"url": site.url("/form"), "method": "POST"},
        {"url": site.url("/late"), "meta": {"fleet_expect": "p::text"}},
    )

    fleet.settings["FLEET_STORE"] = "sqlite:///"
    worker = fleet.crawl(ROBOTSTXT_OBEY=True)

    texts = {item["url"]: item["text"] for item in fleet.items()}
    assert {url: texts[url] for url in site.urls} == {u: u[u.index("/page") :] for u in site.urls}
    assert texts[site.url("/late")] == "late"
    assert rendered(fleet) == shells | {site.url("/late")}
    assert worker.stat("fleet/escalations") == 4
    assert [len(site.hits(path)) for path in ("/refused", "/challenge", "/form")] == [1, 1, 1]
    assert not site.hits("/private") and not site.hits("/picture.png")
    assert {hit.headers["User-Agent"] for hit in site.requests} == {"tester/1"}
    records = map(json.loads, fleet.run("export", fleet.name).stdout.splitlines())
    assert {one["url"] for one in records if one["fetch_mode"] == "browser"} == rendered(fleet)


def test_browser_jobs_wait_for_their_pool_and_the_fleet_learns_which_they_are(
    fleet, site, redis_server
):
    site.build(1)
    site.script("*", shell("<p>app</p>"), host=1)
    seed(fleet, redis_server, *({"url": site.url(f"/app/{n}", 1)} for n in range(10)))
    small = fleet.start_worker(FLEET_POOLS="default", CONCURRENT_REQUESTS_PER_DOMAIN=1)
    wait_for(lambda: fleet.status()["pools"].get("browser") == {"queued": 10, "workers": 0})
    assert "No worker takes the pool" in fleet.run("status", fleet.name).stdout
    assert not browser_processes(small.pid)
    small.terminate()
    assert small.wait() == 0

    # Another worker sends the same kind of page to the browser without asking HTTP first.
    before = len(site.hits())
    seed(fleet, redis_server, *({"url": site.url(f"/app/{n}", 1)} for n in range(10, 410)))
    fleet.start_worker(FLEET_POOLS="default")
    wait_for(lambda: fleet.status()["pools"]["browser"]["queued"] == 410)
    assert 1 <= len(site.hits()) - before <= 60, "only a sample goes by HTTP"


def test_the_browser_keeps_to_permits_robots_and_the_page_cap(fleet, site, redis_server):
    site.build(7, branches=6)
    site.delay = 0.1
    site.robots = "User-agent: *\nDisallow: /private"
    site.script("/away", Answer(302, headers={"Location": site.url("/page/6?away", 1)}))
    site.script("/sneak", Answer(302, headers={"Location": "/private"}))
    site.script("/blank", Answer(body="<script>document.currentScript.remove()</script>"))
    site.script("/busy", Answer(429, "", {"Retry-After": "0.1"}), 404)
    site.script("/list", Answer(body="<p>raw</p>", headers={"Content-Type": "text/xml"}))
    site.script("/challenge", Answer(body=CHALLENGE))
    paths = ("/away", "/sneak", "/blank", "/busy", "/list", "/challenge")
    seed(fleet, redis_server, *({"url": site.url(path)} for path in paths))

    worker = fleet.crawl(
        FLEET_FETCH_MODE="http",
        FLEET_FETCH_HOSTS={"127.0.0.1": "browser"},
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        FLEET_BROWSER_PAGES=2,
        FLEET_BROWSER_RECYCLE=9,
        FLEET_FAILURES={"empty_page": "dead"},
        ROBOTSTXT_OBEY=True,
        FLEET_STORE="sqlite:///",
    )

    assert rendered(fleet) == site.urls | {site.url("/list")}
    assert fleet.stored_urls() - rendered(fleet) == {site.url("/page/6?away", 1)}
    assert "raw" in {item["text"] for item in fleet.items()}
    assert worker.stat("fleet/failures/throttled") == worker.stat("fleet/failures/challenge") == 1
    assert not site.hits("/c.js"), "a challenge's script is never run"
    assert site.hits("/robots.txt", host=1) and not site.hits("/private")
    assert site.peak_concurrency() == 1
    assert worker.stat("playwright/page_count/max_concurrent") <= 2
    assert worker.stat("fleet/browser/replaced/pages") >= 1
    evidence = b"".join(file.read_bytes() for file in fleet.directory.rglob("*.warc.gz"))
    assert gzip.decompress(evidence).count(b"\x89PNG") == 1


def test_a_killed_chromium_or_worker_loses_nothing_and_leaves_nothing(fleet, site):
    site.build(12)
    make_shells(site, range(12))
    holds = [site.hold(f"/hold/{number}") for number in range(3)]
    for number in range(3):
        page = shell(f"<p>/page/{number}</p>").body
        links = "".join(
            f"<a href='/page/{n}'>on</a>" for n in range(12) if n == number + 1 or number == 2
        )
        site.script(
            f"/page/{number}", Answer(body=f"{page}{links}<script src='/hold/{number}'></script>")
        )
    fleet.settings |= {"FLEET_FETCH_MODE": "browser", "FLEET_LEASE_SECONDS": 4}
    first = fleet.start_worker()

    for number, kind in enumerate([None, "renderer"]):
        site.wait_for_requests(1, f"/hold/{number}")
        for process in chromium_of(first.pid, kind):
            process.kill()
        site.wait_for_requests(2, f"/hold/{number}")
        holds[number].set()
    site.wait_for_requests(1, "/hold/2")
    processes = browser_processes(first.pid)
    assert len(processes) > 3
    first.kill()
    wait_for(lambda: not any(map(is_alive, processes)), message="Chromium to end with its worker")
    holds[2].set()

    fleet.crawl(FLEET_LEASE_SECONDS=30)
    assert rendered(fleet) == site.urls
    status = fleet.status()
    assert status["dead"] == 0 and "browser_error" in status["retries"]


def test_a_hung_page_or_browser_is_replaced(fleet, site, redis_server):
    site.build(1)
    site.script(
        "/spin", Answer(body="<p>x</p><script>while (true) {}</script>"), shell("<p>ok</p>")
    )
    release = site.hold("/page/0")
    worker = fleet.start_worker(FLEET_FETCH_MODE="browser", DOWNLOAD_TIMEOUT=4, RETRY_TIMES=5)
    site.wait_for_requests(1)
    (frozen,) = chromium_of(worker.pid)
    frozen.send_signal(signal.SIGSTOP)
    release.set()
    seed(fleet, redis_server, {"url": site.url("/spin")})

    assert worker.wait() == 0
    assert {item["text"] for item in fleet.items()} == {"/page/0", "ok"}
    assert worker.stat("fleet/browser/replaced/hung") >= 1 and not is_alive(frozen)


NESTING_SPIDER = project_file("download/nesting")


def test_a_fat_browser_is_replaced_after_its_last_page_and_one_context_is_enough(fleet, site):
    fleet.write_spider(NESTING_SPIDER, PLAYWRIGHT_MAX_CONTEXTS=1, RETRY_TIMES=0)
    worker = fleet.crawl(FLEET_BROWSER_MEMORY_MB=20)
    assert fleet.stored_urls() == {f"{site.start_url}?{number}-inner" for number in (1, 2)}
    assert worker.stat("fleet/browser/replaced/memory") >= 1
    assert worker.stat("fleet/browser/started") >= 2


def test_an_escalated_job_stays_in_the_browser_through_a_redirect(fleet, site):
    site.script("/app", shell("<p>app</p>"), Answer(302, headers={"Location": "/moved"}))
    site.script("/moved", Answer(body="<p>moved</p>"))
    ask_for(fleet, {"url": site.url("/app")})
    fleet.crawl(FLEET_FETCH_MODE="auto")
    assert [(one["url"], one["rendered"]) for one in fleet.items()] == [(site.url("/moved"), True)]


def test_a_rendered_download_that_is_no_job_leaves_nothing_behind(fleet, site):
    site.script("/plain", Answer(body="<p>plain</p>"))
    site.script("/hop", Answer(302, headers={"Location": site.url("/there", 1)}))
    site.script("/there", Answer(body="<p>there</p>"))
    site.script("/dropped", Answer(drop=True))
    fleet.write_spider(project_file("download/awaiting"))
    worker = fleet.crawl()
    assert fleet.stored_urls() == {site.url("/plain"), site.url("/there", 1)}
    assert (worker.stat("inner/failed"), worker.stat("inner/freed")) == (1, 3)


def test_a_remote_browser_renders_and_never_stands_in_for_a_route(
    fleet, site, chromium, tmp_path, redis_server
):
    site.script("/login", Answer(302, headers={"Set-Cookie": "user=ann", "Location": "/app"}))
    site.script("/app", shell("<p>app</p>"))
    login = {"url": site.url("/login"), "meta": {"proxy": None}}
    ask_for(fleet, login, {"url": site.url("/routed")}, FLEET_FETCH_MODE="browser")
    with RemoteChromium(tmp_path / "remote", chromium) as remote:
        fleet.settings["PLAYWRIGHT_CDP_URL"] = f"{remote.url}/?token=t0ken"
        worker = fleet.crawl(
            FLEET_PROXIES=site.url("", 9),
            # scrapy-playwright ignores them for a remote browser.
            PLAYWRIGHT_LAUNCH_OPTIONS={"proxy": {"server": site.url("", 8)}},
        )
        assert remote.running
    assert rendered(fleet) == {site.url("/app")} and not site.hits("/routed")
    assert site.hits("/app")[0].headers["Cookie"] == "user=ann"
    assert worker.stat("fleet/failures/bad_request") == 1

    ask_for(fleet, login)
    assert fleet.start_worker().wait() == 1
    (letter,) = [one for one in fleet.dead_letters() if one["failure"] == "browser_error"]
    assert "ECONNREFUSED" in letter["detail"] and b"t0ken" not in redis_contents(redis_server)


def test_the_browser_sends_a_request_as_scrapy_would_or_refuses_it(fleet, site):
    site.script("*", Answer(body="<p>fine</p>"))
    hear = "onmessage = () => document.body.append(document.createElement('b'))"
    site.script("/framed", Answer(body=f"<script>{hear}</script><iframe src='/hop'></iframe>"))
    site.script("/elsewhere", Answer(body="<script>parent.postMessage('here', '*')</script>"))
    site.script("/hop", Answer(302, headers={"Location": site.url("/elsewhere", 1)}))
    with raw_server(b"HTTP/1.0 200 OK\nContent-Type: text/html\n\n<p>fine</p>") as (bare, heads):
        login = {"Authorization": "Bearer t0ken"}
        site.script("/port", Answer(302, headers={"Location": f"{bare}/"}))
        ask_for(
            fleet,
            {"url": site.url("/binary"), "method": "POST", "body": b"\xff"},
            {"url": site.url("/latin"), "headers": {"X-Name": b"caf\xe9"}},
            {"url": site.url("/form#top"), "method": "POST", "body": "a=1"},
            {"url": site.url("/framed"), "headers": login, "meta": {"fleet_expect": "b"}},
            {"url": site.url("/port"), "headers": login, "meta": {"playwright": True}},
            {"url": site.url("/by"), "meta": {"proxy": site.url("", 9).removeprefix("http://")}},
        )
        worker = fleet.crawl(FLEET_FETCH_MODE="browser", DOWNLOAD_TIMEOUT=20)

    assert worker.stat("fleet/failures/bad_request") == worker.stat("fleet/jobs/dead") == 2
    assert [(hit.method, hit.body) for hit in site.hits("/form")] == [("POST", b"a=1")]
    assert site.hits("/hop")[0].headers["Authorization"]
    assert [hit.headers["Authorization"] for hit in site.hits("/elsewhere")] == [None]
    assert f"{bare}/" in rendered(fleet) and b"t0ken" not in b"".join(heads)
    assert site.hits(site.url("/by"), host=9)


def test_without_a_reactor_the_dead_letter_says_that_the_browser_needs_one(fleet):
    worker = fleet.start_worker(FLEET_FETCH_MODE="browser", TWISTED_REACTOR_ENABLED=False)
    assert worker.wait() == 1
    assert re.search(r"Dead letter \(no_browser\).*TWISTED_REACTOR_ENABLED", worker.log)


@pytest.mark.parametrize("missing", ["chromium", "playwright"])
def test_without_a_browser_the_dead_letter_says_how_to_get_one(fleet, site, missing):
    make_shells(site, [7])
    if missing == "chromium":
        fleet.environment |= {"PATH": "/nowhere", "PLAYWRIGHT_BROWSERS_PATH": str(fleet.directory)}
    else:
        fleet.write("project/__init__.py", "import sys; sys.modules['scrapy_playwright'] = None")
    fleet.crawl()
    (letter,) = fleet.dead_letters()
    advice = "apt-get install chromium" if missing == "chromium" else "scrapy-fleet[browser]"
    assert letter["failure"] == "no_browser" and advice in letter["detail"]
    assert fleet.stored_urls() == site.urls - {site.page_url(7)}


def test_the_browser_goes_by_the_jobs_route_and_shows_no_site_its_password(
    fleet, site, squids, redis_server, tls_url
):
    north, south = squids
    before = len(north.requests())
    site.build(4)
    make_shells(site, range(4))
    site.script("/basic", Answer(401, "<p>who</p>", {"WWW-Authenticate": 'Basic realm="x"'}))
    secure = {f"{tls_url[0]}/routed", f"{tls_url[0]}/direct"}
    seed(
        fleet,
        redis_server,
        {"url": site.url("/basic"), "market": "no"},
        {"url": f"{tls_url[0]}/routed"},
        {"url": f"{tls_url[0]}/direct", "meta": {"proxy": None}},
    )
    routes = [
        {"url": south.url(WRONG_PASSWORD), "cost": 1},
        {"url": north.url(), "cost": 2, "country": "NO"},
    ]

    worker = fleet.crawl(
        FLEET_FETCH_MODE="browser",
        FLEET_PROXIES={"routes": routes},
        RETRY_TIMES=0,
        LOG_LEVEL="DEBUG",
    )

    assert rendered(fleet) == site.urls | secure and "is quarantined" in worker.log
    assert {via(hit) for hit in site.requests} == {"north"} and site.hits("/basic")
    targets = {tuple(line.split()[5:7]) for line in north.requests()[before:]}
    assert ("CONNECT", tls_url[0].removeprefix("https://")) in targets
    targets.discard(("HEAD", "/"))  # After the 401, the proxy was asked for its own address.
    assert not {one for one in targets if "127.0.0.1:" not in one[1]}, "only the pages' traffic"
    assert not any("authorization" in str(headers).lower() for headers in tls_url[1])
    assert not any("authorization" in str(hit.headers).lower() for hit in site.requests)
    assert not leaks(fleet, redis_server, [*PASSWORDS.values(), WRONG_PASSWORD])


PLAYWRIGHT_SPIDER = project_file("download/stock")


@pytest.mark.parametrize("apart_by", ["playwright_context", "session_key"])
def test_a_scrapy_playwright_spider_keeps_its_logins_from_page_to_page(fleet, apart_by):
    with Shop() as shop:
        fleet.write_spider(PLAYWRIGHT_SPIDER, SHOP=shop.url, APART_BY=apart_by)
        worker = fleet.crawl(FLEET_FETCH_MODE="http", RETRY_TIMES=0)
    expected = [("/account", user, [user, "nb-NO"]) for user in ("ann", "bob")]
    if apart_by == "session_key":
        expected += [("/orders/0", user, None) for user in ("ann", "bob")]
    found = [(i["url"].removeprefix(shop.url), i["user"], i["kept"]) for i in fleet.items()]
    assert sorted(found) == expected, worker.log
