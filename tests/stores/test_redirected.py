"""A page that a redirect kept from a run is no evidence that its records are gone."""

from tests.stores.shop import Shop
from tests.support.site import Answer


def to(path):
    return Answer(302, headers={"Location": path})


def test_a_record_behind_a_failed_redirect_is_not_gone(fleet, site):
    shop = Shop(fleet, site)
    shop.listing("/main", "abcde")
    for sku in "abcde":
        shop.product(sku)
    shop.crawl()
    # Two share a dead target. Two pass through one URL, of which only the second gets anywhere.
    for sku, path in zip("abcd", ["/check", "/check", "/gate", "/gate"], strict=True):
        site.script(f"/p/{sku}", to(path))
    site.script("/check", 403)
    site.script("/gate", to("/refused"), to("/empty"))
    site.script("/refused", 403)
    shop.page("/empty", products=[])
    site.script("/p/e", 404)
    changes = shop.crawl()
    lost = {letter["url"][-1] for letter in fleet.dead_letters()}
    assert len(lost) == 3
    assert changes == dict.fromkeys(set("abcde") - lost, "gone")
