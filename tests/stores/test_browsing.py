"""Reading a store newest first, as the dashboard does."""

import pytest

from crawler.stores import sql
from crawler.stores.merge import MergeRule
from crawler.stores.record import END, Quarantined
from crawler.stores.search import search
from tests.support.databases import loose, moment


@pytest.fixture
async def shop(store, monkeypatch):
    """Seven records share each moment, so that pages end among them."""
    monkeypatch.setattr(sql, "_SEARCH_STEP", 100)
    items = [{"number": n, "name": f"Thing {n}", "tags": []} for n in range(1200)]
    items[3]["tags"] = [{"note": 'Ÿes, 100% "Öko"'}]
    records = [loose(item, at=n // 7) for n, item in enumerate(items)]
    await store.write("shop", records, MergeRule())
    await store.write("other", [loose({"name": "Thing of another spider"})], MergeRule())
    return sorted(records, key=lambda record: record.position, reverse=True)


async def test_pages_and_searches_give_each_record_once_and_newest_first(store, shop):
    listed, before = [], END
    while page := await store.latest("shop", before, 250):
        listed += [record.key for record in page]
        before = page[-1].position
    assert listed == [record.key for record in shop]
    assert await store.count("shop") == 1200

    async def found(text):
        return [record.key async for step, _ in search(store, "shop", text) for record in step]

    assert await found("tHING") == await found("shop.test") == listed
    assert await found("thing 11") == [r.key for r in shop if "Thing 11" in r.data]
    [noted] = [record.key for record in shop if "note" in record.data]
    for text in ('100% "öKO"', "ÿ", "%"):
        assert await found(text) == [noted]
    # A field's name is in every record, and is not what anybody looks for.
    assert await found("number") == await found("_") == []


async def test_the_quarantine_is_listed_newest_first_with_its_commonest_reasons(store):
    reasons = ["no price"] * 5 + ["no title"] * 3 + ["odd"]
    entries = [
        Quarantined(f"id{n}", None, None, moment(n // 2), reason, "{}")
        for n, reason in enumerate(reasons)
    ]
    await store.quarantine("shop", entries)
    await store.quarantine("other", entries[:1])
    first = await store.latest_quarantined("shop", END, 4)
    rest = await store.latest_quarantined("shop", first[-1].position, 50)
    assert first + rest == entries[::-1]
    assert await store.quarantine_reasons("shop", 2) == (9, {"no price": 5, "no title": 3})
