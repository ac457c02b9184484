from tests.support.wait import wait_for


def test_why_leaves_out_a_worker_that_leaves_while_it_is_read(fleet, site, redis_server):
    fleet.crawl(FLEET_ROLE="plan")
    assert fleet.run("pause", "walk").returncode == 0
    worker = fleet.start_worker(FLEET_LEASE_SECONDS=1000)
    wait_for(lambda: fleet.status()["workers"])
    worker.freeze()
    [view] = fleet.json_lines("why", "walk", site.start_url)
    assert view["held_by"] == ["The crawl is paused."]
    # What a reader meets if the worker leaves after the names are read and before the details are.
    redis = redis_server.client()
    [details] = redis.scan_iter("*worker_info")
    redis.delete(details)
    [view] = fleet.json_lines("why", "walk", site.start_url)
    assert view["held_by"] == ["The crawl is paused.", "No worker is alive."]
