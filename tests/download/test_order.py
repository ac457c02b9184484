"""The downloader middlewares run in the order that the manual and their package give."""

import re
from pathlib import Path

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.utils.conf import build_component_list

from crawler import Fleet, middlewares

MANUAL = Path(__file__).parents[2] / "docs" / "addon.md"


def test_the_middlewares_are_listed_in_the_order_in_which_they_run(tmp_path):
    crawler = Crawler(Spider, {"FLEET_DIR": str(tmp_path)})
    Fleet.from_crawler(crawler).update_settings(crawler.settings)
    orders = crawler.settings.getwithbase("DOWNLOADER_MIDDLEWARES")
    ours = [path for path in build_component_list(orders) if path.startswith("crawler.")]
    rows = [(str(orders[path]), *path.split(".")[2:]) for path in ours]

    assert re.findall(r"^\| (-?\d+) \| `(\w+)` \| `(\w+)` \|", MANUAL.read_text(), re.M) == rows
    assert re.findall(r"^(\w+)   ", middlewares.__doc__, re.M) == [row[1] for row in rows]
