"""The insides of scrapy-playwright's download handler. Imported only when a page is rendered."""

from typing import Any

from playwright.async_api import BrowserContext, Page
from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy_playwright.handler import ScrapyPlaywrightDownloadHandler

from crawler.compat.check import check_library

#: In a request's meta: gives a context manager, within which the page methods run. The page is
#: read right after it.
AROUND_METHODS = "fleet_around_methods"


class PlaywrightHandler(ScrapyPlaywrightDownloadHandler):
    """A scrapy-playwright handler that starts, opens and retries nothing unless it is told to."""

    def __init__(self, crawler: Crawler) -> None:
        # Any job may ask for a browser, whatever the settings were at the start.
        check_library("scrapy_playwright")
        super().__init__(crawler)
        config = self.config
        #: The options of PLAYWRIGHT_CONTEXTS.
        self.context_options, config.startup_context_kwargs = config.startup_context_kwargs, {}
        # A page that is opened again behind our back would have no permit.
        config.target_closed_max_retries = 0
        config.restart_disconnected_browser = False
        # The caller keeps to PLAYWRIGHT_MAX_CONTEXTS. A wait in here would be taken for a hang.
        if config.max_contexts:
            del self.context_semaphore

    async def start_driver(self) -> None:
        await self._launch()

    async def start_browser(self) -> None:
        await self._maybe_launch_browser()

    async def new_page(self, context: str, options: dict[str, Any], spider: Spider) -> Page:
        """A page in the context of that name, which is made with ``options`` if there is none."""
        meta = {"playwright_context": context, "playwright_context_kwargs": options}
        return await self._create_page(Request("about:blank", meta=meta), spider)

    async def _apply_page_methods(self, page: Page, request: Request, spider: Spider) -> None:
        async with request.meta[AROUND_METHODS]():
            await super()._apply_page_methods(page, request, spider)

    async def _get_response_and_download(self, request: Request, page: Page, spider: Spider) -> Any:
        response, download = await super()._get_response_and_download(request, page, spider)
        # A file that the page's script fetched would take the page's place.
        return response, None if response else download

    def context(self, name: str) -> BrowserContext | None:
        wrapper = self.context_wrappers.get(name)
        return wrapper.context if wrapper else None
