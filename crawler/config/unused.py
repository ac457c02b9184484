"""Warnings for settings that have no effect: misspelt ones, and Scrapy's that a fleet ignores."""

import re
from difflib import get_close_matches

from scrapy.settings import BaseSettings

from crawler.config.fleet import class_path, queue_class_name
from crawler.config.options import is_default
from crawler.config.table import NAMES, SHARED_NAMES

NO_DUPEFILTER = "scrapy.dupefilters.BaseDupeFilter"
_REPLACED = {
    "SCHEDULER": ("scrapy.core.scheduler.Scheduler", "scrapy_redis.scheduler.Scheduler"),
    "DUPEFILTER_CLASS": (
        "scrapy.dupefilters.RFPDupeFilter",
        "scrapy_redis.dupefilter.RFPDupeFilter",
    ),
}
_NOT_HONOURED = {
    "JOBDIR": "the queue is in Redis. It only keeps CloseSpider from ending the run",
    "SCHEDULER_SERIALIZER": "jobs are always msgpack",
    "SCHEDULER_QUEUE_KEY": "name the crawl with FLEET_CRAWL",
    "SCHEDULER_DUPEFILTER_KEY": "name the crawl with FLEET_CRAWL",
    "SCHEDULER_IDLE_BEFORE_CLOSE": "use MAX_IDLE_TIME_BEFORE_CLOSE",
    "SCHEDULER_PRIORITY_QUEUE": "every host has its own queue",
    "SCHEDULER_MEMORY_QUEUE": "order is first in, first out; see SCHEDULER_QUEUE_CLASS",
}
# Kubernetes gives every pod such variables for each service whose name starts with "fleet".
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT)|_PORT_\d+_[A-Z]")


def ignored(settings: BaseSettings) -> list[str]:
    """A warning for each setting of Scrapy's or scrapy-redis's that is set in vain."""
    unused = {
        name: advice
        for name, advice in _NOT_HONOURED.items()
        if settings.get(name) and not is_default(settings, name)
    }
    for name, advice in (
        ("SCHEDULER", "the fleet has its own"),
        ("DUPEFILTER_CLASS", "say what is a duplicate with REQUEST_FINGERPRINTER_CLASS"),
    ):
        path = class_path(settings[name])
        if path not in (*_REPLACED[name], NO_DUPEFILTER) and not path.startswith("crawler."):
            unused[name] = advice
    queue = class_path(settings.get("SCHEDULER_QUEUE_CLASS"))
    if queue and not queue.startswith("scrapy_redis."):
        unused["SCHEDULER_QUEUE_CLASS"] = (
            f"{queue_class_name(settings)} is not one of scrapy-redis's"
        )
    return [f"{name} has no effect in a fleet: {advice}." for name, advice in unused.items()]


def misspelt(settings: BaseSettings) -> list[str]:
    """A warning for each ``FLEET_`` name that nothing reads. Apply the environment first."""
    return [
        _warning(name)
        for name in sorted(map(str, settings))
        if re.match(r"FLE+T[_-]", name, re.IGNORECASE)
        and name not in NAMES
        and not _SERVICE_LINK.search(name)
        and not str(settings[name]).startswith("tcp://")
    ]


def _warning(name: str) -> str:
    # Without the prefix, which would make every name resemble every other.
    stems = {known.removeprefix("FLEET_"): known for known in NAMES | SHARED_NAMES}
    stem = name.upper().replace("-", "_").partition("_")[2]
    close = get_close_matches(stem, stems, 1, 0.66)
    close = close or sorted((known for known in stems if known.startswith(f"{stem}_")), key=len)
    advice = f"Did you mean {stems[close[0]]}?" if close else "Remove it, or see docs/settings.md."
    return f"{name} is not a setting of scrapy-fleet, and has no effect. {advice}"
