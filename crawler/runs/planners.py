"""Asks a spider that plans by day for its coverage, outside any crawl."""

from typing import Any

from scrapy.settings import BaseSettings


def plans_by_day(spider_class: type | None) -> bool:
    return hasattr(spider_class, "coverage")


def planner(spider_class: type, settings: BaseSettings, arguments: dict[str, str]) -> Any:
    """The spider as a run with these arguments would have it."""
    spider: Any = spider_class()
    spider.settings = settings
    _, resolved = spider.run_arguments(arguments)
    spider.__init__(**resolved)
    return spider
