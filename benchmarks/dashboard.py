"""How long the dashboard's questions take with a million records in SQLite.

python -m benchmarks.dashboard [--records N]

A shop of 1,000 products is crawled twice. The second run finds a tenth of the prices changed, and a
hundredth of the products new and gone. Each row is then copied under other keys and times until the
store is full, and a real `fleet serve` is asked what its page would ask.
"""

import argparse
import json
import os
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import psutil

from crawler.stores.record import COLUMNS
from tests.stores.shop import Shop
from tests.support.fleet import Fleet
from tests.support.prometheus import Serve
from tests.support.servers import RedisServer
from tests.support.site import Site

_PRODUCTS = 1000
_COPIED = {
    # Keys in no order, as a crawl meets them.
    "key": "printf('%08x', (n * 1000 + r.rowid) * 2654435761 % 4294967296)",
    "captured_at": "strftime('%Y-%m-%dT%H:%M:%S.000000Z', captured_at, (n - :copies) || ' second')",
}


def crawl_twice(shop: Shop) -> None:
    for run in (0, 1):
        products = [
            {"sku": f"sku{n}", "price": n + run * (n % 10 == 5), "title": f"Product {n} " * 10}
            for n in range(_PRODUCTS)
            if n % 100 != run
        ]
        shop.page("/main", products=products)
        shop.fleet.crawl()


def multiply(path: str, copies: int) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA cache_size = -500000")
        db.execute("CREATE TEMP TABLE own AS SELECT key AS old FROM fleet_records")
        values = ", ".join(_COPIED.get(name, name) for name in COLUMNS)
        for table in ("fleet_records", "fleet_revisions"):
            db.execute(f"CREATE TEMP TABLE own_{table} AS SELECT * FROM {table}")
            db.execute(
                f"""WITH RECURSIVE copy(n) AS (SELECT 1 UNION SELECT n + 1 FROM copy LIMIT :copies)
                INSERT INTO {table} (spider, {", ".join(COLUMNS)}) SELECT spider, {values}
                FROM copy CROSS JOIN own_{table} JOIN own AS r ON old = key""",
                {"copies": copies},
            )


def measure(serve: Serve, run: int) -> None:
    process = psutil.Process(serve.process.pid)

    def ask(route: str, **query) -> dict:
        reply = serve.fetch(f"/api/{route}?{urlencode({'crawl': 'shop', **query})}")
        assert reply.status == 200, reply.text
        return json.loads(reply.text)

    def timed(name: str, work) -> None:
        began, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
        work()
        seconds, cpu = time.perf_counter() - began, sum(process.cpu_times()[:2]) - cpu
        print(f"| {name} | {seconds:.2f} | {cpu:.2f} |", flush=True)

    def first_rows(route: str, **query) -> None:
        reply = ask(route, **query)
        while reply["next"] and not reply["rows"]:
            reply = ask(route, **query, next=reply["next"])

    def all_fields() -> None:
        while not all(one["whole"] for one in ask("fields")["runs"]):
            pass

    def download() -> None:
        url = f"{serve.url}api/download?crawl=shop&format=jsonl"
        with build_opener(ProxyHandler({})).open(url) as file:
            assert sum(1 for _ in file) == first["total"]

    first = ask("records")
    print(f"{first['total']:,} records\n| question | seconds | the server's CPU, s |")
    print("| --- | --- | --- |")
    timed("the latest 50, and the count", lambda: ask("records"))
    timed("the next 50", lambda: ask("records", next=first["next"]))
    timed("a record's revisions", lambda: ask("record", key="sku15", kind="product"))
    timed("a search for a key, to its first row", lambda: first_rows("records", text="sku15"))
    timed("a search for common text", lambda: first_rows("records", text="product 5"))
    timed("a search that finds nothing", lambda: first_rows("records", text="teapot"))
    for change in ("changed", "gone"):
        timed(f"a run's first {change}", lambda c=change: first_rows("changes", run=run, change=c))
    timed("fill rates, so far", lambda: ask("fields"))
    timed("fill rates of both runs, whole", all_fields)
    timed("all as JSON Lines", download)
    print(f"Memory: {process.memory_info().rss / 1e6:.0f} MB. Load: {os.getloadavg()[0]:.1f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="a multiple of 1,000")
    copies = parser.parse_args().records // _PRODUCTS - 1
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder, "redis")) as redis,
        Site() as site,
        Fleet(Path(folder, "fleet"), REDIS_URL=redis.url) as fleet,
    ):
        crawl_twice(shop := Shop(fleet, site))
        multiply(fleet.settings["FLEET_STORE"].removeprefix("sqlite:///"), copies)
        measure(Serve(fleet), shop.runs()[-1].id)


if __name__ == "__main__":
    main()
