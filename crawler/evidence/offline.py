"""The add-on that turns a crawler into one that can only parse."""

import logging
from typing import NoReturn

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.settings import Settings

from crawler.config.fleet import class_path
from crawler.pipelines.base import is_ours, listed_pipelines

logger = logging.getLogger(__name__)
_ABOVE_ALL = 100


class NoDownloads:
    """A downloader middleware that refuses every request."""

    def process_request(self, request: Request) -> NoReturn:
        raise IgnoreRequest(f"reparse downloads nothing, and so not {request.url}")


class Offline:
    """An add-on that runs after all others, and leaves no Redis, downloads, feeds or extensions."""

    def update_settings(self, settings: Settings) -> None:
        for name, value in {
            "SCHEDULER": "scrapy.core.scheduler.Scheduler",
            "DUPEFILTER_CLASS": "scrapy.dupefilters.BaseDupeFilter",
            "STATS_CLASS": "scrapy.statscollectors.MemoryStatsCollector",
            "JOBDIR": None,
        }.items():
            settings.set(name, value, _ABOVE_ALL)
        _only(settings, "EXTENSIONS", {})
        _only(settings, "DOWNLOAD_HANDLERS", {})
        _only(settings, "DOWNLOADER_MIDDLEWARES", {NoDownloads: 0})


class OfflineAndDry(Offline):
    """The add-on of a dry run. It also leaves out the project's pipelines, which may write."""

    def update_settings(self, settings: Settings) -> None:
        super().update_settings(settings)
        listed = listed_pipelines(settings)
        ours = [path for path in listed if is_ours(path)]
        if others := [class_path(path) for path in listed if path not in ours]:
            logger.warning("A dry run leaves out pipelines that might write: %s", ", ".join(others))
        _only(settings, "ITEM_PIPELINES", {path: order for order, path in enumerate(ours)})


class OfflineAndIdle(Offline):
    """The add-on of a command that needs only the spider, and so no pipelines."""

    def update_settings(self, settings: Settings) -> None:
        super().update_settings(settings)
        _only(settings, "ITEM_PIPELINES", {})


def _only(settings: Settings, name: str, components: dict[object, int]) -> None:
    settings.set(name, components, _ABOVE_ALL)
    settings.set(f"{name}_BASE", {}, _ABOVE_ALL)
