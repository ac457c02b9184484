"""Gets a browser job its page before its permit, so that waiting for one bunches no requests."""

from functools import cached_property
from typing import TYPE_CHECKING

from scrapy import Request

from crawler.browser.chromium import NO_PLAYWRIGHT, has_playwright
from crawler.download.extension import Fetching, fetching_of
from crawler.download.state import DownloadState
from crawler.middlewares._base import FleetMiddleware
from crawler.outcomes import JobFailed

if TYPE_CHECKING:
    from crawler.browser.visit import Visit


class BrowserMiddleware(FleetMiddleware):
    @cached_property
    def hub(self) -> Fetching:
        return fetching_of(self.crawler)

    async def process_request(self, request: Request) -> None:
        way = self.hub.ways.get(request) if self.hub.ways else None
        if way and way.in_browser and way.job:
            # Others can use the host meanwhile. The permit gate asks for a new one.
            self.worker.permits.give_back(way.job)
            await prepare_visit(self.hub, request, way)


async def prepare_visit(hub: Fetching, request: Request, way: DownloadState) -> "Visit | None":
    """None if the project has a browser handler of its own make."""
    if hub.crawler.settings.getbool("_FLEET_OWN_BROWSER"):
        request.meta["playwright"] = True
        return None
    if way.visit is None:
        if hub.browsers is None:
            if not has_playwright():
                raise JobFailed("no_browser", NO_PLAYWRIGHT)
            if not hub.crawler.settings.getbool("TWISTED_REACTOR_ENABLED"):
                raise JobFailed("no_browser", "scrapy-playwright needs TWISTED_REACTOR_ENABLED")
            from crawler.browser.pool import Browsers

            hub.browsers = Browsers(hub)
        from crawler.browser.visit import Visit

        way.visit = Visit(hub, hub.browsers, request, way)
        await way.visit.open()
    return way.visit
