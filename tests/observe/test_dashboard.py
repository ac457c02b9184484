"""The dashboard's overview in a real Chromium."""

import re
from collections import Counter
from datetime import UTC, datetime

from playwright.sync_api import expect

from tests.observe.dashboard import (
    MARKUP,
    NARROW,
    check_layout,
    expect_figures,
    expect_word,
    look_up,
    point_at,
)
from tests.projects import project_file
from tests.support.prometheus import TOKEN, Serve
from tests.support.site import Answer


def test_an_operator_sees_what_is_wrong_and_mends_it(fleet, site, redis_server, page):
    fleet.write_spider(project_file("observe/picky"))
    site.script("/page/1", Answer(body=MARKUP), Answer(body=MARKUP), 200)
    site.script("/page/2", 403)
    site.script("*", Answer(429, headers={"Retry-After": "600"}), host=1)
    serve = Serve(fleet)
    page.goto(serve.url)
    expect(page.get_by_text("No crawl has run yet")).to_be_visible()
    expect(page.locator("#empty")).to_contain_text("fleet crawl picky")

    held = [site.url(f"/held/{n}", 1) for n in range(3)]
    redis_server.ask("RPUSH", "picky:start_urls", *site.urls, *held)
    expect_word(page, "No workers")
    settings = {"RETRY_TIMES": 1, "FLEET_BACKOFF": 0.05, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    worker = fleet.start_worker(FLEET_ROLE="work", **settings)
    expect(page.locator("[data-figure=done]")).to_have_text("done1818 records")
    expect(page.locator("#workers")).to_contain_text(f":{worker.pid}:")
    host = page.locator("#hosts tr", has_text=site.host(1))
    expect(host).to_contain_text("Retry-After")
    expect(page.locator("#usable polyline")).to_have_count(1)

    group = page.locator("[data-failure=callback_error]")
    group.locator(".fold").click()
    expect(group.locator(".attempts li")).to_contain_text([MARKUP, MARKUP])
    expect(look_up(page, site.page_url(1))).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    expect(look_up(page, held[2])).to_contain_text("with a Retry-After")
    expect(look_up(page, "nonsense")).to_contain_text("is not a URL")

    host.get_by_role("button", name="Pause").click()
    expect(host).to_contain_text("paused: by an operator")
    page.locator("#title").get_by_role("button", name="Pause").click()
    expect_word(page, "Paused")
    causes = look_up(page, held[2]).locator(".worry")
    expect(causes).to_contain_text(["The crawl is paused", "is paused: by an", "Retry-After"])
    group.get_by_role("button", name="Replay 1").click()
    expect(group).to_have_count(0)
    assert fleet.status().items() >= {"paused": True, "dead": 1, "done": 18}.items()
    page.locator("#title").get_by_role("button", name="Resume").click()
    expect(page.locator("[data-figure=done]")).to_contain_text("19 records")
    assert site.page_url(1) in fleet.stored_urls()
    expect(host).to_contain_text("paused")

    redis_server.kill()
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach Redis")
    expect(page).to_have_title("No connection | scrapy-fleet")
    check_layout(page, "outage")
    redis_server.start()
    expect(page).to_have_title(re.compile("picky: "))
    assert all(url.startswith(serve.url) for url in page.asked)


def test_behind_a_token_it_shows_coverage_and_another_site_cannot_write(
    news_fleet, newsroom, site, page
):
    fleet = news_fleet
    serve = Serve(fleet, token=TOKEN)
    page.goto(serve.url)
    expect(page.locator("#empty li b")).to_have_text(["bbc_news", "news", "pages"])
    expect(page.locator("#empty")).to_contain_text("fleet crawl pages -a url=")
    check_layout(page, "empty")
    fleet.crawl(
        *fleet.arguments,
        "-asections=news,business",
        FLEET_CRAWL="week",
        CONCURRENT_REQUESTS_PER_DOMAIN=8,
    )
    expect(page.locator("#calendar")).to_contain_text("2 of this run's 3 days covered")
    stories = newsroom.content.stories.values()
    published = Counter(str(story.published_at.date()) for story in stories)
    days = sorted(published)
    expect(page.locator(".day.planned")).to_have_text([str(published[day]) for day in days])
    expect(page.locator(".day.planned.covered")).to_have_count(2)
    expect(page.locator(".day.unfinished")).to_have_count(1)
    page.locator(".day[tabindex='0']").press("ArrowUp")
    business = sum(
        str(story.published_at.date()) == days[-2] and story.section == "Business"
        for story in stories
    )
    expect(page.locator("#day")).to_contain_text(f"{days[-2]}: {published[days[-2]]} records")
    expect(page.locator("#day")).to_contain_text(f"news/business {business} records")
    path, story = next(iter(newsroom.content.stories.items()))
    expect(look_up(page, newsroom.url + path)).to_contain_text(f"Stored under the key {story.id}")
    path, story = max(newsroom.content.stories.items(), key=lambda pair: pair[1].updated_at)
    as_listed = f"{newsroom.url}{path}?at_medium=RSS&at_campaign=rss"
    expect(look_up(page, as_listed)).to_contain_text(f"Stored under the key {story.id}")
    expect(page.locator("#answer")).to_contain_text("It was crawled")

    # The site has no sport.
    fleet.crawl(*fleet.arguments, "-asections=news,sport", FLEET_CRAWL="week")
    expect(page.locator("#day")).to_contain_text("sport has no records on 3 of this run's 3 days")
    expect(page.locator(".day.section_empty")).to_have_text(
        [str(published[day]) for day in days[:-1]]
    )
    expect(page.locator(".day.planned.no_records")).to_have_count(0)
    check_layout(page, "calendar")
    page.set_viewport_size(NARROW)
    page.locator(".day.planned").last.scroll_into_view_if_needed()
    expect(page.locator(".day.planned").first).to_be_in_viewport()

    # The browser now holds the password, and sends it along with any site's form.
    form = f"""<form method=post enctype=text/plain action={serve.url}api/pause>
        <input name='{{"crawl": "week", "host": "' value='"}}'><button>Send</button></form>"""
    site.script("/form", Answer(body=form))
    page.goto(site.url("/form"))
    page.get_by_role("button").click()
    expect(page.locator("body")).to_contain_text("only from the dashboard's own page")
    assert fleet.status(FLEET_CRAWL="week")["paused_hosts"] == {}


def test_it_names_the_hosts_that_hold_the_crawl_up_and_a_click_hits_its_host(
    fleet, site, redis_server, page
):
    fleet.write_spider(project_file("observe/picky"))
    down, busy, late, healthy = 40, 41, 0, range(1, 36)
    site.script("*", 503, host=down)
    site.script("*", Answer(429, headers={"Retry-After": "600"}), host=busy)
    site.script("*", Answer(429, headers={"Retry-After": "300"}), host=late)
    seeds = [site.url(f"/page/{n}", host) for n in range(3) for host in healthy]
    seeds += [site.url("/first", busy), *(site.url(f"/{n}", down) for n in "abcdefghijkl")]
    redis_server.ask("RPUSH", "picky:start_urls", *seeds)
    # The healthy hosts keep jobs, since each gives one page and then has a long wait.
    slots = {site.host(host): {"delay": 100, "randomize_delay": False} for host in healthy}
    settings = {"DOWNLOAD_SLOTS": slots, "ROBOTSTXT_OBEY": False, "FLEET_BACKOFF": 200}
    fleet.start_worker(FLEET_ROLE="work", **settings)
    page.goto(Serve(fleet).url)

    rows = page.locator("#hosts tbody tr")
    expect(rows.nth(0)).to_contain_text(f"{site.host(down)}breaker open (HTTP 503)12")
    expect(rows.nth(1)).to_contain_text(f"{site.host(busy)}Retry-After (HTTP 429)110 min")
    expect(page.locator(".reasons li")).to_contain_text(
        [f"The breaker is open for {site.host(down)} (HTTP 503)"]
    )
    expect(page.locator("#summary .progress")).to_contain_text("at least 10 min left")
    expect_figures(page, done=len(healthy))
    assert sum(hit.status == 200 for hit in site.hits()) == len(healthy)
    assert [hit.status for hit in site.hits(host=busy)] == [429]
    expect(look_up(page, site.url("/l", down))).to_contain_text("The breaker is open for")
    expect(look_up(page, site.url("/page/2", 1))).to_contain_text("It waits its turn")
    check_layout(page, "hosts")
    said = fleet.run("status", "picky").stdout
    assert f"{site.host(down)}, 12 jobs, by breaker open (HTTP 503)" in said
    assert f"{site.host(busy)}, 1 jobs, by Retry-After (HTTP 429)" in said
    assert "(HTTP 503)" in fleet.run("why", "picky", site.url("/l", down)).stdout

    # While the pointer rests on a row, another host gets into trouble, and the summary grows.
    spot = point_at(page, rows.nth(3).get_by_role("button"))
    aimed = rows.nth(3).get_attribute("data-key")
    redis_server.ask("RPUSH", "picky:start_urls", site.url("/first", late))
    expect(page.locator(".reasons")).to_contain_text(f"{site.host(late)} asked for a pause")
    expect(rows.last).to_contain_text("Retry-After")
    page.mouse.click(*spot)
    page.mouse.click(*spot)
    expect(rows.nth(3).get_by_role("button")).to_have_text("Resume")
    expect(rows.nth(3).get_by_role("button")).to_be_enabled()
    assert list(fleet.status()["paused_hosts"]) == [aimed]
    page.mouse.move(0, 0)
    expect(rows.first).to_contain_text(site.host(late))

    # A host that the table has no room for, by keyboard alone.
    hidden = max(map(site.host, healthy))
    expect(page.locator(f"#hosts [data-key='{hidden}']")).to_have_count(0)
    page.get_by_label("Find a host").press_sequentially(hidden)
    expect(rows).to_have_count(1)
    page.keyboard.press("Tab")
    expect(rows.get_by_role("button", name=f"Pause {hidden}")).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(rows.get_by_role("button", name=f"Resume {hidden}")).to_be_focused()
    expect(rows.get_by_role("button")).to_be_enabled()
    assert set(fleet.status()["paused_hosts"]) == {aimed, hidden}

    page.goto(page.url.partition("#")[0] + "#pikcy")
    expect(page.get_by_role("heading", name="There is no crawl named pikcy")).to_be_visible()
    expect(page.get_by_role("button")).to_have_count(0)
    check_layout(page, "unknown")


def test_dead_letters_are_counted_once_and_shown_newest_first(fleet, site, page):
    fleet.settings |= {"RETRY_TIMES": 0, "FLEET_STORE": "sqlite:///", "FLEET_BACKOFF": 0}
    site.build(pages=121, branches=120)
    for number in range(40, 121):
        site.script(f"/page/{number}", Answer(403, body=f"Kein Zutritt für {number} {MARKUP}"))
    fleet.crawl()
    site.build(pages=40, branches=40)
    site.script("/page/1", Answer(400), 200)
    site.script("/page/2", Answer(400), Answer(400), 200)
    site.requests.clear()
    fleet.crawl()
    page.goto(Serve(fleet).url)
    expect_figures(page, done=38, dead=2)
    expect(page.locator("[data-figure=dead]")).to_contain_text("81 from earlier runs")

    group = page.locator("[data-failure=forbidden]")
    group.locator(".fold").click()
    died = {letter["url"]: letter["at"] for letter in fleet.dead_letters()}
    urls = group.locator(".row > .text")
    expect(urls).to_have_count(50)
    first_page = urls.all_inner_texts()
    group.get_by_role("button", name="Show older ones").click()
    expect(urls).to_have_count(81)
    assert urls.all_inner_texts()[:50] == first_page
    times = [died[url] for url in urls.all_inner_texts()]
    assert times == sorted(times, reverse=True)
    expect(group.locator("time").first).to_contain_text(f"{datetime.now(UTC):%Y-}")

    group.get_by_role("button", name="Evidence").first.press("Enter")
    number = first_page[0].rpartition("/")[2]
    expect(page.get_by_role("dialog")).to_contain_text(f"Kein Zutritt für {number} {MARKUP}")
    expect(page.get_by_role("dialog")).to_contain_text("HTTP 403")
    check_layout(page, "evidence")
    page.keyboard.press("Escape")
    check_layout(page, "letters")
    group.locator(".fold").click()

    group = page.locator("[data-failure]", has_text="2 letters")
    failure = group.get_attribute("data-failure")
    group = page.locator(f"[data-failure={failure}]")
    group.locator(".fold").click()
    group.get_by_role("button", name="Replay 2").dblclick()
    expect(page.get_by_role("status")).to_have_text(
        "Queued 2 jobs again. No worker is alive, so run fleet crawl walk"
    )
    expect_word(page, "No workers")
    fleet.start_worker(FLEET_ROLE="work")
    expect(group.locator(".attempts li")).to_have_count(2)
    expect(group).to_contain_text("1 letter")
    group.get_by_role("button", name="Replay 1").click()
    expect_figures(page, done=40, dead=0)
    expect(page.locator("#summary")).to_contain_text("40 of 40 jobs")
    assert sum(hit.status == 200 for hit in site.hits()) == 40
    assert fleet.status().items() >= {"dead": 81, "dead_in_run": 0}.items()

    # It dies again between two looks of the page, so that the count of letters never changes.
    group = page.locator("[data-failure=forbidden]")
    group.locator(".fold").click()
    expect(urls).to_have_count(50)
    oldest = min(died, key=died.get)
    fleet.run("dead", "replay", "walk", oldest)
    expect(urls.first).to_have_text(oldest)
    expect(group.locator(".attempts").first.locator("li")).to_have_count(2)
