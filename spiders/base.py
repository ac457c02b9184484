"""What this project's spiders have in common."""

import asyncio
import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import quote

from protego import Protego
from scrapy import Spider
from scrapy.http import Response
from scrapy.settings import BaseSettings

from crawler import Skip
from crawler.config.fleet import crawl_name
from crawler.policy.robots import LARGEST_FILE
from crawler.scheduling.scheduler import Scheduler, worker_of
from spiders.extract.charset import decode
from spiders.extract.html import web_url
from spiders.extract.listing import Listing, UnreadableListing, read_listing

_T = TypeVar("_T")
#: A listing needs no browser, and every run reads it anew.
LISTING_META = {"fetch_mode": "http", "revisit_after": 0}
# One thread: trafilatura shares lxml parsers between calls, and crashes when calls overlap.
_READER = ThreadPoolExecutor(max_workers=1, thread_name_prefix="extract")


async def off_loop(function: Callable[..., _T], *args: Any) -> _T:
    """Do slow parsing while the event loop goes on with downloads and heartbeats."""
    return await asyncio.get_running_loop().run_in_executor(_READER, function, *args)


def content_type(response: Response) -> str:
    return (response.headers.get("Content-Type") or b"").decode("latin-1")


def decoded(response: Response) -> str:
    return decode(response.body, content_type(response))


def sitemaps_named(robots: Response) -> list[str]:
    # Scrapy's own reader misses a line after a byte order mark or a lone CR.
    named = Protego.parse(decoded(robots)[:LARGEST_FILE]).sitemaps
    return [url for href in named if (url := web_url(robots.url, href))]


def as_listing(response: Response) -> Listing | None:
    try:
        return read_listing(response.body, response.url, content_type(response))
    except UnreadableListing:
        return None


def add_middleware(settings: BaseSettings, path: str, order: int) -> None:
    """Unlike ``custom_settings``, this keeps the project's own downloader middlewares."""
    name = "DOWNLOADER_MIDDLEWARES_BASE"
    settings.set(name, settings.getdict(name) | {path: order}, "spider")


class BundledSpider(Spider):
    """The base of the spiders that come with the package."""

    #: Its ``-a`` names. They are kept apart from its attributes, since one of them is ``start``.
    argument_names: tuple[str, ...] = ()

    def __init__(self, name: str | None = None, **arguments: Any) -> None:
        """Checks nothing: a run calls ``run_arguments``, then this again with the result."""
        self.arguments = {
            key: str(arguments.pop(key)) for key in self.argument_names if key in arguments
        }
        super().__init__(name, **arguments)

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        if os.environ.get("SCRAPY_CHECK"):
            add_middleware(settings, "crawler.demo.contracts.DemoPages", 0)
            # Contracts must not depend on the operator's records, or add to them.
            folder = tempfile.mkdtemp(prefix="fleet-check-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            settings.set("FLEET_STORE", f"sqlite:///{quote(folder)}/records.db", "cmdline")

    def _has_run(self) -> bool:
        scheduler = self.crawler.engine.scheduler if self.crawler.crawling else None
        # Not isinstance, which is true of any object with a scheduler's methods.
        return type(scheduler) is Scheduler

    @property
    def run_id(self) -> int:
        """Rises from run to run. It is 0 under a command such as ``parse``, which has no run."""
        return worker_of(self.crawler).membership.run.id if self._has_run() else 0

    def _crawl_name(self) -> str:
        if self._has_run():
            return worker_of(self.crawler).crawl.name
        return crawl_name(self.settings, self.name)

    async def listing_in(self, response: Response, quiet: bool = False) -> Listing:
        """Raises ``Skip`` when the response is not a listing."""
        url = response.url
        try:
            listing = await off_loop(read_listing, response.body, url, content_type(response))
        except UnreadableListing as error:
            if not quiet:
                self.logger.warning("Going on without the listing %s: %s.", url, error)
            raise Skip("unreadable_listing", str(error)) from None
        if listing.truncated:
            self.logger.warning("The listing %s ends early. Using the entries before the cut.", url)
        return listing
