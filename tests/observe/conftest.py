import pytest
from playwright.sync_api import expect, sync_playwright

from crawler.demo.show import demo_site
from tests.observe.dashboard import WIDE
from tests.support.fleet import Fleet
from tests.support.prometheus import TOKEN
from tests.support.servers import program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while it lives, no other event loop can run in this thread."""
    expect.set_options(timeout=60_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program("chromium"), args=QUIET) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    login = {"username": "me", "password": TOKEN}
    with browser.new_context(http_credentials=login, viewport=WIDE, timezone_id="UTC") as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.asked, errors = [], []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


@pytest.fixture
def newsroom():
    """The demo site, without its faults and its latency."""
    with demo_site() as site:
        site.faults, site.latency = {}, 0
        yield site


@pytest.fixture
def news_fleet(tmp_path, redis_server, newsroom, site):
    """This project's own settings and spiders. ``arguments`` aim ``bbc_news`` at the demo site."""
    with Fleet(tmp_path / "fleet", REDIS_URL=redis_server.url) as fleet:
        fleet.name = "bbc_news"
        fleet.environment |= {
            "SCRAPY_SETTINGS_MODULE": "crawler.settings",
            "REDIS_URL": redis_server.url,
            "DOWNLOAD_DELAY": "0",
            "FLEET_FETCH_MODE": "http",
            "FLEET_BACKOFF": "0.05",
            # Should a test forget the arguments, its requests end at the scripted site.
            "https_proxy": site.url(""),
        }
        days = [story.published_at.date() for story in newsroom.content.stories.values()]
        given = {"site": newsroom.url, "start": min(days), "end": max(days)}
        fleet.arguments = [f"-a{name}={value}" for name, value in given.items()]
        yield fleet
    for worker in fleet.workers:
        print(f"--- {worker.log_file}\n{worker.log[-3000:]}")
