"""What the server makes of values before the page shows them."""

import json

import pytest

from crawler.observe.server.fill_rates import Fill
from crawler.observe.server.history import History
from crawler.observe.server.record_views import difference
from crawler.observe.server.suggestions import crawl_command


@pytest.mark.parametrize(
    ("arguments", "crawl", "rest"),
    [
        ({}, "shop", ""),
        ({"q": "a b", "api_key": "sesame"}, "shop", " -a 'q=a b' -a api_key=..."),
        ({"q": 1}, "shop@0a1b2c3d", " -a q=1"),
        ({}, "north", " -s FLEET_CRAWL=north"),
        ({}, "north@0a1b2c3d", " -s FLEET_CRAWL=north"),
    ],
)
def test_the_command_that_joins_a_crawl(arguments, crawl, rest):
    assert crawl_command("shop", arguments, crawl) == f"fleet crawl shop{rest}"


def test_a_difference_shows_where_two_values_part():
    assert difference("price", 1, "1") == ("price", "1", '"1"')
    assert difference("price", None, 1.0) == ("price", None, "1.0")
    _, old, new = difference("body", "word " * 5000 + "old", "word " * 5000 + "new")
    assert (old[0], old[-8:], new[-8:]) == ("…", "word old", "word new")


def test_zero_and_false_fill_a_field_and_blanks_do_not():
    fill = Fill()
    for value in (0, False, "x", [0], None, " ", [], {}):
        fill.add(json.dumps({"field": value}))
    fill.add("{}")
    assert (fill.records, fill.filled) == (9, {"field": 4})


def test_a_crawl_that_only_waits_has_its_waits_as_the_time_left():
    view = History().view(waiting=1, held_for=600)
    assert (view["seconds_left"], view["at_least"]) == (600, True)
