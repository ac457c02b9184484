"""What a spider may do under Scrapy, it may do in a fleet."""

import json

from tests.projects import project_file
from tests.support import crawls
from tests.support.site import Answer

LISTED = project_file("download/listed")


def start_with(fleet, *requests):
    fleet.write("project/start.json", json.dumps(requests))
    fleet.write_spider(LISTED)


def refreshing(content, link=""):
    return f'<html><head><meta http-equiv="refresh" content="{content}"></head>{link}</html>'


def test_a_page_that_reloads_itself_is_a_page(fleet, site):
    site.build(1)
    site.script("/live", Answer(body=refreshing("60; url=/live", '<a href="/page/0">story</a>')))
    site.script("/ticker", Answer(body=refreshing("1; url=/ticker#top")))
    site.script("/check", Answer(body=refreshing("0; url=/check")), Answer(body="<p>in</p>"))
    site.script("/old", Answer(body=refreshing("0; url=/new")))
    site.script("/new", Answer(body=refreshing("30; url=/new")))
    start_with(fleet, *([site.url(path), {}] for path in ("/live", "/ticker", "/check", "/old")))
    fleet.crawl(REDIRECT_MAX_TIMES=1)
    asked = {"/live": 1, "/page/0": 1, "/ticker": 2, "/check": 2, "/new": 1}
    assert {url.removesuffix("#top") for url in fleet.stored_urls()} == set(map(site.url, asked))
    assert {path: len(site.hits(path)) for path in asked} == asked


def test_without_routes_a_market_is_the_spiders_own(fleet, site):
    site.build(2)
    start_with(fleet, [site.start_url, {"market": {"id": 7}}], [site.start_url, {"market": "za"}])
    worker = fleet.crawl(DOWNLOAD_SLOTS={"api": {"delay": 0, "throttle": False}})
    markets = [(item["url"], item["market"]) for item in fleet.items()]
    assert markets == [(site.start_url, {"id": 7}), (site.page_url(1), None)]
    assert "DOWNLOAD_SLOTS['api'] has 'throttle'" in worker.log


def test_only_start_may_ask_for_a_file(fleet, tmp_path):
    own, linked = tmp_path / "index.html", tmp_path / "notes.html"
    own.write_text(f'<html><a href="{linked.as_uri()}">notes</a></html>')
    start_with(fleet, [own.as_uri(), {}], [(late := tmp_path / "late.html").as_uri(), {}])
    linked.write_text("<html>notes</html>")
    fleet.crawl(RETRY_TIMES=0)
    assert fleet.stored_urls() == {own.as_uri()}
    letters = {letter["url"]: letter["failure"] for letter in crawls.letters(fleet)}
    assert letters == {linked.as_uri(): "unsafe_target", late.as_uri(): "download_error"}

    late.write_text("<html>late</html>")
    start_with(fleet)
    assert fleet.run("dead", "replay", fleet.name).returncode == 0
    fleet.crawl()
    assert fleet.stored_urls() == {own.as_uri(), late.as_uri()}


def test_a_repeated_start_request_and_the_last_retry_are_counted_as_in_scrapy(fleet, site):
    site.build(1)
    site.script("/down", 503)
    start_with(fleet, [site.start_url, {}], [site.start_url, {}], [site.url("/down"), {}])
    worker = fleet.crawl(FLEET_BACKOFF=0.01)
    assert worker.stat("dupefilter/filtered") == 1
    assert worker.stat("retry/reason_count/server_error") == 2
    assert worker.stat("retry/max_reached") == worker.log.count("Gave up retrying after 3") == 1
