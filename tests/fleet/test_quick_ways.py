"""A project's own code is shown the same with every quick way on as it is in Scrapy."""

import json

from tests.projects import project_file
from tests.support.site import Answer


def test_middlewares_and_receivers_see_each_page_and_known_link_as_in_scrapy(fleet, site):
    site.build(12, links=6)
    fleet.write_spider(project_file("fleet/watched"), START_URL=site.start_url)
    seen = []
    for addons in ({"crawler.Fleet": 0}, {}):
        fleet.settings["ADDONS"] = addons
        fleet.crawl()
        seen.append(json.loads((fleet.directory / "seen.json").read_text()))
    assert seen[0] == seen[1]
    assert seen[0].keys() == {*site.urls, "filtered"}
    assert seen[0]["filtered"] > 20


def test_a_receiver_that_is_connected_late_is_shown_known_links(fleet, site):
    site.script("*", Answer(body="<p>A page.</p>"))
    fleet.write_spider(project_file("fleet/late_receiver"), SITE=site.url(""))
    fleet.crawl()
    assert len(site.hits("/twice")) == 2


def test_a_job_inherits_nothing_from_the_one_that_woke_the_engine(fleet, site):
    """An item that passes ``Dedupe`` by would have another job's record, and seem its repeat."""
    site.build(200, hosts=4)
    fleet.write_spider(project_file("fleet/leaky"), URLS=list(site.urls), FLEET_FEEDS="run")
    worker = fleet.crawl("-O", "all.jsonl", CONCURRENT_REQUESTS=2)
    lines = (fleet.directory / "all.jsonl").read_text().splitlines()
    assert {json.loads(line)["url"] for line in lines} == site.urls
    assert worker.stat("context/clean") > 200
    assert not worker.stat("context/leaked")
