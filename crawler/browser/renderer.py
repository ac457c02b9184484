"""The way into this package, which imports Playwright only when a page is first needed."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from crawler.browser.chromium import NO_PLAYWRIGHT, has_playwright
from crawler.browser.modes import FetchModes
from crawler.browser.relay import Relay
from crawler.config.downloads import FetchConfig
from crawler.download_state import DownloadState, OpenPage, state_of
from crawler.outcomes import JobFailed
from crawler.scheduling.family import Family
from crawler.scheduling.job import Job
from crawler.scheduling.worker import Worker
from crawler.sessions.named import Sessions

if TYPE_CHECKING:
    from crawler.browser.download import BrowserDownload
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
    #: By Playwright's page, the downloads whose job has ended and whose page stays open for its
    #: local requests. Each has a task that closes it when those have ended.
    _kept: "dict[Any, BrowserDownload]" = field(default_factory=dict)
    _closers: "dict[BrowserDownload, asyncio.Task[None]]" = field(default_factory=dict)

    async def open(self, state: DownloadState) -> OpenPage | None:
        """The download's page. None if the project has a browser handler of its own make."""
        crawler = self.worker.crawler
        if crawler.settings.getbool("_FLEET_OWN_BROWSER"):
            state.request.meta["playwright"] = True
        elif state.page is None and not await self._reuse(state):
            if not (self._pool or has_playwright()):
                raise JobFailed("no_browser", NO_PLAYWRIGHT)
            if not crawler.settings.getbool("TWISTED_REACTOR_ENABLED"):
                raise JobFailed("no_browser", "scrapy-playwright needs TWISTED_REACTOR_ENABLED")
            from crawler.browser.download import BrowserDownload
            from crawler.browser.pool import BrowserPool

            self._pool = self._pool or BrowserPool(self.worker, self.config.blocked)
            state.page = page = BrowserDownload(
                state, crawler, self.config, self._pool, self.sessions, self.modes, self.new_relay()
            )
            await page.open()
        return state.page

    async def _reuse(self, state: DownloadState) -> bool:
        """A local request may name its parent's page, as in scrapy-playwright. One gets it."""
        page = state.request.meta.get("playwright_page")
        if page is None or not (state.job and state.job.local):
            return False
        # Its parent's callback may still be running.
        while page not in self._kept and self._is_in_use(page, state.job):
            await asyncio.sleep(0.02)
        await asyncio.sleep(0)  # ``end_job`` runs in a task of its own.
        if (kept := self._kept.pop(page, None)) and kept.take_over(state):
            state.page = kept
        return state.page is not None

    def _is_in_use(self, page: Any, by_other_than: Job) -> bool:
        return not by_other_than.settled and any(
            (state := state_of(job))
            and state.page
            and job.request.meta.get("playwright_page") is page
            and job in self.worker.enqueuer.local.parents
            for job in self.worker.jobs.active.values()
        )

    async def end_job(self, job: Job, page: OpenPage) -> None:
        """Close a job's page, or keep it for as long as local requests may hold it."""
        own = cast("BrowserDownload", page)
        is_needed = own.is_kept or job in self.worker.enqueuer.local.parents
        if not (is_needed and job.family and (handle := own.keep())):
            return await own.close()
        self._kept[handle] = own
        if own not in self._closers:
            self._closers[own] = asyncio.create_task(self._close_kept(own, handle, job.family))
        await own.save_state()

    async def _close_kept(self, own: "BrowserDownload", handle: Any, family: Family) -> None:
        await family.ended.wait()
        del self._closers[own]
        self._kept.pop(handle, None)
        await own.close()

    async def close(self) -> None:
        for task in self._closers.values():
            task.cancel()
        if self._pool:
            await self._pool.close()
