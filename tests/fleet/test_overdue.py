"""A section that hangs, at a timeout that is longer than any test."""

import select
import threading

import pytest

from tests.fleet.test_breakers import fetched, start_with
from tests.support import crawls
from tests.support.site import Answer, Site
from tests.support.wait import wait_for


class CountingSite(Site):
    """Counts the requests whose client still waits for the answer."""

    most_open = 0

    def __init__(self):
        self._own, self._waiting = threading.local(), set()
        super().__init__()

    def _serve(self, connection):
        self._own.connection = connection
        super()._serve(connection)

    def _answer(self, *request):
        with self._lock:
            closed = select.select(self._waiting, [], [], 0)[0]
            self.most_open = max(self.most_open, len(self._waiting) - len(closed) + 1)
            self._waiting.add(self._own.connection)
        answer = super()._answer(*request)
        with self._lock:
            self._waiting.remove(self._own.connection)
        return answer


@pytest.mark.parametrize("permits", [1, 2])
def test_a_section_that_hangs_gives_way_and_loses_nothing(fleet, permits):
    with CountingSite() as site:
        site.build(30, branches=0)
        release = threading.Event()
        slow = [site.url(f"/slow/{number}") for number in range(30)]
        for number in range(30):
            site.script(f"/slow/{number}", Answer(body="<p>At last</p>", hold=release))
        urls = [url for pair in zip(slow, site.urls, strict=True) for url in pair]
        start_with(fleet, urls, CONCURRENT_REQUESTS_PER_DOMAIN=permits, RETRY_TIMES=0)
        worker = fleet.start_worker(DOWNLOAD_TIMEOUT=180, FLEET_OVERDUE_AFTER=1)
        wait_for(lambda: fetched(fleet) == site.urls)
        (held,) = crawls.status(fleet)["held_hosts"]
        sections = [(one["section"], one["failure"]) for one in held["sections"]]
        assert (site.url("/slow/"), "overdue") in sections
        release.set()
        assert worker.wait() == 0
        assert fetched(fleet) == set(urls)
        assert site.most_open == permits
