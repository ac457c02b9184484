"""The dashboard in a real Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.projects import project_file
from tests.support.prometheus import TOKEN, Serve
from tests.support.servers import program
from tests.support.site import Answer

MARKUP = "<img src=x onerror=document.title='ran'>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def page():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        context = browser.new_context(http_credentials={"username": "me", "password": TOKEN})
        page = context.new_page()
        page.asked, errors = [], []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        browser.close()
    assert not errors


def look_up(page, url):
    page.get_by_label("Why this URL?").fill(url)
    page.get_by_role("button", name="Look up").click()
    return page.locator("#answer")


def test_an_operator_sees_what_is_wrong_and_mends_it(fleet, site, redis_server, page):
    fleet.write_spider(project_file("observe/picky"))
    site.script("/page/1", Answer(body=MARKUP), Answer(body=MARKUP), 200)
    site.script("/page/2", 403)
    site.script("*", Answer(429, headers={"Retry-After": "600"}), host=1)
    serve = Serve(fleet)
    page.goto(serve.url)
    expect(page.get_by_text("No crawl has run yet")).to_be_visible()

    held = [site.url(f"/held/{n}", 1) for n in range(3)]
    redis_server.ask("RPUSH", "picky:start_urls", *site.urls, *held)
    expect(page.locator(".pill")).to_have_text("No workers")
    settings = {"RETRY_TIMES": 1, "FLEET_BACKOFF": 0.05, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    worker = fleet.start_worker(FLEET_ROLE="work", **settings)
    expect(page.locator("[data-figure=done]")).to_have_text("done1818 records")
    expect(page.locator("#workers")).to_contain_text(f":{worker.pid}:")
    host = page.locator("#hosts tr", has_text=site.host(1))
    expect(host).to_contain_text("Retry-After")
    expect(page.locator("#records polyline")).to_have_count(1)

    group = page.locator("[data-failure=callback_error]")
    group.locator(".fold").click()
    expect(group.locator(".attempts li")).to_contain_text([MARKUP, MARKUP])
    expect(look_up(page, site.page_url(1))).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    expect(look_up(page, held[2])).to_contain_text("waits its turn")
    expect(look_up(page, "nonsense")).to_contain_text("is not a URL")

    host.get_by_role("button", name="Pause").click()
    expect(host).to_contain_text("paused: by an operator")
    page.locator("#summary").get_by_role("button", name="Pause").click()
    expect(page.locator(".pill")).to_have_text("Paused")
    group.get_by_role("button", name="Replay 1").click()
    expect(group).to_have_count(0)
    assert fleet.status().items() >= {"paused": True, "dead": 1, "done": 18}.items()
    page.locator("#summary").get_by_role("button", name="Resume").click()
    expect(page.locator("[data-figure=done]")).to_contain_text("19 records")
    assert site.page_url(1) in fleet.stored_urls()
    expect(host).to_contain_text("paused")

    redis_server.kill()
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach Redis")
    assert all(url.startswith(serve.url) for url in page.asked)


def test_behind_a_token_it_shows_coverage_and_another_site_cannot_write(
    news_fleet, newsroom, site, page
):
    fleet = news_fleet
    serve = Serve(fleet, token=TOKEN)
    fleet.crawl(*fleet.arguments, FLEET_CRAWL="week", CONCURRENT_REQUESTS_PER_DOMAIN=8)
    page.goto(serve.url)
    expect(page.locator("#calendar")).to_contain_text("2 of this run's 3 days covered")
    expect(page.locator("rect.planned.covered title")).to_contain_text(["60 records"] * 2)
    expect(page.locator("rect.unfinished")).to_have_count(1)
    path, story = next(iter(newsroom.content.stories.items()))
    expect(look_up(page, newsroom.url + path)).to_contain_text(f"Stored under the key {story.id}")

    # The browser now holds the password, and sends it along with any site's form.
    form = f"""<form method=post enctype=text/plain action={serve.url}api/pause>
        <input name='{{"crawl": "week", "host": "' value='"}}'><button>Send</button></form>"""
    site.script("/form", Answer(body=form))
    page.goto(site.url("/form"))
    page.get_by_role("button").click()
    expect(page.locator("body")).to_contain_text("only from the dashboard's own page")
    assert fleet.status(FLEET_CRAWL="week")["paused_hosts"] == {}
