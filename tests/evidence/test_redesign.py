from datetime import UTC, datetime, timedelta

from crawler.demo.content import Content
from crawler.demo.newsroom import invent_stories
from crawler.demo.server import DemoSite
from crawler.demo.show import differences
from tests.projects import project_file
from tests.support.databases import default_store, refused, stored

FIXED = project_file("evidence/fixed")


def test_reparse_recovers_every_article_that_a_redesign_put_in_quarantine(fleet):
    today = datetime.now(UTC).date()
    # Outside the default window, so a reparse that lost the run's arguments would skip them all.
    day = today - timedelta(days=3)
    stories = invent_stories([day], 8)
    fleet.settings |= {"SPIDER_MODULES": ["spiders"], "FLEET_STORE": "sqlite:///"}
    fleet.name = "bbc_news"
    with DemoSite(Content(stories, today)) as site:

        def redesign_half_way(_):
            if sum(hit.path in site.content.stories for hit in site.hits) > 4:
                site.redesign()

        site.on_hit = redesign_half_way
        fleet.crawl("-a", f"site={site.url}", "-a", f"start={day}", "-a", f"end={day}")
        broken, requests = len(refused(default_store(fleet), "bbc_news")), len(site.hits)
        assert broken >= 4
        totals = fleet.json_lines("reparse", fleet.write("fixed.py", FIXED))[-1]
        assert len(site.hits) == requests
    assert (totals["new"], totals["recovered"], totals["quarantined"]) == (broken, broken, 0)
    assert differences(stories, stored(default_store(fleet), "bbc_news")) == []
    assert refused(default_store(fleet), "bbc_news") == []
