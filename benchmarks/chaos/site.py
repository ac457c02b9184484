"""The test site, held back so that the crawl cannot outrun its faults."""

import threading

from tests.support.site import Site


class GatedSite(Site):
    """Keeps a request for a new page waiting once ``allowance`` pages have been asked for."""

    def __init__(self, pages: int, hosts: int):
        self.asked: set[str] = set()
        self._allowance = 0
        self._gate = threading.Condition()
        super().__init__(pages, hosts, links=1)

    def allow(self, pages: float) -> None:
        with self._gate:
            self._allowance = pages
            self._gate.notify_all()

    def truth(self) -> dict[str, str]:
        """Each page's title, by URL."""
        return {self.page_url(number): f"Page {number}" for number in range(self.pages)}

    def _answer(self, host, method, path, headers, body):
        with self._gate:
            self._gate.wait_for(lambda: path in self.asked or len(self.asked) < self._allowance)
            self.asked.add(path)
        return super()._answer(host, method, path, headers, body)

    def close(self) -> None:
        self.allow(float("inf"))
        super().close()
