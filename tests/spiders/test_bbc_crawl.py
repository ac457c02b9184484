from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pytest
from scrapy.settings import Settings

from crawler.demo.content import ARCHIVE_INDEX, RECENT_INDEX, Content
from crawler.demo.newsroom import invent_stories, invent_story
from crawler.demo.server import DemoSite, Fault
from crawler.demo.show import differences
from crawler.demo.templates import next_page, webcore_page
from spiders.bbc.urls import article_id
from spiders.bbc_news import BbcNews
from tests.spiders.helpers import assert_as_labelled, manifest, needs_saved_pages, saved
from tests.spiders.stand_in import Moved
from tests.support.wait import wait_for

COM, UK = "https://www.bbc.com", "https://www.bbc.co.uk"
FEED = "https://feeds.bbci.co.uk/news/rss.xml"
PERMITTED = {"USER_AGENT": "permitted-archive"}
DAYS = [date(2024, 3, 1) + timedelta(days=n) for n in range(10)]


@pytest.fixture
def demo():
    with DemoSite(Content(invent_stories(DAYS, 8), DAYS[-1])) as site:
        yield site


def stories_of(site, days):
    return [story for story in site.content.stories.values() if story.published_at.date() in days]


def article_hits(site):
    return Counter(hit.path for hit in site.hits if article_id(hit.path))


def reasons(project, **arguments):
    spider = BbcNews(**arguments)
    spider.settings = Settings()
    return [row.reason for row in project.ask_store(spider.coverage)]


@needs_saved_pages
def test_the_saved_articles_are_stored_as_labelled(project, stand_in, redis_server):
    stand_in.pages = {e["url"]: saved("bbc/" + e["file"]) for e in manifest() if e["url"]}
    labelled = [entry for entry in manifest() if "expected" in entry]
    in_sitemap, in_feed = (e["url"] for e in labelled if "2015-04" in str(e["expected"].values()))
    row = f"<url><loc>{in_sitemap}</loc><lastmod>2020-11-30</lastmod></url><url>"
    sitemap = f"{COM}/sitemaps/https-sitemap-com-news-2.xml"
    stand_in.pages[sitemap] = stand_in.pages[sitemap].replace(b"<url>", row.encode(), 1)
    row = f"<item><link>{in_feed}</link><pubDate>25 Apr 2026 12:00 GMT</pubDate></item><item>"
    stand_in.pages[FEED] = stand_in.pages[FEED].replace(b"<item>", row.encode(), 1)
    pushed = {entry["url"] for entry in labelled} - {in_sitemap, in_feed}
    redis_server.client().lpush("bbc_news:start_urls", *pushed, f"{COM}/news")

    project.crawl("bbc_news", PERMITTED, start="2015-04-11", end="2015-04-12")
    records = {record["id"]: record for record in project.records("bbc_news")}
    assert len(records) == len(labelled)
    for entry in labelled:
        assert_as_labelled(records[article_id(entry["url"])], entry["expected"])
    assert len(stand_in.requested) < 60


@pytest.mark.parametrize("robots", ["invented", pytest.param("saved", marks=needs_saved_pages)])
def test_a_site_that_refuses_scrapy_is_asked_for_nothing_else(project, stand_in, robots):
    stand_in.pages[f"{COM}/robots.txt"] = (
        saved("bbc/listings/robots-bbc.com-2026.txt")
        if robots == "saved"
        else "User-agent: Scrapy\nDisallow: /\n"
    )
    worker = project.start("bbc_news", start="-5d")
    assert worker.wait() == 1
    assert "USER_AGENT" in worker.log
    assert stand_in.requested == [f"{COM}/robots.txt"]


def test_one_story_on_two_hosts_is_one_fetch_though_the_sitemaps_are_missing(project, stand_in):
    twice, moved = (invent_story(number, DAYS[0]) for number in (0, 1))
    stand_in.pages = {
        FEED: f"<rss><item><link>{UK}{twice.path}?at_medium=RSS</link></item></rss>",
        f"{COM}/pages/content-index/2024/03/01?page=1": "".join(
            f'<a href="{story.path}">x</a>' for story in (twice, moved)
        ),
        COM + twice.path: next_page(twice),
        UK + twice.path: webcore_page(twice),
        COM + moved.path: Moved(UK + moved.path),
        UK + moved.path: webcore_page(moved),
    }
    project.environment |= PERMITTED | {"START_DATE": "2024-03-01", "CURRENT_DATE": "2024-03-01"}
    worker = project.crawl("bbc_news")
    assert differences([twice, moved], project.records("bbc_news")) == []
    assert sum(twice.path in url for url in stand_in.requested) == 1
    assert {FEED, COM + ARCHIVE_INDEX} <= set(stand_in.requested)
    assert f"without the listing {COM}{RECENT_INDEX}" in worker.log
    assert project.json_lines("coverage", "bbc_news", "--json") == [
        {"day": "2024-03-01", "section": "news", "records": 2, "threshold": 0}
        | {"reason": None, "crawl": False}
    ]


def test_later_runs_fetch_only_what_the_store_lacks(project, demo):
    window = {"site": demo.url, "start": DAYS[2], "end": DAYS[3]}
    project.crawl("bbc_news", sections="health,world", **window)
    chosen = [s for s in stories_of(demo, DAYS[2:4]) if s.section in ("Health", "Europe")]
    assert differences(chosen, project.records("bbc_news")) == []
    assert max(Counter(hit.path for hit in demo.hits).values()) == 1
    assert not {story.path for story in stories_of(demo, DAYS[:2])} & article_hits(demo).keys()

    fetched = article_hits(demo).keys()
    demo.hits.clear()
    assert "Nothing to crawl" in project.crawl("bbc_news", sections="health", **window).log
    assert not demo.hits

    project.crawl("bbc_news", **window)
    passed_over = {story.path for story in stories_of(demo, DAYS[2:4]) if story not in chosen}
    assert article_hits(demo).keys() & fetched == passed_over
    assert differences(stories_of(demo, DAYS[2:4]), project.records("bbc_news")) == []

    demo.hits.clear()
    project.crawl("bbc_news", threshold=100, **window)
    assert demo.hits
    assert not article_hits(demo)


def test_recent_days_need_no_archive_and_today_stays_unfinished(project):
    today = datetime.now(UTC).date()
    days = [today - timedelta(days=1), today]
    with DemoSite(Content(invent_stories(days, 25), today)) as site:
        project.crawl("bbc_news", site=site.url, start=days[0], end=today)
    assert differences(site.content.stories.values(), project.records("bbc_news")) == []
    assert not [hit for hit in site.hits if "archive" in hit.path]
    found = reasons(project, start=days[0], end=today)
    assert found == [None, "unfinished"] or datetime.now(UTC).date() > today


def test_a_dead_letter_leaves_only_its_own_days_unfinished(project, demo):
    window = {"site": demo.url, "start": DAYS[0], "end": DAYS[-1]}
    broken = stories_of(demo, DAYS[:1])[0]
    demo.faults[broken.path] = Fault(status=500)
    project.crawl("bbc_news", **window)
    assert reasons(project, **window) == ["unfinished"] + [None] * 9

    demo.hits.clear()
    project.crawl("bbc_news", **window)
    assert article_hits(demo) == {broken.path: 1}
    table = project.run("coverage", "bbc_news", "-a", "start=2024-03-10", "-a", "end=2024-03-11")
    assert [line.split() for line in table.stdout.splitlines()[1:3]] == [
        ["2024-03-10", "Sun", "news", "8", "4", "leave"],
        ["2024-03-11", "Mon", "news", "0", "4", "crawl:", "no", "records"],
    ]


def test_a_killed_run_is_unfinished_until_a_worker_without_arguments_ends_it(project, demo):
    window = {"site": demo.url, "start": DAYS[-1], "end": DAYS[-1]}
    slow, *others = stories_of(demo, DAYS[-1:])
    demo.faults[slow.path] = Fault(delay=300)
    first = project.start("bbc_news", **window)
    wait_for(lambda: slow.path in article_hits(demo) and project.records("bbc_news"))
    first.kill()
    assert reasons(project, **window) == ["unfinished"]

    project.crawl("bbc_news")
    assert differences([slow, *others], project.records("bbc_news")) == []
    assert reasons(project, **window) == [None]


def test_a_reversed_window_is_a_message_and_no_request(project, stand_in):
    worker = project.start("bbc_news", start="2024-03-09", end="2024-03-08")
    assert worker.wait() == 2
    assert "after END_DATE" in worker.log
    assert "Traceback" not in worker.log
    assert not stand_in.requested
    refusal = project.run("coverage", "pages")
    assert (refusal.returncode, "Those that do: bbc_news" in refusal.stderr) == (2, True)
