"""Upgrades a fleet in mid-run from the real code of release 0.1, by the steps of docs/upgrading.md.

    .venv/bin/python -m scripts.check_upgrade [sqlite] [mongodb] [postgresql]

The release crawls a shop. The shop changes, and in the middle of the next run one worker is stopped
and one is killed. This checkout finishes that run, and makes another after more changes. The store,
`fleet runs`, `diff` and `export` must agree with the shop each time, and neither release may
start a worker out of turn. It needs the git history.
"""

import argparse
import io
import json
import subprocess
import tarfile
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.projects import project_file
from tests.support.databases import MongoServer, PostgresServer
from tests.support.fleet import Fleet
from tests.support.servers import CHECKOUT, RedisServer
from tests.support.site import Answer, Site
from tests.support.wait import wait_for

RELEASE = "c5c92fd"
STORES = ("sqlite", "mongodb", "postgresql")
LISTINGS = 6
#: Each worker's downloads at once.
CONCURRENCY = 4


class Shop:
    """A chain of listings. A product's number says which one has it: 305 is on the fourth."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.prices = {100 * listing + n: 10 for listing in range(LISTINGS) for n in range(20)}
        #: Still listed, but their pages answer 404.
        self.missing: set[int] = set()
        self.show()

    def show(self, held: range = range(0), until: threading.Event | None = None) -> None:
        for listing in range(LISTINGS):
            paths = [
                f"/p/{n}" for n in sorted({*self.prices, *self.missing}) if n // 100 == listing
            ]
            paths += [f"/list/{listing + 1}"] * (listing + 1 < LISTINGS)
            links = "".join(f'<a href="{path}">more</a>' for path in paths)
            self.site.script(f"/list/{listing}", Answer(body=links))
        for number, price in self.prices.items():
            page = f"<h1>{number}</h1><b>{price}</b>"
            self.site.script(
                f"/p/{number}", Answer(body=page, hold=until if number in held else None)
            )
        for number in self.missing:
            self.site.script(f"/p/{number}", 404)

    def change(self, at: int) -> dict[int, str]:
        """On every listing one product is new, one dearer and one gone. Returns the true diff."""
        diff = {}
        for first in range(0, 100 * LISTINGS, 100):
            self.prices[first + 50 + at] = 10
            self.prices[first + at] += 1
            del self.prices[first + 10 + at]
            self.missing.add(first + 10 + at)
            diff |= {first + 50 + at: "new", first + at: "changed", first + 10 + at: "gone"}
        return diff


def expect(what: str, found: object, wanted: object) -> None:
    if isinstance(found, dict) and isinstance(wanted, dict):
        wrong = {key for key in {*found, *wanted} if found.get(key) != wanted.get(key)}
        found, wanted = ({k: one.get(k) for k in sorted(wrong)} for one in (found, wanted))
    assert found == wanted, f"{what}: {found}, where {wanted} is right"


def exported(fleet: Fleet, *options: str) -> list[dict]:
    result = fleet.run("export", fleet.name, *options)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def check_run(fleet: Fleet, shop: Shop, diff: dict[int, str], revisions: Counter[int]) -> None:
    run = fleet.json_lines("runs", fleet.name)[0]
    expect("The verdict", (run["verdict"], run["reasons"]), ("ok", []))
    jobs = [run["jobs"][ending] for ending in ("done", "skipped", "dead")]
    expect("The jobs", jobs, [LISTINGS + len(shop.prices), len(shop.missing), 0])

    rows = exported(fleet, "--revisions")
    expect("The versions stored", dict(Counter(int(row["sku"]) for row in rows)), dict(revisions))
    gone = {int(row["sku"]) for row in exported(fleet) if row["gone_at"]}
    expect("Wrongly gone", gone & shop.prices.keys(), set())
    seen = {int(row["sku"]): row["price"] for row in exported(fleet, "--run", "last")}
    expect("export --run last", seen, shop.prices)

    changes = fleet.json_lines("diff", fleet.name)
    expect("diff", {int(row["record"]["sku"]): row["change"] for row in changes}, diff)
    for row in changes:
        price = row["record"]["price"]
        if row["change"] == "changed":
            expect("A change", row["fields"], {"price": {"from": price - 1, "to": price}})
    counts = Counter(diff.values())
    unchanged = len(shop.prices) - counts["new"] - counts["changed"]
    expect(
        "The records", run["records"], {"seen": len(shop.prices), "unchanged": unchanged, **counts}
    )


def interrupt(fleet: Fleet, shop: Shop, arguments: tuple[str, ...]) -> None:
    """Two workers get as far as the fourth listing. One is killed, and the other stopped."""
    site, release = shop.site, threading.Event()
    shop.show(held=range(300, 100 * LISTINGS), until=release)
    killed, stopped = (fleet.start_worker(*arguments) for _ in range(2))

    def are_both_held() -> bool:
        return sum(hit.ended is None for hit in site.hits()) == 2 * CONCURRENCY

    wait_for(are_both_held, 120, lambda: killed.log + stopped.log)
    fleet.environment["PYTHONPATH"] = str(CHECKOUT)
    # The store is left alone, so that the steps of the manual upgrade it.
    early = fleet.start_worker(*arguments, FLEET_STORE="")
    assert early.wait() == 1 and "Stop all of its workers" in early.log, early.log
    killed.kill()
    stopped.terminate()
    stopped.wait_for_log("Closing spider")
    release.set()
    expect("The stopped worker's exit code", stopped.wait(), 0)


def check(fleet: Fleet, shop: Shop, release: Path) -> None:
    site, arguments = shop.site, ("-a", f"url={shop.site.url('/list/0')}")
    fleet.environment["PYTHONPATH"] = str(release)
    fleet.crawl(*arguments)
    revisions = Counter(iter(shop.prices))

    diff = shop.change(1)
    revisions.update(number for number in diff if diff[number] != "gone")
    site.requests.clear()
    interrupt(fleet, shop, arguments)
    before = {hit.path for hit in site.hits()}
    assert len(before) < len(shop.prices)

    exported(fleet, "-o", "/dev/null", "--start", "today")
    for worker in [
        fleet.start_worker(*arguments),
        fleet.start_worker(FLEET_ROLE="work", MAX_IDLE_TIME_BEFORE_CLOSE=10),
    ]:
        assert worker.wait() == 0, worker.log
    again = [path for path, n in Counter(hit.path for hit in site.hits()).items() if n > 1]
    assert len(again) <= 4 * CONCURRENCY, f"Fetched twice: {again}"
    # Release 0.1 kept no note of a 404, so the next run finds those.
    late = {n: "gone" for n in diff if diff[n] == "gone" and f"/p/{n}" in before - {*again}}
    check_run(fleet, shop, {n: diff[n] for n in diff if n not in late}, revisions)

    fleet.environment["PYTHONPATH"] = str(release)
    site.requests.clear()
    forgotten = fleet.start_worker(*arguments)
    assert forgotten.wait() == 1 and "Upgrade scrapy-fleet" in forgotten.log, forgotten.log
    expect("What a worker of the release fetched", site.hits(), [])

    fleet.environment["PYTHONPATH"] = str(CHECKOUT)
    diff = shop.change(2)
    revisions.update(number for number in diff if diff[number] != "gone")
    shop.show()
    fleet.crawl(*arguments)
    check_run(fleet, shop, diff | late, revisions)


@contextmanager
def store_url(store: str, folder: Path) -> Iterator[str]:
    if store == "sqlite":
        yield "sqlite:///"
    else:
        with MongoServer(folder / "mongodb") if store == "mongodb" else PostgresServer() as server:
            yield server.new_database()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stores", nargs="*", metavar="STORE", help="by default all three")
    stores = parser.parse_args().stores or STORES
    if unknown := set(stores) - set(STORES):
        parser.error(f"There is no store {unknown.pop()}. Choose from {', '.join(STORES)}.")
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
    for store in stores:
        with tempfile.TemporaryDirectory(prefix="fleet-upgrade-") as name:
            folder = Path(name)
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(folder / "release", filter="data")
            with (
                Site() as site,
                RedisServer(folder / "redis") as redis,
                store_url(store, folder) as url,
                Fleet(folder / "project", REDIS_URL=redis.url, FLEET_STORE=url) as fleet,
            ):
                fleet.write_spider(
                    project_file("release/catalogue"),
                    CONCURRENT_REQUESTS=CONCURRENCY,
                    CONCURRENT_REQUESTS_PER_DOMAIN=4 * CONCURRENCY,
                    FLEET_LEASE_SECONDS=5,
                )
                check(fleet, Shop(site), folder / "release")
        print(f"Passed: {store}", flush=True)


if __name__ == "__main__":
    main()
