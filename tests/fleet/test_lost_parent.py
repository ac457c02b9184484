"""A parent of local requests whose lease ends with neither a settlement nor an expiry."""

from threading import Event

import pytest

from tests.projects import project_file
from tests.support.site import Answer
from tests.support.wait import wait_for


@pytest.mark.parametrize("sent_to", [None, "/local", "/elsewhere"])
def test_a_local_request_is_made_again_though_the_worker_remembers_its_url(
    fleet, site, redis_server, sent_to
):
    """When it runs again, the parent may be redirected, and so be queued once more."""
    page, is_lost, is_remembered = "<p>A page.</p>", Event(), Event()
    again = Answer(302, headers={"Location": sent_to}) if sent_to else Answer(body=page)
    again.hold = is_remembered
    site.script("/local", Answer(body=page), again, Answer(body=page))
    site.script("/elsewhere", Answer(body=page))
    for path in ("/stored", "/target"):
        site.script(path, Answer(body=page, hold=is_lost))
    fleet.write_spider(
        project_file("local/mixed"),
        SITE=site.url(""),
        DOWNLOAD_DELAY=0,
        CONCURRENT_REQUESTS_PER_DOMAIN=8,
    )
    worker = fleet.start_worker()
    site.wait_for_requests(1, "/target")
    client = redis_server.client()
    client.delete(*client.scan_iter("*:session:*"))
    worker.wait_for_log("leases are void")
    is_lost.set()
    wait_for(lambda: site.url("/stored") in fleet.stored_urls())
    is_remembered.set()
    assert worker.wait() == 0
    assert site.url("/target") in fleet.stored_urls()


def test_a_parent_that_must_run_alone_stays_alone_until_its_local_requests_end(fleet, site):
    site.script("*", Answer(body="<p>A page.</p>"))
    site.script("/local", Answer(body="<p>A page.</p>", delay=0.7))
    fleet.write_spider(project_file("local/crashing"), SITE=site.url(""), FLEET_LEASE_SECONDS=1)
    for _ in range(3):
        assert fleet.start_worker(CRASHES=True).wait() == 9
    fleet.crawl(FLEET_LEASE_SECONDS=30)
    (local,), (stored,) = site.hits("/local"), site.hits("/stored")
    assert stored.arrived >= local.ended
