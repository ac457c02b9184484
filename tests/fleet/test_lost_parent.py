"""A parent of local requests whose lease ends with neither a settlement nor an expiry."""

from threading import Event

from tests.projects import project_file
from tests.support.site import Answer
from tests.support.wait import wait_for


def test_a_local_request_is_made_again_though_the_worker_remembers_its_url(
    fleet, site, redis_server
):
    page, is_lost, is_remembered = "<p>A page.</p>", Event(), Event()
    site.script("/local", Answer(body=page), Answer(body=page, hold=is_remembered))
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
