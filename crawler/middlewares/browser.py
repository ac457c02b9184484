"""Sends a request by HTTP or to the browser, as ``browser/modes.py`` decides."""

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from crawler.browser.modes import FetchModes
from crawler.browser.renderer import Renderer
from crawler.config.downloads import BROWSER_POOL
from crawler.download_state import DownloadState
from crawler.middlewares._base import FleetMiddleware


class BrowserMiddleware(FleetMiddleware):
    """The middleware that marks a request for the browser, or escalates its job, by its mode."""

    def open(self, modes: FetchModes) -> None:
        self._modes = modes

    def process_request(self, request: Request) -> Request | None:
        state, meta = self.states.get(request), request.meta
        if not state or urlparse_cached(request).scheme not in {"http", "https"}:
            return None
        if state.job is None:
            # A host's mode is for its pages, not for its robots.txt or its images.
            state.in_browser = bool(meta.get("playwright")) or meta.get("fetch_mode") == "browser"
        elif state.was_escalated:
            state.in_browser, request.dont_filter = True, state.notes["render"]
            meta["dont_cache"] = True  # An HTTP cache has the shell under the same key.
        elif (mode := self._modes.of(request)) == "browser":
            pools = self.worker.config.terms.pools
            # Queued by a worker that has other settings.
            is_misplaced = state.job.lease.job.pool != BROWSER_POOL and "fleet_pool" not in meta
            if is_misplaced and pools and BROWSER_POOL not in pools:
                return _escalate(state)
            state.in_browser = True
        elif mode == "auto" and self._modes.skips_http(request, state.key):
            self.crawler.stats.inc_value("fleet/escalations_foreseen")
            return _escalate(state)
        return None

    def process_response(self, request: Request, response: Response) -> Request | Response:
        if "playwright" in response.flags or not (job := self.worker.jobs.active.get(request)):
            return response
        if self._modes.of(request) != "auto" or not self._modes.judge(request, response):
            return response
        state = self.states.get(request) or self.states.begin(request, job)
        # Such as when a middleware answers in the browser's place.
        if state.was_escalated or not request.url.startswith("http"):
            return response
        self.crawler.stats.inc_value("fleet/escalations")
        return _escalate(state)


def _escalate(state: DownloadState) -> Request:
    """The job again, for the browser. Unfiltered for this step, or it would count as a retry."""
    state.renders_next, state.in_browser = True, False
    return state.request.replace(dont_filter=True)


class BrowserPageMiddleware(FleetMiddleware):
    """Opens a browser job's page before its permit, so that waiting for one bunches no requests."""

    def open(self, renderer: Renderer) -> None:
        self._renderer = renderer

    async def process_request(self, request: Request) -> None:
        if (state := self.states.get(request)) and state.in_browser and state.job:
            # Others can use the host meanwhile. The politeness middleware asks for a new one.
            self.worker.permits.give_back(state.job)
            await self._renderer.open(state)
