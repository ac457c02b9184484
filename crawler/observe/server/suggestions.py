"""The commands that the dashboard tells an operator to run."""

import inspect
import shlex
from collections.abc import Mapping
from typing import Any

from crawler.frontier.keys import BESIDE
from crawler.policy.secrets import is_secret


def crawl_command(spider: str, arguments: Mapping[str, Any], crawl: str = "") -> str:
    words = ["fleet", "crawl", spider]
    for name, value in arguments.items():
        words += ["-a", f"{name}={'...' if is_secret(name) else value}"]
    # Its arguments lead a worker to a crawl that runs beside the first.
    if crawl and spider not in {crawl, own := crawl.rpartition(BESIDE)[0] or crawl}:
        words += ["-s", f"FLEET_CRAWL={own}"]
    return shlex.join(words)


def spider_views(spiders: Mapping[str, type]) -> list[dict[str, str]]:
    return [
        {
            "name": name,
            "about": inspect.cleandoc(spider.__doc__ or "").partition("\n")[0],
            "command": crawl_command(name, getattr(spider, "example_arguments", {})),
        }
        for name, spider in sorted(spiders.items())
    ]
