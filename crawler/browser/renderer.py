"""The way into this package, which imports Playwright only when a page is first needed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from crawler.browser.chromium import NO_PLAYWRIGHT, has_playwright
from crawler.browser.modes import FetchModes
from crawler.browser.relay import Relay
from crawler.config.downloads import FetchConfig
from crawler.download_state import DownloadState, OpenPage
from crawler.outcomes import JobFailed
from crawler.scheduling.worker import Worker
from crawler.sessions.named import Sessions

if TYPE_CHECKING:
    from crawler.browser.pool import BrowserPool


@dataclass
class Renderer:
    """Opens browser pages for downloads."""

    worker: Worker
    config: FetchConfig
    sessions: Sessions
    modes: FetchModes
    new_relay: Callable[[], Relay]
    _pool: "BrowserPool | None" = None

    async def open(self, state: DownloadState) -> OpenPage | None:
        """The download's page. None if the project has a browser handler of its own make."""
        crawler = self.worker.crawler
        if crawler.settings.getbool("_FLEET_OWN_BROWSER"):
            state.request.meta["playwright"] = True
        elif state.page is None:
            if not (self._pool or has_playwright()):
                raise JobFailed("no_browser", NO_PLAYWRIGHT)
            if not crawler.settings.getbool("TWISTED_REACTOR_ENABLED"):
                raise JobFailed("no_browser", "scrapy-playwright needs TWISTED_REACTOR_ENABLED")
            from crawler.browser.download import BrowserDownload
            from crawler.browser.pool import BrowserPool

            self._pool = self._pool or BrowserPool(self.worker, self.config.browser)
            state.page = page = BrowserDownload(
                state, crawler, self.config, self._pool, self.sessions, self.modes, self.new_relay()
            )
            await page.open()
        return state.page

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()
