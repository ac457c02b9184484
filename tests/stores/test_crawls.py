"""Real workers that write to real stores."""

import asyncio
import re

from tests.projects import project_file
from tests.support.databases import opened, stored
from tests.support.relay import Relay
from tests.support.servers import free_port
from tests.support.wait import wait_for

AS_ANOTHER_MACHINE = project_file("stores/wait")


def stored_urls(store):
    return sorted(row["url"] for row in stored(store, "walk"))


def test_an_outage_of_one_of_two_stores_spends_no_attempt(fleet, site, mongodb, postgresql):
    lake, warehouse = mongodb.new_database(), postgresql.new_database()
    site.build(pages=40)
    release = site.hold("/page/1")
    with Relay(postgresql.port) as relay:
        worker = fleet.start_worker(FLEET_STORE=f"{lake},{relay.through(warehouse)}", RETRY_TIMES=0)
        site.wait_for_requests(1, "/page/1")
        relay.refusing = True
        relay.cut()
        release.set()
        worker.wait_for_log("Cannot use the store postgresql://")
        assert fleet.status()["leased"] > 0
        relay.refusing = False
        assert worker.wait() == 0, worker.log
    assert stored_urls(lake) == stored_urls(warehouse) == sorted(site.urls)
    assert len(site.hits()) == 40
    assert worker.log.count("Cannot use the store") == worker.log.count(" is back after") == 1
    assert worker.stat("fleet/stored") == 40
    assert "fleet/failures" not in worker.log and postgresql.password not in worker.log


def test_a_worker_stopped_in_an_outage_hands_its_jobs_back_unspent(fleet, site, postgresql):
    url = postgresql.new_database()
    release = site.hold("/page/0")
    with Relay(postgresql.port) as relay:
        worker = fleet.start_worker(FLEET_STORE=relay.through(url), RETRY_TIMES=0)
        site.wait_for_requests(1)
    release.set()
    worker.wait_for_log("Cannot use the store")
    worker.terminate()
    assert worker.wait() == 0, worker.log
    fleet.crawl(FLEET_STORE=url, RETRY_TIMES=0)
    assert stored_urls(url) == sorted(site.urls)


def test_a_store_that_is_unusable_at_start_stops_the_worker_before_any_request(fleet, site):
    away = fleet.start_worker(FLEET_STORE=f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db")
    misspelt = fleet.start_worker(FLEET_STORE="mongo://me:hunter2@127.0.0.1/db")
    assert (away.wait(), misspelt.wait()) == (1, 2)
    assert "Cannot use the store postgresql://127.0.0.1" in away.log
    assert "Give URLs that start with one of" in misspelt.log
    assert not re.search("Traceback|hunter2", away.log + misspelt.log)
    assert site.requests == []


def test_only_a_machine_that_does_not_share_the_sqlite_file_is_warned_of(fleet, tmp_path):
    async def sign(url, machine):
        async with opened(url) as store:
            await store.put_notes("", "machine", {machine: True})

    fleet.write_spider(AS_ANOTHER_MACHINE, FLEET_ROLE="work")
    # As far as ant can tell, bee writes to its file. Bee's own file knows nothing of ant.
    asyncio.run(sign(f"sqlite:///{tmp_path}/ant.db", "bee"))
    workers = {}
    for machine in ("ant", "bee"):
        fleet.environment["MACHINE"] = machine
        workers[machine] = fleet.start_worker(FLEET_STORE=f"sqlite:///{tmp_path}/{machine}.db")
    workers["bee"].wait_for_log("Workers on ant share this crawl but not the file", timeout=120)
    assert "share this crawl" not in workers["ant"].log


def test_a_spider_reads_its_store_through_an_outage(fleet, site, postgresql):
    fleet.write_spider(project_file("stores/reader"))
    release = site.hold("/page/0")
    with Relay(postgresql.port) as relay:
        worker = fleet.start_worker(FLEET_STORE=relay.through(postgresql.new_database()))
        site.wait_for_requests(1)
        relay.refusing = True
        relay.cut()
        release.set()
        # The only operation that waited was cancelled, and still the worker takes the next job.
        site.wait_for_requests(1, "/page/1")
        wait_for(lambda: worker.log.count("Cannot use the store") == 2)
        relay.refusing = False
        assert worker.wait() == 0, worker.log
    assert fleet.items() == [{"a": 1}]
