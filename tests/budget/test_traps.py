"""Noticing a trap, and the ``deny`` that ends it."""

import calendar
import random
import re

import pytest

from crawler.policy import traps
from crawler.policy.traps import TrapFinder
from tests.support.site import Answer

SHOP = "https://shop.test"
WANTED = ["/", "/list", "/list?page=2", "/item/7", "/en/guide/size/men/shoes/", "/events/jazz"]


def page(text, path=""):
    return f'<html><nav>Home Shop</nav><a href="{path}x">next</a><p>{text}</p></html>'.encode()


def facets(n):
    choose = random.Random(n)
    chosen = {name: choose.choice("abcdefgh") for name in choose.sample(["c", "size", "fit"], 2)}
    path = "/list?" + "&".join(f"{name}={value}" for name, value in chosen.items())
    return path, " ".join(f"shoe{number}" for number in choose.sample(range(12), 6))


def sessions(n):
    return f"/list?page={n % 2}&sid=s{n * 7919:x}", f"Shoes, page {n % 2}. Session s{n * 7919:x}"


def months(n):
    return f"/events/{2030 + n // 12}/{n % 12}", f"{calendar.month_name[n % 12 + 1]} {n // 12}"


def relative_links(n):
    return "/en/" + "img/css/" * n + "x", f"Not found: {n}"


def counting_path(n):
    return "/walk/" + "/".join(map(str, range(n + 1))), f"Step {n}"


def notices(pages):
    finder = TrapFinder()
    found = (finder.see("shop.test", SHOP + path, page(text, path)) for path, text in pages)
    return [trap for trap in found if trap]


@pytest.mark.parametrize(
    ("site", "symptom"),
    [
        (facets, "repeating"),
        (sessions, "repeating"),
        (months, "repeating"),
        (relative_links, "growing"),
        (counting_path, "growing"),
    ],
)
def test_a_trap_is_named_once_with_a_deny_that_ends_it_and_nothing_else(site, symptom):
    [trap] = notices(map(site, range(100)))
    assert (trap.host, symptom in trap.symptom) == ("shop.test", True)
    assert all(re.search(trap.deny, SHOP + site(n)[0]) for n in range(100, 300))
    assert not [path for path in WANTED if re.search(trap.deny, SHOP + path)]
    assert not re.search(trap.deny, "https://other.test" + site(200)[0])


@pytest.mark.parametrize(
    "site",
    [
        lambda n: (f"/item/{n}", f"Product {n}"),
        lambda n: (f"/item?id={n}", f"Product {n}"),
        lambda n: (f"/photo/{n}", f'<img src="/{n}.jpg">'),
        lambda n: (f"/app/{n}", f'<script>state = {{"id": {n}}}</script>'),
        lambda n: (f"/tiles/1/1/1/{n % 2}/{n}", f"Tile {n}"),
        lambda n: (f"/item/{n}", "Sold out" if n % 2 else f"Product {n}"),
        lambda n: ("/status", "All is well"),
    ],
)
def test_an_ordinary_site_is_no_trap(site):
    assert notices(map(site, range(3000))) == []


def test_few_pages_of_a_long_crawl_are_read_and_a_late_trap_is_still_found(monkeypatch):
    read, words = [], traps._words
    monkeypatch.setattr(traps, "_words", lambda *page: read.append(1) or words(*page))
    products = [(f"/item/{n}", f"Product {n}") for n in range(50_000)]
    assert len(notices([*products, *map(sessions, range(1000))])) == 1
    assert len(read) < 1000


def test_status_names_the_trap_and_its_deny_ends_the_crawl(fleet, site):
    def links(*paths):
        return "".join(f'<a href="{path}">link</a>' for path in paths)

    site.script("/", Answer(200, links("/about", "/docs/")))
    site.script("/about", Answer(200, "About us"))
    site.script("*", Answer(200, links("more/")))
    fleet.settings["SPIDER_MODULES"], fleet.name = ["spiders"], "pages"
    arguments = "-a", f"url={site.url()}", "-a", "follow=1"
    worker = fleet.start_worker(*arguments, DOWNLOAD_DELAY=0.05)
    worker.wait_for_log("looks like a trap: its paths keep growing")
    worker.terminate()
    assert worker.wait() == 0
    status = fleet.run("status", "pages").stdout
    deny = re.search(r"looks like a trap: .* deny='(.+)'", status)[1]

    site.requests.clear()
    fleet.crawl(*arguments, "-a", f"deny={deny}", FLEET_CRAWL="again")
    paths = {hit.path for hit in site.hits()}
    assert paths == {"/", "/about", "/docs/", "/docs/more/", "/docs/more/more/"}


def test_pages_that_run_again_after_lost_leases_are_no_trap():
    finder = TrapFinder()
    for number in [*range(70), *range(30, 70)]:
        body = b"<title>Page %d</title><p>A few words.</p>" % number
        assert finder.see("a.test", f"http://a.test/page/{number}", body) is None
