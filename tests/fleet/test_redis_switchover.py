"""A managed Redis has one address, and a switchover leaves connections to the old primary open."""

from tests.support.relay import Relay
from tests.support.servers import RedisServer
from tests.support.wait import wait_for


def test_a_worker_reconnects_when_its_primary_becomes_a_replica(fleet, site, tmp_path):
    site.build(pages=150, hosts=4)
    last_page = site.hold("/page/20")
    with RedisServer(tmp_path / "a") as old, RedisServer(tmp_path / "b") as new:
        new.ask("REPLICAOF", old.host, old.port)
        wait_for(lambda: new.ask("INFO").get("master_link_status") == "up", message="a replica")
        with Relay(old.port) as address:
            worker = fleet.start_worker(REDIS_URL=address.through(old.url))
            site.wait_for_requests(1, "/page/20")
            old.ask("FAILOVER", "TO", new.host, new.port)
            # The address follows late, so the first new connections still reach the old one.
            worker.wait_for_log("read only replica")
            address.target_port = new.port
            last_page.set()
            assert worker.wait(30) == 0
    assert fleet.stored_urls() == site.urls
