"""The pipelines inside a user's project."""

import json

from tests.projects import project_file
from tests.support.databases import default_store, refused, stored
from tests.support.servers import CHECKOUT
from tests.support.site import Answer

EXAMPLE = CHECKOUT / "examples" / "product_spider.py"
REPEATS = project_file("pipelines/notices")


def product(sku, price, currency="EUR", stock=3):
    return Answer(
        body=f"""<h1>Green tea</h1><span itemprop=sku>{sku}</span><p class=stock>{stock} left</p>
        <meta itemprop=price content="{price}"><meta itemprop=priceCurrency content="{currency}">
        <span itemprop=unitText>kg</span>"""
    )


def test_the_example_stores_valid_products_and_quarantines_the_rest(fleet, site):
    fleet.settings["FLEET_STORE"] = "sqlite:///"
    fleet.write("pipelines/__init__.py", "")
    site.script("/", Answer(body="".join(f"<a class=product href=/{n}></a>" for n in "abc")))
    site.script("/a", product("A", "0.10"), product("A", "0.10", stock=2))
    site.script("/b", product("B", "4.00"), product("B", "4.50"))
    site.script("/c", product("C", "1,5", "Euro"))
    for _ in range(2):
        run = fleet.run("runspider", EXAMPLE, "-a", f"url={site.url()}")
        assert "'fleet/quarantined': 1" in run.stderr, run.stderr

    # Records come out in the order in which their pages happened to arrive.
    rows = sorted(fleet.json_lines("export", "products", "--revisions"), key=lambda row: row["sku"])
    assert [(row["sku"], row["price"], row["revision"]) for row in rows] == [
        ("A", "0.10", 1),
        ("B", "4.00", 1),
        ("B", "4.50", 2),
    ]
    assert rows[0]["source_url"] == site.url("/a")
    assert rows[0]["last_seen_at"] > rows[0]["captured_at"]
    [entry] = refused(default_store(fleet), "products")
    assert "price: '1,5' is not an exact decimal" in entry["reason"]
    assert "currency: 'Euro' is not an ISO 4217 code" in entry["reason"]


def test_repeats_stay_out_of_the_feed_but_count_as_sightings(fleet):
    fleet.write_spider(
        REPEATS,
        FLEET_STORE="sqlite:///",
        ITEM_PIPELINES={"pipelines.dedupe.Dedupe": 980, "project.spider.Shout": 985},
    )
    fleet.crawl("-o", "feed.jsonl")
    feed = [json.loads(line) for line in (fleet.directory / "feed.jsonl").read_text().splitlines()]
    assert [item for item in feed if item["id"] == "same"] == [
        {"id": "same", "text": "OPEN", "fee": "1.50"}
    ]
    rows = {row["id"]: row for row in stored(default_store(fleet), "notices")}
    assert rows["same"]["last_seen_at"] == rows["own2"]["captured_at"]
    assert (rows["back"]["text"], rows["back"]["revision"]) == ("OPEN", 3)
    assert rows["own0"]["text"] == "QUIET"


def test_a_repeat_bypasses_no_pipeline_and_a_retry_is_no_repeat(fleet):
    fleet.write_spider(
        project_file("pipelines/people"),
        FLEET_STORE="sqlite:///",
        FLEET_BACKOFF=0.01,
        ITEM_PIPELINES={
            "project.spider.Scrub": 985,
            "project.spider.FailAtFirst": 995,
            "project.pipelines.Append": 1000,
        },
    )
    fleet.crawl()
    assert fleet.items() == [{"phone": "hidden"}]
    assert [row["phone"] for row in stored(default_store(fleet), "people")] == ["hidden"]


def test_a_record_that_the_store_rejects_is_quarantined_and_its_page_mates_are_stored(fleet):
    fleet.write_spider(
        project_file("pipelines/sizes"),
        FLEET_STORE="sqlite:///",
        LOG_LEVEL="ERROR",
    )
    fleet.crawl()
    assert sorted(row["text"] for row in stored(default_store(fleet), "sizes")) == ["x", "xx"]
    [entry] = refused(default_store(fleet), "sizes")
    assert entry["reason"].startswith("rejected by the store: the record has 16,777,227 bytes")


def test_items_that_wait_for_the_run_to_begin_are_not_overtaken(fleet):
    fleet.write_spider(project_file("pipelines/counter"), FLEET_STORE="sqlite:///")
    fleet.crawl("-s", "COUNT=3000", "-s", "CONCURRENT_ITEMS=3000", "-o", "feed.jsonl")
    lines = (fleet.directory / "feed.jsonl").read_text().splitlines()
    assert [json.loads(line)["number"] for line in lines] == list(range(3000))
