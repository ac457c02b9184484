"""The dashboard's runs and records in a real Chromium, over each store."""

import csv
import json

import pytest
from playwright.sync_api import expect

from tests.observe.dashboard import (
    MARKUP,
    check_layout,
    expect_figures,
    expect_word,
    off_thread,
    open_tab,
)
from tests.projects import project_file
from tests.stores.shop import Shop
from tests.support.databases import MongoServer, PostgresServer, refused
from tests.support.prometheus import Serve
from tests.support.rabbitmq import RabbitServer
from tests.support.squid import Squid
from tests.support.wait import wait_for

FORMULA = "=HYPERLINK(1)"


def cells(row):
    return [text.strip() for text in row.locator("td").all_inner_texts()]


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=f"Download {name}").click()
    return started.value.path().read_text("utf-8-sig").splitlines()


def stock(shop, numbers, **changed):
    """The products are on two pages."""
    products = [
        {"sku": f"sku{n:02}", "price": n, "title": f"Blue mug {n}", "brand": "Acme"}
        | changed.get(f"sku{n:02}", {})
        for n in numbers
    ]
    shop.page("/main", products=products[:2], links=["/rest"])
    shop.page("/rest", products=products[2:])


def crawl_twice(shop, **settings):
    """The second run finds 1 new, 15 changed and 2 gone, and an item that is refused."""
    stock(shop, range(61))
    shop.fleet.crawl(**settings)
    changed = {f"sku{n:02}": {"brand": ""} for n in range(20, 34)}
    changed["sku05"] = {"price": 2**53 + 1, "title": f"Red mug 5 {MARKUP}"}
    changed["sku61"] = {"title": FORMULA}
    changed["sku62"] = {"price": MARKUP}
    stock(shop, range(2, 63), **changed)
    shop.fleet.crawl(**settings)


def check_runs(page, shop):
    open_tab(page, "Runs")
    rows = page.locator("#run-list tbody tr")
    expect(rows).to_have_count(2)
    stored = [run.counts for run in reversed(off_thread(shop.runs))]
    for row, counts, verdict in zip(rows.all(), stored, ["degraded", "ok"], strict=True):
        seen = counts["new"] + counts["changed"] + counts["unchanged"]
        figures = [seen, counts["new"], counts["changed"], counts["gone"]]
        assert cells(row)[1:6] == [verdict, *map(str, figures)]
    assert stored[1]["new"] == 61
    assert (stored[0]["new"], stored[0]["changed"]) == (1, 15)
    expect(page.locator("#trend-records rect")).to_have_count(2)
    expect(page.locator("#run .reasons")).to_contain_text("quarantine")
    changes = page.locator("#run .entries > li")
    expect(changes).to_have_count(15)
    assert [cells(row) for row in changes.first.locator("tbody tr").all()] == [
        ["price", "5", str(2**53 + 1)],
        ["title", "Blue mug 5", f"Red mug 5 {MARKUP}"],
    ]
    return stored[0]


def check_records(page, shop):
    open_tab(page, "Records")
    records = off_thread(shop.records)
    keys = page.locator("#record-rows li a")
    expect(page.locator("#record-note")).to_contain_text(f"{len(records)} records")
    expect(keys).to_have_count(50)
    page.get_by_role("button", name="Show more").click()
    newest_first = sorted(records, key=lambda sku: (records[sku]["captured_at"], sku))[::-1]
    expect(keys).to_have_text(newest_first)
    brand = page.locator("#fill [data-key=brand]")
    expect(brand.locator(".fell")).to_have_text(f"{46 / 60:.1%}")
    assert cells(brand)[-1] == "100%"
    expect(page.locator("#fill .fell")).to_have_count(1)
    assert {row["sku"]: row for row in map(json.loads, download(page, "JSON Lines"))} == records


def check_search_and_quarantine(page, shop):
    page.get_by_label("Search the records").fill("RED MUG")
    page.keyboard.press("Enter")
    expect(page.locator("#record-rows li a")).to_have_text(["sku05"])
    assert [row["sku"] for row in csv.DictReader(download(page, "CSV"))] == ["sku05"]
    page.get_by_role("link", name="sku05").press("Enter")
    expect(page.locator("#record")).to_contain_text(str(2**53 + 1))
    expect(page.locator("#revisions b")).to_have_text(["Revision 2", "Revision 1"])
    expect(page.locator("#revisions .after").last).to_have_text(f"Red mug 5 {MARKUP}")
    check_layout(page, "record")
    open_tab(page, "Quarantine")
    [entry] = off_thread(refused, shop.fleet.settings["FLEET_STORE"], "shop")
    expect(page.locator("#reasons td")).to_have_text([entry["reason"], "1"])
    expect(page.locator("#quarantine pre")).to_contain_text(MARKUP)
    assert list(map(json.loads, download(page, "JSON Lines"))) == [entry]
    check_layout(page, "quarantine")


def test_it_shows_what_each_run_changed_and_the_records_themselves(fleet, site, page):
    shop = Shop(fleet, site)
    crawl_twice(shop)
    serve = Serve(fleet)
    page.goto(serve.url)
    expect_word(page, "Degraded")
    counts = check_runs(page, shop)
    check_layout(page, "runs")
    changes = page.locator("#run .entries > li b")
    page.get_by_role("button", name="1 new").click()
    expect(changes).to_have_text(["sku61"])
    page.get_by_role("button", name=f"{counts['gone']} gone").click()
    gone = [sku for sku, row in off_thread(shop.records).items() if row["gone_at"]]
    assert sorted(gone) == ["sku00", "sku01"]
    expect(changes).to_have_text(["sku00", "sku01"])
    page.locator("#run-list tbody a").last.click()
    expect(changes).to_have_count(50)
    page.get_by_role("button", name="Show more").click()
    expect(changes).to_have_text([f"sku{n:02}" for n in range(61)])

    check_records(page, shop)
    check_layout(page, "records")
    titles = {row["sku"]: row["title"] for row in csv.DictReader(download(page, "CSV"))}
    assert (len(titles), titles["sku61"]) == (62, f"'{FORMULA}")
    check_search_and_quarantine(page, shop)

    for path, status in {
        "records?next=5": 400,
        'records?next=["soon","",""]': 400,
        "records?text=%00": 400,
        "record?key=none&kind=product": 404,
        "changes?run=1&change=new": 404,
        "changes?run=last&change=new": 400,
        "download?format=parquet": 400,
        "evidence?letter=zz&attempt=0": 404,
        "dead?failure=x&count=-1": 400,
    }.items():
        assert serve.fetch(f"/api/{path}&crawl=shop").status == status, path


def test_a_run_that_could_not_do_its_job_is_not_shown_as_finished(fleet, site, page):
    fleet.write_spider(project_file("observe/hopeless"))
    assert fleet.start_worker(START_RAISES=True, FLEET_CRAWL="raises").wait() == 1
    site.robots = "User-agent: *\nDisallow: /"
    settings = {"ROBOTSTXT_OBEY": True, "START_URL": site.url("/page/0", 1)}
    assert fleet.start_worker(FLEET_CRAWL="refused", **settings).wait() == 1
    assert not site.hits(host=1)
    serve = Serve(fleet)
    for crawl, reason in {"raises": "list of shops is missing", "refused": "robots.txt"}.items():
        page.goto(f"{serve.url}#{crawl}")
        expect(page).to_have_title(f"{crawl}: Failed | scrapy-fleet")
        expect(page.locator("#summary .reasons")).to_contain_text(reason)
        expect(page.locator("body")).not_to_contain_text("100%")
    check_layout(page, "failed")
    open_tab(page, "Runs")
    expect(page.locator("#run .pill")).to_have_text("failed")
    open_tab(page, "Records")
    expect(page.locator("#latest")).to_contain_text("has no records of hopeless")


def test_over_mongodb(fleet, site, page, tmp_path):
    shop = Shop(fleet, site)
    with MongoServer(tmp_path / "mongodb") as mongodb:
        fleet.settings["FLEET_STORE"] = mongodb.new_database()
        crawl_twice(shop)
        page.goto(Serve(fleet).url)
        check_runs(page, shop)
        check_records(page, shop)
        check_search_and_quarantine(page, shop)


@pytest.mark.parametrize("any_redis", ["cluster"], indirect=True)
def test_over_a_cluster_with_postgresql_rabbitmq_and_routes(any_redis, fleet, site, page, tmp_path):
    shop = Shop(fleet, site)
    with (
        PostgresServer() as postgresql,
        RabbitServer(tmp_path / "rabbitmq") as rabbit,
        Squid("near", "a-password") as squid,
    ):
        fleet.settings |= {
            "FLEET_STORE": postgresql.new_database(),
            "FLEET_SEEDS": rabbit.url("shop.seeds"),
            "FLEET_PROXIES": {"routes": [{"name": "near", "url": squid.url()}]},
        }
        crawl_twice(shop)
        page.goto(Serve(fleet).url)
        check_runs(page, shop)
        check_records(page, shop)
        check_search_and_quarantine(page, shop)

        open_tab(page, "Overview")
        rabbit.put("shop.seeds", *(site.url("/seed", host) for host in range(1, 7)))
        expect(page.locator("#queues tr", has_text="shop.seeds").first).to_contain_text("seeds6")
        expect(page.locator("[data-figure=queued]")).to_contain_text("6 on a broker")
        site.script("/seed", 403)
        held = site.hold("/seed", host=1)
        fleet.start_worker(FLEET_ROLE="work")
        expect_figures(page, dead=5, leased=1)
        expect(page.locator("#hosts tbody td:first-child")).to_have_text([site.host(1)])
        expect(page.locator("#routes tbody")).to_contain_text("nearok")
        check_layout(page, "cluster")
        page.get_by_role("button", name="Replay all").click()
        wait_for(lambda: len(site.hits("/seed")) == 11)
        held.set()
        assert all("near" in hit.headers["Via"] for hit in site.hits())
        assert "a-password" not in page.content()

    open_tab(page, "Records")
    expect(page.locator("#latest")).to_contain_text("Cannot use the store")
