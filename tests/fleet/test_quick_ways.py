"""A project's own code is shown the same with every quick way on as it is in Scrapy."""

import json

from tests.projects import project_file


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
