"""Real runs of a shop that changes: what is new, changed and gone, and what must not be gone."""

import csv
import os
import random
import time

import pytest

from tests.stores.shop import Shop
from tests.support.site import Answer
from tests.support.wait import wait_for


@pytest.fixture
def shop(fleet, site):
    return Shop(fleet, site)


def test_diff_and_export_tell_what_changed(shop, fleet, site, store_url):
    fleet.settings["FLEET_STORE"] = store_url
    shop.listing("/main", "abcd")
    for sku in "abcde":
        shop.product(sku, in_stock=7)
    shop.crawl()
    shop.listing("/main", "abde")
    shop.product("a", 2, in_stock=7)
    shop.product("b", in_stock=0)
    site.script("/p/d", 410)
    shop.crawl()

    first, second = shop.runs()
    assert second.counts == {"new": 1, "changed": 1, "unchanged": 1, "gone": 2}
    rows = sorted(fleet.json_lines("diff", "shop"), key=lambda row: row["key"])
    assert [(row["change"], row["key"], row["fields"], row["record"]["price"]) for row in rows] == [
        ("changed", "a", {"price": {"from": 1, "to": 2}}, 2),
        ("gone", "c", {}, 1),
        ("gone", "d", {}, 1),
        ("new", "e", {}, 1),
    ]
    records = shop.records()
    assert {sku for sku, row in records.items() if row["gone_at"]} == {"c", "d"}
    runs = {sku: (row["first_run"], row["last_run"]) for sku, row in records.items()}
    assert (runs["b"], runs["c"]) == ((first.id, second.id), (first.id, first.id))
    assert (records["b"]["in_stock"], records["b"]["revision"]) == (0, 1)
    then = fleet.json_lines("export", "shop", "--run", first.id)
    assert {row["sku"]: row["price"] for row in then} == dict.fromkeys("abcd", 1)


def test_the_commands_take_runs_files_and_arguments(shop, fleet):
    assert "knows no run of shop" in fleet.run("diff", "shop").stderr
    shop.page("/north", products=[{"sku": "a", "price": 1, "key": "own"}, {"sku": "both"}])
    shop.page("/south", products=[{"sku": "s"}, {"sku": "both"}])
    shop.crawl("-a", "shop=north")
    shop.crawl("-a", "shop=south")
    # Run numbers go on rising, though Redis has forgotten the crawl.
    assert fleet.run("reset", "shop", "--yes").returncode == 0
    shop.page("/north", products=[{"sku": "a", "price": 2, "key": "own"}])
    assert shop.crawl("-a", "shop=north") == {"a": "changed", "both": "gone"}
    assert not any(row["gone_at"] for row in shop.records().values())
    north, south, _ = shop.runs()

    shown = fleet.run("diff", "shop", "--from", north.id)
    assert "changed  a  price: 1 -> 2" in shown.stdout.splitlines()
    assert "0 new, 1 changed, 1 gone" in shown.stderr
    assert "Others had: -a shop=south" in fleet.run("diff", "shop", "-o", "changes.csv").stderr
    with (fleet.directory / "changes.csv").open(encoding="utf-8-sig") as file:
        row = next(row for row in csv.DictReader(file) if row["change"] == "changed")
    assert (row["key"], row["item_key"], row["price"]) == ("a", "own", "2")
    seen = fleet.json_lines("export", "shop", "--run", "last", "-a", "shop=south")
    assert {row["sku"] for row in seen} == {"s", "both"}
    for arguments, complaint in (
        (("--to", "7"), "no run that the store keeps"),
        (("--from", north.id, "--to", south.id), "same arguments"),
        (("--from", "last", "--to", north.id), "Swap them"),
        (("-a", "shop=east"), "-a shop=north; -a shop=south"),
    ):
        refused = fleet.run("diff", "shop", *arguments)
        assert (refused.returncode, complaint in refused.stderr) == (2, True), refused.stderr


def test_a_revisit_a_period_later_rechecks_all_and_tells_a_304_from_a_404(shop, fleet, site):
    period = 3
    fleet.settings["FLEET_REVISIT_AFTER"] = period
    shop.listing("/main", "abcd")
    for sku in "abcd":
        shop.product(sku, headers={"ETag": sku})
    # These are done so late in the run that a period after each would be too late for the next.
    late = Answer(200, '{"links": ["/p/a", "/p/b", "/p/c", "/p/d"]}', delay=1.5)
    site.script("/main", late, Answer(200, late.body))
    shop.crawl()
    before, due = shop.records(), shop.runs()[0].id / 1000 + 0.95 * period
    site.script("/p/a", Answer(304, ""))
    site.script("/p/b", 404)
    wait_for(lambda: time.time() > due, 10, "the next run's time")

    assert shop.crawl() == {"b": "gone"}
    assert [len(site.hits(f"/p/{sku}")) for sku in "abcd"] == [2] * 4
    after, run = shop.records(), shop.runs()[-1]
    assert after["a"]["last_seen_at"] > before["a"]["last_seen_at"]
    assert (after["a"]["last_run"], after["a"]["gone_at"]) == (run.id, None)
    assert after["b"]["last_seen_at"] == before["b"]["last_seen_at"] < after["b"]["gone_at"]
    assert run.counts == {"new": 0, "changed": 0, "unchanged": 3, "gone": 1}


def test_a_run_that_never_ends_marks_a_404_all_the_same(shop, fleet, site, redis_server):
    shop.product("a")
    redis_server.client().lpush("shop:start_urls", site.url("/p/a"))
    fleet.start_worker(FLEET_ROLE="work", FLEET_REVISIT_AFTER=0.2)
    site.wait_for_requests(2)
    site.script("/p/a", 404)
    wait_for(lambda: shop.records()["a"]["gone_at"], 60, "the record to be gone")


def test_what_a_run_did_not_look_at_is_not_gone(shop, fleet, site):
    shop.listing("/main", "abcde", "/deep")
    shop.listing("/deep", "f")
    for sku in "abcdef":
        shop.product(sku)
    site.script("/p/e", Answer(302, "", {"Location": "/p/e2"}))
    shop.page("/p/e2", products=[{"sku": "e"}])
    shop.crawl()

    shop.product("a", "not a number")
    site.script("/p/b", Answer(302, "", {"Location": "/broken"}))
    site.script("/broken", 503)
    site.script("/p/c", Answer(200, "not JSON"))
    site.script("/p/e", 503)
    shop.listing("/main", "abce", "/deep")
    assert shop.crawl(SCHEDULER_PERSIST=True) == {}
    assert shop.crawl(FLEET_SEEN="bloom") == {}
    assert shop.crawl(DEPTH_LIMIT=1) == {"d": "gone"}
    site.script("/main", 404)
    assert shop.crawl() == {}


def test_what_the_front_page_drops_is_not_gone_while_its_department_fails(shop, site, store_url):
    shop.fleet.settings["FLEET_STORE"] = store_url
    shop.listing("/main", "abc", "/tools")
    shop.listing("/tools", "a", "/tools/2")
    shop.listing("/tools/2", "b")
    for sku in "abc":
        shop.product(sku)
    shop.crawl()
    shop.listing("/main", "", "/tools")
    site.script("/tools", 503)
    assert shop.crawl() == {"c": "gone"}
    shop.listing("/tools", "a")
    assert shop.crawl() == {"b": "gone"}


def diff_of(fleet, *arguments):
    rows = fleet.json_lines("diff", "shop", *arguments)
    return {row["key"]: row["change"] + "?" * row.get("unsure", False) for row in rows}


def test_what_may_have_moved_to_a_failed_listing_is_not_gone_for_sure(shop, fleet, site):
    shop.listing("/main", "", "/tools", "/toys")
    shop.listing("/tools", "abcd")
    shop.listing("/toys", "e")
    for sku in "abcde":
        shop.product(sku)
    shop.crawl()
    # b has moved to /toys, c has been removed, and d says so.
    shop.listing("/tools", "ad")
    site.script("/p/d", 404)
    site.script("/toys", 503)
    shop.crawl()
    assert diff_of(fleet) == {"b": "gone?", "c": "gone?", "d": "gone"}
    assert diff_of(fleet, "--sure") == {"d": "gone"}
    shown = fleet.run("diff", "shop")
    assert "gone?    b" in shown.stdout
    assert "2 of those gone may have moved" in shown.stderr

    shop.listing("/toys", "eb")
    # A product's own page is no place to move to.
    site.script("/p/a", 503)
    shop.crawl()
    assert diff_of(fleet) == {"b": "new"}
    assert diff_of(fleet, "--sure") == {"c": "gone"}


def test_the_default_diff_has_the_whole_night_after_a_replay_or_a_second_try(shop, fleet, site):
    shop.listing("/main", "abc")
    for sku in "abc":
        shop.product(sku)
    shop.crawl()
    shop.product("a", 2)
    site.script("/p/b", 403)
    shop.crawl()
    shop.product("b", 2)
    assert fleet.run("dead", "replay", "shop", "--now").returncode == 0
    assert diff_of(fleet) == {"a": "changed", "b": "changed"}
    seen = fleet.json_lines("export", "shop", "--run", "last")
    assert {row["sku"]: row["price"] for row in seen} == {"a": 2, "b": 2, "c": 1}

    shop.product("c", 3)
    site.script("/p/a", 403)
    assert fleet.start_worker(FLEET_EXPECT={"min_records": 3}).wait() == 1
    shop.product("a", 3)
    shop.crawl()
    assert diff_of(fleet) == {"a": "changed", "c": "changed"}


def test_what_a_failed_page_last_had_or_led_to_is_not_gone(shop, site):
    inline = [{"sku": "i"}]
    shop.listing("/main", "", "/front", "/sale")
    shop.page("/front", products=inline, links=[f"/p/{sku}" for sku in "abcd"])
    shop.page("/sale", links=["/offers"])
    shop.page("/offers", products=inline)
    # The front page has queued these related products first.
    shop.page("/p/a", products=[{"sku": "a"}], related=["/p/b"])
    shop.page("/p/b", products=[{"sku": "b"}], related=["/p/c"])
    for sku in "cd":
        shop.product(sku)
    shop.crawl()
    site.script("/offers", 503)
    assert shop.crawl() == {}
    site.script("/p/a", 503)
    shop.listing("/front", "a")
    assert shop.crawl() == {"d": "gone"}
    shop.page("/offers")
    shop.page("/p/a", products=[{"sku": "a"}])
    assert shop.crawl() == dict.fromkeys("bci", "gone")


def test_a_spider_that_says_it_is_incremental_loses_records_only_to_a_404(shop, site):
    shop.listing("/main", "abc")
    for sku in "abc":
        shop.product(sku)
    shop.crawl("-a", "incremental=1")
    shop.listing("/main", "ab")
    site.script("/p/a", 404)
    assert shop.crawl("-a", "incremental=1") == {"a": "gone"}


def test_a_page_that_keeps_outlasting_its_lease_is_not_gone(shop, fleet, site):
    shop.listing("/main", "ab")
    shop.product("a")
    shop.product("b")
    shop.crawl()
    shop.listing("/main", "a")
    shop.page("/p/a", hang=True)
    assert shop.crawl(FLEET_LEASE_SECONDS=1, FLEET_LEASE_MAX=1) == {"b": "gone"}
    assert [letter["failure"] for letter in fleet.dead_letters()] == ["lease_expired"]


class ChangingShop:
    """Departments of three products a page, newest first. One shows them on the listing itself."""

    def __init__(self, shop, luck):
        self.shop, self.luck, self.made = shop, luck, 0
        self.prices, self.removed = {}, []
        self.departments = {name: [] for name in ("inline", "tools", "toys")}
        for name in self.departments:
            for _ in range(8):
                self.add(name)

    def add(self, department):
        if self.removed and self.luck.random() < 0.3:
            sku = self.removed.pop(0)
        else:
            sku, self.made = f"s{self.made}", self.made + 1
        self.prices[sku] = self.luck.randrange(3)
        self.departments[department].insert(0, sku)

    def change(self):
        for name in self.departments:
            for _ in range(self.luck.randrange(3)):
                self.add(name)
        for skus in self.departments.values():
            for sku in self.luck.sample(skus, min(self.luck.randrange(3), len(skus) - 1)):
                skus.remove(sku)
                del self.prices[sku]
                self.shop.site.script(f"/p/{sku}", 404)
        for sku in self.luck.sample(sorted(self.prices), 3):
            self.prices[sku] += 1

    def publish(self, failure_rate):
        """Returns the products that a run can get, and the departments with a failing listing."""
        shop, within_reach, cut = self.shop, {}, set()
        # The front page features a department's newest, which is then reached by either way.
        featured = self.departments["tools"][:1]
        shop.listing("/main", featured, *(f"/{name}/0" for name in self.departments))
        for name, skus in self.departments.items():
            for start in range(0, len(skus), 3):
                path, shown = f"/{name}/{start}", skus[start : start + 3]
                following = [f"/{name}/{start + 3}"] if start + 3 < len(skus) else []
                if name == "inline":
                    products = [{"sku": sku, "price": self.prices[sku]} for sku in shown]
                    shop.page(path, products=products, listings=following)
                else:
                    shop.listing(path, shown, *following)
                if self.luck.random() < failure_rate:
                    shop.site.script(path, 403)
                    cut.add(name)
                for sku in shown:
                    shop.product(sku, self.prices[sku])
                    if name != "inline" and self.luck.random() < failure_rate:
                        shop.site.script(f"/p/{sku}", 403)
                    elif name not in cut or sku in featured:
                        within_reach[sku] = self.prices[sku]
        return within_reach, cut


def test_over_twenty_runs_with_failures_and_kills_each_diff_is_true(shop, fleet, site):
    luck = random.Random(int(os.environ.get("SHOP_SEED", 1)))
    model = ChangingShop(shop, luck)
    known, department_of, states, told = {}, {}, [], set()
    for number in range(20):
        within_reach, cut = model.publish(0.12 if number % 4 != 3 and number else 0)
        department_of |= {sku: name for name, skus in model.departments.items() for sku in skus}
        if number % 5 == 2:
            hits = len(site.hits())
            doomed = fleet.start_worker(FLEET_LEASE_SECONDS=1, PIPELINE_DELAY=0.2)
            site.wait_for_requests(hits + luck.randrange(2, 5))
            doomed.kill()
        shop.crawl()
        found, run = shop.changes(), shop.runs()[-1]
        by_kind = {kind: {k for k, c in found.items() if c.change == kind} for kind in run.counts}

        assert by_kind["new"] == within_reach.keys() - known.keys()
        assert {sku: found[sku].fields for sku in by_kind["changed"]} == {
            sku: {"price": {"from": known[sku], "to": price}}
            for sku, price in within_reach.items()
            if known.get(sku, price) != price
        }
        went = known.keys() - model.prices.keys()
        # Behind a listing that failed, a product that went cannot be told from one that moved.
        assert {sku for sku in went if department_of[sku] not in cut} <= by_kind["gone"] <= went
        unchanged = len(within_reach) - len(by_kind["new"] | by_kind["changed"])
        assert run.counts == {k: len(v) for k, v in by_kind.items()} | {"unchanged": unchanged}

        known = {k: v for k, v in (known | within_reach).items() if k not in by_kind["gone"]}
        model.removed += sorted(by_kind["gone"])
        told |= {(kind, bool(cut)) for kind, skus in by_kind.items() if skus}
        states.append(known)
        model.change()

    assert len(shop.runs()) == 20
    assert len(told) == 6
    assert {sku for sku, row in shop.records().items() if not row["gone_at"]} == known.keys()
    for first, last in ((0, 19), (3, 11), (8, 9)):
        was, now = states[first], states[last]
        found = shop.changes(shop.runs()[last], shop.runs()[first].id)
        assert {sku: change.change for sku, change in found.items()} == {
            sku: "gone" if sku not in now else "changed" if sku in was else "new"
            for sku in was | now
            if was.get(sku) != now.get(sku)
        }
