"""A shop on the test site, and what the store says of its runs."""

import asyncio
import json

from crawler.stores.changes import changes
from crawler.stores.runs import list_runs
from tests.projects import project_file
from tests.support.databases import default_store, everything, opened, stored
from tests.support.site import Answer


class Shop:
    def __init__(self, fleet, site):
        self.fleet, self.site = fleet, site
        fleet.write_spider(
            project_file("stores/shop"),
            SHOP_URL=site.url("/"),
            FLEET_STORE=default_store(fleet),
            RETRY_TIMES=0,
        )

    def page(self, path, headers=None, **content):
        headers = {"Content-Type": "application/json"} | (headers or {})
        self.site.script(path, Answer(200, json.dumps(content), headers))

    def product(self, sku, price=1, headers=None, **fields):
        self.page(f"/p/{sku}", headers, products=[{"sku": sku, "price": price, **fields}])

    def listing(self, path, skus="", *listings):
        self.page(path, links=[f"/p/{sku}" for sku in skus], listings=listings)

    def ask(self, question):
        async def ask():
            async with opened(self.fleet.settings["FLEET_STORE"]) as store:
                return await question(store)

        return asyncio.run(ask())

    def runs(self):
        return self.ask(lambda store: list_runs(store, "shop"))

    def changes(self, run=None, since=None):
        run = run or self.runs()[-1]
        found = self.ask(lambda store: everything(changes(store, "shop", run, since)))
        assert len({change.record.key for change in found}) == len(found)
        return {change.record.key: change for change in found}

    def crawl(self, *args, **settings):
        """What became of each record that the run found to differ."""
        self.fleet.start_worker(*args, **settings).wait()
        assert self.runs()[-1].counts is not None, self.fleet.workers[-1].log
        return {key: change.change for key, change in self.changes().items()}

    def records(self):
        return {row["sku"]: row for row in stored(self.fleet.settings["FLEET_STORE"], "shop")}
